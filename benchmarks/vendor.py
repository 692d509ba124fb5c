"""Lets a farm tune each case, and races its winner against cuBLASLt in CUDA graphs. Needs an NVIDIA card and PyTorch.

python benchmarks/vendor.py --results FILE [CASE ... | --only TEXT | --outside] [--budget 15s] [--cache warm] [--runs 3]
python benchmarks/vendor.py --results FILE --random 40 --seed 1 [--losses]
python benchmarks/vendor.py --results FILE --table

A case is TYPE/TRANSPOSES/MxNxK[:batch]. Each is added to FILE when it is done, and one that FILE holds for the same
kernels, cache and card model is not run again. So several runs make one table.
"""

import argparse
import hashlib
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from arena import cold_caches, fastest_queue
from suite import LOSSES, OUTSIDE, SUITE, cases, drawn

from kernelfarm import Client, JobOptions, Library
from kernelfarm.export_folder import write_export
from kernelfarm_kinds import gemm
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm_kind.submission import parse_sizes
from kernelfarm_server.dashboard.roofline import dot
from kernelfarm_server.data_sheets import DATA_SHEETS
from kernelfarm_shared.jobs import parse_duration

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import servers

Row = dict[str, Any]

_WARM_PLACES = 3
_FAMILIES = {"HHS": "half", "BBS": "bfloat16", "F8HS": "FP8", "F8B8HS": "FP8", "S": "float", "D": "double"}


