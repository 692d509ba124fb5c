"""Lets a farm tune each case, and races its winner against cuBLAS. Needs an NVIDIA card and PyTorch.

python benchmarks/vendor.py --results FILE [CASE ... | --only TEXT | --outside] [--budget 15s] [--keep DIR]
python benchmarks/vendor.py --results FILE --table

A case is TYPE/TRANSPOSES/MxNxK[:batch]. Each is added to FILE when it is done, and one that FILE holds for the same
kernels and card model is not run again. So several runs make one table.
"""

import argparse
import hashlib
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from arena import Inputs, OurKernel, cold_caches, exported_kernel, race
from suite import OUTSIDE, SUITE, cases

from kernelfarm import Client, JobOptions
from kernelfarm.files import write_export
from kernelfarm_kinds import gemm
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm_kind.submission import parse_sizes
from kernelfarm_server.dashboard.roofline import DATA_SHEETS, dot
from kernelfarm_shared.jobs import parse_duration

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import servers

Row = dict[str, Any]

# Two correct results differ by the rounding of the output, and by the order of their sums.
_LARGEST_DIFFERENCE = {"S": 1e-5, "D": 1e-13, "HHS": 1e-3, "BBS": 8e-3, "F8HS": 1e-2, "F8B8HS": 1e-2}
_FAMILIES = {"HHS": "half", "BBS": "bfloat16", "F8HS": "FP8", "F8B8HS": "FP8", "S": "float", "D": "double"}


def generator_digest() -> str:
    """Between releases, kernels and spaces change without a new GENERATOR_VERSION."""
    files = sorted(path for path in Path(gemm.__file__).parent.rglob("*") if path.suffix in (".py", ".j2"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


def tuned(wanted: Sequence[str], done: Sequence[Row], arguments: argparse.Namespace, folder: Path) -> list[Row]:
    """The races come later, as a worker stands back from a card that another process uses."""
    options = JobOptions(budget_seconds=parse_duration(arguments.budget), cache="cold", fresh=True)
    rows = []
    with (
        servers.Api(data=arguments.keep or folder) as api,
        servers.Worker(api, api.token(f"worker-{time.time_ns()}", "worker"), arguments.device, baseline="on"),
        Client(api.url, api.token(f"benchmark-{time.time_ns()}", "submitter")) as client,
    ):
        common = {"device": next(client.devices()).details.device_model, "generator": generator_digest()}
        known = {row["case"] for row in done if common.items() <= row.items()}
        for case in (each for each in wanted if each not in known):
            started = time.monotonic()
            job = client.wait(client.submit_type(*case.split("/"), options).id)
            seconds = time.monotonic() - started
            outcomes = {name: count for name, count in job.outcomes.items() if count}
            print(f"{case}: {seconds:.1f} s, {job.failure or json.dumps(outcomes)}", file=sys.stderr, flush=True)
            for winner in job.winners:
                write_export(client.export([job.id]), folder)
                found = {"tuning_seconds": seconds, "outcomes": outcomes, "winner": winner.model_dump(mode="json")}
                rows.append({"case": case} | common | found)
    return rows


def raced(row: Row, folder: Path) -> Row:
    from cublas import Cublas

    letters, transposes, _ = row["case"].split("/")
    inputs = Inputs(ProblemType.from_letters(letters, transposes), tuple(row["winner"]["size"]))
    ours, cublas = OurKernel(exported_kernel(folder, row["winner"]), inputs), Cublas(inputs)
    times = race({"ours_ns": ours, "cublas_ns": cublas}, seconds=0.6, cold=True)
    if not (difference := cublas.difference(ours.result())) < _LARGEST_DIFFERENCE[letters]:
        raise SystemExit(f"{row['case']}: the two results differ by {difference:.2g} of their norm")
    return row | times


def _ratio(row: Row) -> float:
    return float(row["cublas_ns"] / row["ours_ns"])


def _sides(row: Row) -> list[int]:
    m, n, _, k = row["winner"]["size"]
    return [m, n, k]


def _roofline_share(row: Row) -> str:
    letters, transposes, text = row["case"].split("/")
    problem_type, (size,) = ProblemType.from_letters(letters, transposes), parse_sizes(text)
    own = dot(problem_type.to_problem(), size, problem_type.operations(*size) / row["ours_ns"], {})
    if own is None or row["device"] not in DATA_SHEETS:
        return ""
    _, bandwidth, peaks = DATA_SHEETS[row["device"]]
    return f"{own.gflops / min(peaks[own.input_type], own.intensity * bandwidth):.0%}"


def table(rows: Sequence[Row]) -> Iterator[str]:
    yield "| Case | Ours, µs | cuBLAS, µs | Ratio | Of the roofline | Path | Tuning, s |\n|---|---|---|---|---|---|---|"
    for row in rows:
        times = f"{row['ours_ns'] / 1000:,.1f} | {row['cublas_ns'] / 1000:,.1f} | {_ratio(row):.2f}"
        found = f"{row['winner']['solution']['Path']} | {row['tuning_seconds']:.0f}"
        yield f"| {row['case']} | {times} | {_roofline_share(row)} | {found} |"

    def large(family: str) -> Callable[[Row], bool]:
        return lambda row: min(_sides(row)) >= 4096 and _FAMILIES[row["case"].partition("/")[0]] == family

    groups = {f"Large {family}": large(family) for family in _FAMILIES.values()}
    groups |= {"Skinny": lambda row: min(_sides(row)) <= 16, "All": lambda row: True}
    yield "\n| Cases | Count | Geometric mean | Worst |\n|---|---|---|---|"
    for name, belongs in groups.items():
        if ratios := [_ratio(row) for row in rows if belongs(row)]:
            yield f"| {name} | {len(ratios)} | {statistics.geometric_mean(ratios):.3f} | {min(ratios):.2f} |"


def show(rows: Sequence[Row]) -> None:
    """Of the card model and kernels of the last row."""
    latest = {row["case"]: row for row in rows if all(row[key] == rows[-1][key] for key in ("device", "generator"))}
    parts = {"The suite": cases(SUITE), "Outside the suite": cases(OUTSIDE)}
    parts["Others"] = [case for case in latest if case not in cases(SUITE | OUTSIDE)]
    for title, names in parts.items():
        if found := [latest[case] for case in names if case in latest]:
            print(f"\n{title} on {rows[-1]['device']}: {len(found)} of {len(names)} cases\n", *table(found), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"by default the suite. The types are {', '.join(_FAMILIES)}")
    parser.add_argument("--results", type=Path, required=True, help="JSON, a line for each case")
    parser.add_argument("--only", default="", help="the cases that hold this text")
    parser.add_argument("--outside", action="store_true", help="the shapes outside the suite")
    parser.add_argument("--table", action="store_true", help="run nothing")
    parser.add_argument("--budget", default="15s", help="for the tuning of each case")
    parser.add_argument("--device", default="nvidia")
    parser.add_argument("--keep", type=Path, help="for the farm's database, which the dashboard can show")
    arguments = parser.parse_args()
    results = arguments.results
    rows = list(map(json.loads, results.read_text().splitlines())) if results.exists() else []
    if not arguments.table:
        wanted = arguments.cases or cases(OUTSIDE if arguments.outside else SUITE)
        with tempfile.TemporaryDirectory() as name, results.open("a") as stream:
            os.environ |= cold_caches(Path(name))
            for row in tuned([each for each in wanted if arguments.only in each], rows, arguments, Path(name)):
                rows.append(raced(row, Path(name)))
                print(json.dumps(rows[-1]), file=stream, flush=True)
    show(rows)


if __name__ == "__main__":
    main()
