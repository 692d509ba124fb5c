"""Replays the farm's search on a recorded space, and counts the evaluations that it needs to get near the best.

A recording is a Kernel Tuner cache file, plain or gzipped. No GPU is needed.
"""

import argparse
import gzip
import json
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelfarm_server.search import Search, Strategy, make_search
from kernelfarm_shared.spaces import Axis, Point

NEAR_THE_BEST = 1.05
LIMIT = 400


@dataclass(frozen=True)
class Recording:
    axes: Sequence[Axis]
    # A point that is not here is inadmissible. One that failed has no time.
    times: dict[Point, float | None]

    @property
    def successes(self) -> dict[Point, float]:
        return {point: cost for point, cost in self.times.items() if cost is not None}


def read_recording(path: Path, axes: Sequence[Axis] | None = None) -> Recording:
    """Given the `axes` of another recording, keeps the configurations that lie on them."""
    content = path.read_bytes()
    recorded = json.loads(gzip.decompress(content) if path.suffix == ".gz" else content)
    names = recorded["tune_params_keys"]
    axes = axes or [Axis(name, tuple(recorded["tune_params"][name])) for name in names]
    times: dict[Point, float | None] = {}
    for key, entry in recorded["cache"].items():
        written = dict(zip(names, key.split(","), strict=False))
        try:
            point = tuple(_index(axis, entry.get(axis.name, written.get(axis.name))) for axis in axes)
        except ValueError:
            continue
        cost = entry.get("time")
        times[point] = cost if isinstance(cost, int | float) and 0 < cost < math.inf else None
    if not any(times.values()):
        raise ValueError(f"it holds no timed configuration of {', '.join(axis.name for axis in axes)}")
    return Recording(axes, times)


def _index(axis: Axis, value: object) -> int:
    return axis.values.index(value) if value in axis.values else [str(known) for known in axis.values].index(str(value))


def evaluations_to_reach(
    goal: float, search: Search, recording: Recording, batch: int, limit: int, ask_seconds: list[float]
) -> float:
    """Infinite if the search gets no time of `goal` or less within `limit` evaluations."""
    evaluations = 0
    while evaluations < limit:
        started = time.process_time()
        points = search.ask(min(batch, limit - evaluations))
        ask_seconds.append(time.process_time() - started)
        for point in points:
            evaluations += 1
            cost = recording.times[point]
            if cost is not None and cost <= goal:
                return evaluations
            search.tell(point, cost)
    return math.inf


def replay(
    recording: Recording,
    history: Sequence[Recording] = (),
    *,
    runs: int,
    batch: int,
    first_seed: int = 0,
    limit: int = LIMIT,
    strategy: Strategy = Strategy.MODEL,
) -> dict[str, Any]:
    goal = NEAR_THE_BEST * min(recording.successes.values())
    experiments = [earlier.successes for earlier in history]
    counts = []
    ask_seconds: list[float] = []
    for seed in range(first_seed, first_seed + runs):
        search = make_search(
            strategy, recording.axes, seed=seed, admissible=recording.times.__contains__, history=experiments
        )
        counts.append(evaluations_to_reach(goal, search, recording, batch, limit, ask_seconds))
    return {
        "strategy": strategy,
        "configurations": len(recording.times),
        "runs": runs,
        "batch": batch,
        "median_evaluations": _finite(statistics.median(counts)),
        "quartiles": [_finite(sorted(counts)[place]) for place in (runs // 4, -1 - runs // 4)],
        "runs_within_200": sum(count <= 200 for count in counts),
        "median_ask_seconds": round(statistics.median(ask_seconds), 4),
        "evaluations": [_finite(count) for count in counts],
    }


def _finite(count: float) -> float | None:
    return count if math.isfinite(count) else None


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--history", type=Path, action="append", default=[], help="an earlier recording; may repeat")
    parser.add_argument("--strategy", type=Strategy, choices=list(Strategy), default=Strategy.MODEL)
    parser.add_argument("--runs", type=positive, default=30)
    parser.add_argument("--seed", type=int, default=0, help="of the first run; each further run adds 1")
    parser.add_argument("--batch", type=positive, default=4, help="points asked for before any of them is told")
    parser.add_argument("--limit", type=positive, default=LIMIT, help="evaluations after which a run counts as null")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(arguments)

    recordings: list[Recording] = []
    for path in [options.file, *options.history]:
        try:
            recordings.append(read_recording(path, recordings[0].axes if recordings else None))
        except KeyError as error:
            parser.error(f"{path} is not a Kernel Tuner cache file: it lacks {error}")
        except (OSError, EOFError, TypeError, ValueError) as error:
            parser.error(f"cannot replay {path}: {error}")

    report = replay(
        recordings[0],
        recordings[1:],
        runs=options.runs,
        batch=options.batch,
        first_seed=options.seed,
        limit=options.limit,
        strategy=options.strategy,
    )
    print(json.dumps(report) if options.json else "\n".join(f"{name}: {value}" for name, value in report.items()))


if __name__ == "__main__":
    main()
