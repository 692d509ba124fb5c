"""Times kernels beside cuBLASLt with no farm and no search, to try out a change of a kernel or of the estimate.

python benchmarks/candidates.py --results FILE [CASE ...] [--random 40 --seed 1] [--losses] [--first 3] [--more 24]
python benchmarks/candidates.py --results FILE --kernels KERNELS

It needs an H100 or H200 and PyTorch. A case gets the first candidates of each family. If it then loses, it gets more of
them, and the neighbours of its best kernel. KERNELS is JSON that gives each case a list of kernels, as a config's
parameters. FILE gets a line for each time. The graphs are short and the card is not heated, so these times only rank
kernels. vendor.py gives the figures.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path

from arena import cold_caches
from card_process import SM_90, CardProcess, Row, compiled, processes, say
from suite import LOSSES, cases, drawn

from kernelfarm_kinds.gemm.automatic import automatic_spaces
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_kinds.gemm_kind.submission import parse_sizes
from kernelfarm_shared.spaces import Point

# Each kernel comes with a note of where it is from.
Kernels = dict[Solution, Row]

_COMPUTE_UNITS = 132
_LOSING = 0.97


def _parsed(case: str) -> tuple[ProblemType, tuple[int, ...]]:
    letters, transposes, size = case.split("/")
    return ProblemType.from_letters(letters, transposes), parse_sizes(size)[0]


def first_candidates(case: str) -> Kernels:
    """Takes each family's next candidate in turn."""
    problem_type, size = _parsed(case)
    families = []
    for family, space in enumerate(automatic_spaces(problem_type, [size], SM_90)):
        points: dict[Solution, Point] = {}
        for point in space.first_points(size, _COMPUTE_UNITS):
            points.setdefault(space.resolve(point), point)
        families.append([(x, {"family": family, "place": at, "point": points[x]}) for at, x in enumerate(points)])
    return dict(filter(None, itertools.chain(*itertools.zip_longest(*families))))


def neighbours(case: str, best: Row) -> Kernels:
    problem_type, size = _parsed(case)
    space, point = automatic_spaces(problem_type, [size], SM_90)[best["family"]], tuple(best["point"])
    nearby = [(space.resolve(each), {"family": best["family"], "point": each}) for each in space.neighbours(point)]
    return {solution: note for solution, note in nearby if isinstance(solution, Solution)}


def listed(case: str, asked: list[Row]) -> Kernels:
    resolved = [(resolve(_parsed(case)[0], each, SM_90), {"asked": each}) for each in asked]
    if refused := [each for each in resolved if not isinstance(each[0], Solution)]:
        raise ValueError(f"{case}: {refused[0]}")
    return dict(resolved)


class Sweep:
    def __init__(self, card: CardProcess, pool: ProcessPoolExecutor) -> None:
        self._card, self._pool, self._started = card, pool, time.monotonic()
        self._builds: dict[tuple[object, ...], Future] = {}

    def time(self, wanted: Mapping[str, Kernels]) -> None:
        builds = {case: [self._build(case, each) for each in kernels] for case, kernels in wanted.items()}
        for case, kernels in wanted.items():
            notes = [note | {"solution": solution.to_json()} for solution, note in kernels.items()]
            built = [each.result() for each in builds[case]]
            self._card.add({"case": case}, "time_kernels", case, list(zip(notes, built, strict=True)))
        say(self._started, f"{len(self._builds)} kernels are compiled and timed")

    def _build(self, case: str, solution: Solution) -> Future:
        if (key := (*case.split("/")[:2], solution)) not in self._builds:
            self._builds[key] = self._pool.submit(compiled, *key)
        return self._builds[key]


def best_rows(rows: list[Row]) -> dict[str, Row]:
    timed = sorted((each for each in rows if "speedup" in each), key=lambda each: each["speedup"])
    return {each["case"]: each for each in timed}


def search(sweep: Sweep, card: CardProcess, wanted: dict[str, Kernels], arguments: argparse.Namespace) -> None:
    first = {case: {x: note for x, note in wanted[case].items() if note["place"] < arguments.first} for case in wanted}
    sweep.time(first)
    more = {}
    for case, best in best_rows(card.rows).items():
        if best["speedup"] < _LOSING and arguments.more:
            turns = itertools.zip_longest(wanted[case].items(), neighbours(case, best).items())
            new = (each for each in itertools.chain(*turns) if each and each[0] not in first[case])
            more[case] = dict(itertools.islice(new, arguments.more))
    sweep.time(more)


def table(rows: list[Row]) -> Iterator[str]:
    yield "| Case | Ours, µs | Speedup | Kernels | Path |\n|---|---|---|---|---|"
    for case, best in sorted(best_rows(rows).items(), key=lambda each: -each[1]["speedup"]):
        count, path = sum(each["case"] == case for each in rows), best["solution"]["Path"]
        yield f"| {case} | {best['ours_ns'] / 1000:,.1f} | {best['speedup']:.2f} | {count} | {path} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help="as vendor.py takes them")
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--kernels", type=Path)
    parser.add_argument("--losses", action="store_true")
    parser.add_argument("--random", type=int, default=0, metavar="N")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=3, help="the candidates of each family")
    parser.add_argument("--more", type=int, default=24, help="the further kernels of a case that loses")
    parser.add_argument("--compilers", type=int, default=15)
    arguments = parser.parse_args()
    names = [*arguments.cases, *drawn(arguments.random, arguments.seed), *cases(LOSSES if arguments.losses else {})]
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= cold_caches(Path(folder))
        card = CardProcess("candidates_on_card", arguments.results)
        with processes(arguments.compilers) as pool:
            sweep = Sweep(card, pool)
            if names:
                search(sweep, card, dict(zip(names, pool.map(first_candidates, names), strict=True)), arguments)
            if arguments.kernels:
                asked = json.loads(arguments.kernels.read_text())
                sweep.time({case: listed(case, each) for case, each in asked.items()})
    print(*table(card.rows), sep="\n")
    card.exit()


if __name__ == "__main__":
    main()
