import csv

from kernelfarm_kinds.gemm.datatypes import data_type_named
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.tensile.source_rules import SourceSolution, is_valid_source
from tests.needs import corpus


def recorded_case(row):
    number = {name: int(value) for name, value in row.items() if value.lstrip("-").isdigit()}
    problem_type = ProblemType(
        *(data_type_named(row[name]) for name in ("DataType", "DestDataType", "ComputeDataType")),
        *(bool(number[name]) for name in ("TransposeA", "TransposeB", "HighPrecisionAccumulate")),
    )
    tile = number["ThreadTile0"], number["ThreadTile1"]
    width = number["VectorWidth"]
    if width < 0:
        width = 16 // problem_type.data_type.bytes
        while tile[0] % width or tile[1] % width:
            width //= 2
    return problem_type, SourceSolution(
        (number["WorkGroup0"], number["WorkGroup1"], number["WorkGroup2"]),
        tile,
        number["DepthU"],
        width,
        number["GlobalReadVectorWidth"] if number["GlobalReadVectorWidth"] > 0 else width,
        number["PrefetchGlobalRead"],
        number["PrefetchLocalRead"],
        number["GlobalSplitU"],
        row["GlobalSplitUAlgorithm"],
        max(number["LdsPadA"], 0),
        max(number["LdsPadB"], 0),
    )


def test_the_rules_give_every_verdict_that_tensile_gave():
    with (corpus() / "corpus/tensile/source-validity.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 4000
    assert [row for row in rows if is_valid_source(*recorded_case(row)) != (row["valid"] == "1")] == []