def generator_digest() -> str:
    """Between releases, kernels and spaces change without a new GENERATOR_VERSION."""
    files = sorted(path for path in Path(gemm.__file__).parent.rglob("*") if path.suffix in (".py", ".j2"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


def tuned(wanted: Sequence[str], done: Sequence[Row], arguments: argparse.Namespace, folder: Path) -> list[Row]:
    """The races come later, as a worker stands back from a card that another process uses."""
    options = JobOptions(budget_seconds=parse_duration(arguments.budget), cache=arguments.cache, fresh=True)
    rows, exports = [], []
    with (
        servers.Api(data=arguments.keep or folder) as api,
        servers.Worker(api, api.token(f"worker-{time.time_ns()}", "worker"), arguments.device, baseline="on"),
        Client(api.url, api.token(f"benchmark-{time.time_ns()}", "submitter")) as client,
        ThreadPoolExecutor(1) as exporter,
    ):
        common = {"device": next(client.devices()).details.device_model, "generator": generator_digest()}
        common["cache"] = arguments.cache
        known = {(row["case"], row["run"]) for row in done if common.items() <= row.items()}
        for run, case in itertools.product(range(arguments.runs), wanted):
            if (case, run) in known:
                continue
            started = time.monotonic()
            job = client.wait(client.submit_type(*case.split("/"), options).id)
            seconds = time.monotonic() - started
            outcomes = {name: count for name, count in job.outcomes.items() if count}
            print(f"{case}: {seconds:.1f} s, {job.failure or json.dumps(outcomes)}", file=sys.stderr, flush=True)
            for winner in job.winners:
                exports.append(exporter.submit(_export, client, job.id, folder))
                found = {"tuning_seconds": seconds, "outcomes": outcomes, "winner": winner.model_dump(mode="json")}
                rows.append({"case": case, "run": run} | common | found)
    for each in exports:
        each.result()
    return rows


def _export(client: Client, job: int, folder: Path) -> None:
    write_export(client.export([job]), folder / str(job))


def raced(row: Row, folder: Path) -> Row:
    import graphs

    letters, transposes, _ = row["case"].split("/")
    problem_type, winner, cold = ProblemType.from_letters(letters, transposes), row["winner"], row["cache"] == "cold"
    library, size = Library.load(folder / str(winner["job"]), fastest_queue()), Size.of(problem_type, winner["size"])
    # A warm product's time depends on where its memory lies. A cold one rotates through many places anyway.
    places = [graphs.Operands(problem_type, size, cold=cold) for _ in range(1 if cold else _WARM_PLACES)]
    races = [_race(library, each, winner) for each in places]
    return row | {side: statistics.median(each[side] for each in races) for side in races[0]}


def _race(library: Library, operands: Any, winner: Row) -> Row:
    import graphs

    ours = graphs.ours(library, operands, winner["kernel_hash"])
    algorithms = graphs.cublas_algorithms(operands)
    if not (difference := graphs.difference(ours, algorithms[0], operands)) < operands.largest_difference:
        raise ValueError(f"the two results differ by {difference:.2g} of their norm")
    others = graphs.race(dict(enumerate(algorithms[1:] or algorithms)), operands, winner["time_ns"], brief=True)
    # The fastest is timed afresh, so that its luck in the selection does not count.
    sides = {
        "ours_ns": ours,
        "first_ns": algorithms[0],
        "best_ns": (algorithms[1:] or algorithms)[min(others, key=others.get)],
    }
    times = graphs.race(sides, operands, winner["time_ns"])
    return times | {"best_ns": min(times["first_ns"], times["best_ns"])}


def _ratio(row: Row, against: str = "best_ns") -> float:
    return float(row[against] / row["ours_ns"])


def _agrees(row: Row) -> bool:
    """Says whether the farm's time is within 3% or 0.2 µs of this race's, and its speedup within 0.03 or 3%."""
    winner, ratio = row["winner"], _ratio(row)
    time_agrees = abs(winner["time_ns"] - row["ours_ns"]) <= max(0.03 * row["ours_ns"], 200)
    return time_agrees and abs((winner["speedup"] or 0) - ratio) <= 0.03 * max(ratio, 1)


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
    columns = "Case", "Ours, µs", "cuBLAS's best, µs", "Speedup", "Over its first choice", "The farm's µs and speedup"
    yield f"| {' | '.join(columns)} | Of the roofline | Path |\n|---|---|---|---|---|---|---|---|"
    for row in rows:
        times = f"{row['ours_ns'] / 1000:,.1f} | {row['best_ns'] / 1000:,.1f}"
        times += f" | {_ratio(row):.2f} | {_ratio(row, 'first_ns'):.2f}"
        winner = row["winner"]
        speedup = f"{winner['speedup']:.2f}" if winner["speedup"] else "none"
        reported = f"{winner['time_ns'] / 1000:,.1f}; {speedup}{'' if _agrees(row) else ' (differs)'}"
        yield f"| {row['case']} | {times} | {reported} | {_roofline_share(row)} | {winner['solution']['Path']} |"

    def large(family: str) -> Callable[[Row], bool]:
        return lambda row: min(_sides(row)) >= 4096 and _FAMILIES[row["case"].partition("/")[0]] == family

    groups = {f"Large {family}": large(family) for family in _FAMILIES.values()}
    groups |= {"Skinny": lambda row: min(_sides(row)) <= 16, "All": lambda row: True}
    groups |= {"16-bit and 8-bit types": lambda row: row["case"][:2] not in ("S/", "D/")}
    groups |= {"Float and double": lambda row: row["case"][:2] in ("S/", "D/")}
    yield "\n| Cases | Count | Against the best: geometric mean | Median | Worst | Against the first: mean | Median |"
    yield "|---|---|---|---|---|---|---|"
    for name, belongs in groups.items():
        best, first = ([_ratio(row, against) for row in rows if belongs(row)] for against in ("best_ns", "first_ns"))
        if best:
            figures = statistics.geometric_mean(best), statistics.median(best), min(best)
            figures += statistics.geometric_mean(first), statistics.median(first)
            yield f"| {name} | {len(best)} | {' | '.join(f'{each:.2f}' for each in figures)} |"
    yield f"\nThe farm's time and speedup agree with this race in {sum(map(_agrees, rows))} of {len(rows)} cases."


def show(rows: Sequence[Row]) -> None:
    """Prints the rows that have the last one's card model, kernels and cache."""
    alike = [row for row in rows if all(row[key] == rows[-1][key] for key in ("device", "generator", "cache"))]
    parts = {"The suite": cases(SUITE), "Outside the suite": cases(OUTSIDE), "Known losses": cases(LOSSES)}
    listed = cases(SUITE | OUTSIDE | LOSSES)
    parts["Others"] = list(dict.fromkeys(row["case"] for row in alike if row["case"] not in listed))
    for title, names in parts.items():
        if found := [row for case in names for row in alike if row["case"] == case]:
            print(f"\n{title} on {rows[-1]['device']}, with a {rows[-1]['cache']} cache\n", *table(found), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"by default the suite. The types are {', '.join(_FAMILIES)}")
    parser.add_argument("--results", type=Path, required=True, help="JSON, a line for each case")
    parser.add_argument("--only", default="", help="the cases that hold this text")
    parser.add_argument("--outside", action="store_true", help="the shapes outside the suite")
    parser.add_argument("--losses", action="store_true", help="the shapes on which kernels were seen to lose")
    parser.add_argument("--random", type=int, default=0, metavar="N", help="that many cases, drawn from --seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--table", action="store_true", help="run nothing")
    parser.add_argument("--budget", default="15s", help="for the tuning of each case")
    parser.add_argument("--cache", default="cold", choices=("cold", "warm"))
    parser.add_argument("--runs", type=int, default=1, help="how often each case is tuned afresh")
    parser.add_argument("--device", default="nvidia")
    parser.add_argument("--keep", type=Path, help="for the farm's database, which the dashboard can show")
    arguments = parser.parse_args()
    results = arguments.results
    rows = list(map(json.loads, results.read_text().splitlines())) if results.exists() else []
    failures: list[str] = []
    if not arguments.table:
        groups = (OUTSIDE if arguments.outside else {}) | (LOSSES if arguments.losses else {})
        wanted = [*arguments.cases, *drawn(arguments.random, arguments.seed), *cases(groups)] or cases(SUITE)
        with tempfile.TemporaryDirectory() as name, results.open("a") as stream:
            os.environ |= cold_caches(Path(name))
            for row in tuned([each for each in wanted if arguments.only in each], rows, arguments, Path(name)):
                try:
                    rows.append(raced(row, Path(name)))
                except Exception as error:
                    # The other cases have been tuned already, and that must not be lost.
                    failures.append(f"{row['case']} failed: {error!r}")
                else:
                    print(json.dumps(rows[-1]), file=stream, flush=True)
    if rows:
        show(rows)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
