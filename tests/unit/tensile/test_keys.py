"""No key of a config that decides what is tuned is passed over."""

import pytest

from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm_kind.submission import config_submission, submitted_config
from kernelfarm_kinds.tensile.config import read_config
from kernelfarm_kinds.tensile.parameters import PARAMETERS
from kernelfarm_kinds.tensile.tensilelite import LITE_KEYS
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import Submission
from tests.unit.tensile.configs import config_with, mistakes_in, read

SINGLE = "DataType: s, Batched: True"
ALTERNATE = "ProblemType: {DataType: d, Batched: True, TransposeB: False}\nForkParameters:\n  - DepthU: [4, 8, 16]\n"


def with_key(key):
    return config_with(problem=f"{SINGLE}, {key}")


REFUSED = {
    "3: unknown problem type key 'TransposB'. Did you mean 'TransposeB'?": with_key("TransposB: False"),
    "'transpose_a'. Did you mean 'TransposeA'?": with_key("transpose_a: True"),
    "'UseBtea'. Did you mean 'UseBeta'?": with_key("UseBtea: False"),
    "'DestDataTypes'. Did you mean 'DestDataType'?": with_key("DestDataTypes: d"),
    "'DataInitTypeBata'. Did you mean 'DataInitTypeBeta'?": config_with(settings="DataInitTypeBata: 0"),
    "'ForkParameter'. Did you mean 'ForkParameters'?": config_with().replace("ForkParameters", "ForkParameter"),
    "'GlobalParameter'. Did you mean": config_with().replace("GlobalParameters", "GlobalParameter"),
    "7: unknown size group key 'TransposeA'. TransposeA belongs in": config_with(group="TransposeA: True"),
    "7: unknown size group key 'ProblemSizes'. ProblemSizes belongs in": config_with(group="ProblemSizes: []"),
    "UseBeta belongs in another section": config_with(settings="UseBeta: False"),
    "MirrorDimsA: [3] changes what is computed": with_key("MirrorDimsA: [3]"),
    "ZeroPadB: [[1, 3, 1, 1]] changes what is computed": with_key("ZeroPadB: [[1, 3, 1, 1]]"),
    "Fp32toFp8SWClip: False changes": config_with(
        problem="DataType: f8, ComputeDataType: s, Batched: True, Fp32toFp8SWClip: False"
    ),
    "SetConstStrideA can fix only the batch stride": with_key("SetConstStrideA: [[3, 1]]"),
    "3: UseBias belongs to hipBLASLt's TensileLite": with_key("UseBias: 1"),
    "3: DataTypeA belongs to hipBLASLt's TensileLite": with_key("DataTypeA: f8, Activation: True"),
    "BiasTypeArgs belongs to hipBLASLt's": config_with().replace("64]}]]", "64]}], BiasTypeArgs: [s]]"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_new_job_is_refused_and_a_stored_one_still_opens(cause):
    [mistake] = mistakes_in(REFUSED[cause])
    assert cause in mistake
    with pytest.raises(InputError) as caught:
        config_submission("a.yaml", REFUSED[cause].encode(), "1x1x1")
    assert str(caught.value) == mistake

    stored = submitted_config(Submission(kind="gemm", name="a.yaml", definition={"config": REFUSED[cause]}))
    assert stored.groups[0].sizes == ((64, 64, 1, 64),)
    assert stored.notes[-1] == f"{mistake} (this job ignores it)"


@pytest.mark.parametrize(
    "parts",
    [
        {"fork": "VectorWidthA: [2], MadeUp: [1], DepthU: [0]"},
        {"problem": "DataType: F8N, Batched: True"},
        {"problem": "DataType: 14, Batched: True, UseScaleAB: Scalar"},
    ],
)
def test_of_a_tensilelite_config_nothing_else_is_said(parts):
    [mistake] = mistakes_in(config_with(**parts))
    assert "hipBLASLt's TensileLite" in mistake


def test_no_parameter_of_tensile_is_taken_for_tensilelites():
    assert not LITE_KEYS & PARAMETERS.keys()


def test_keys_that_change_nothing_only_get_a_note():
    config = read(settings="numWarmups: 3, PrintLevl: 1", problem=f"{SINGLE}, MirrorDimsA: [], TileAwareSelection: 0")
    assert [note.split("'")[1] for note in config.notes] == ["numWarmups", "PrintLevl", "TileAwareSelection"]


def test_a_constant_batch_stride_holds_for_every_size_of_a_new_job():
    text = config_with(problem=f"{SINGLE}, SetConstStrideB: [[2, 0]]", sizes="Exact: [8, 4, 3, 2]")

    def batch_strides(config):
        [group] = config.groups
        return [(size.a.batch_stride, size.b.batch_stride) for size in [Size.of(group.problem_type, *group.sizes)]]

    assert batch_strides(read_config("a.yaml", text)) == [(16, 0)]
    assert batch_strides(submitted_config(config_submission("a.yaml", text.encode(), "5x5x5:2"))) == [(25, 0)]
    assert batch_strides(submitted_config(Submission(kind="gemm", name="a", definition={"config": text}))) == [(16, 8)]


def test_the_alternate_format_is_one_problem_with_one_group():
    config = read_config("a.yaml", ALTERNATE)
    [group] = config.groups
    assert (group.problem_type.name, group.forks.permutations) == ("Cijk_Ailk_Bljk_DB", 3)
    assert "--alternate-format" in config.notes[0]
    assert submitted_config(config_submission("a.yaml", ALTERNATE.encode(), "2x3x5")).groups[0].sizes == ((2, 3, 1, 5),)


def test_the_alternate_formats_size_list_goes_under_its_config():
    sizes = "- Exact: [8, 4, 1, 2]\n- Range: [[16, 32], 0, [1], [4]]\n"
    config = read_config("a.yaml", f"{ALTERNATE}ProblemSizes:\n{sizes}")
    assert (config.groups[0].sizes, config.notes) == (((16, 16, 1, 4), (32, 32, 1, 4), (8, 4, 1, 2)), ())
    assert "the size list of Tensile's --alternate-format" in mistakes_in(sizes)[0]
