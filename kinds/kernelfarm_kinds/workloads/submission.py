"""A workload as a job: its spaces are the automatic ones, and share the budget by the time that each size takes."""

import io
import math
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate

from kernelfarm_kinds.gemm.automatic import automatic_spaces
from kernelfarm_kinds.gemm.problem_type import KIND, ProblemType
from kernelfarm_kinds.gemm.space import GemmSpace
from kernelfarm_kinds.gemm.timed_data import Fill, TimedData
from kernelfarm_kinds.workloads.logs import read_log
from kernelfarm_kinds.workloads.workload import Product, Workload
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.spaces import Contest, Demand, SizeKey, Submission, Timing

# Each size costs a race, whatever the budget. So a long tail is left to the choice that a library makes for new sizes.
_ALWAYS_TUNED, _MOST_TUNED, _ENOUGH_TIME = 200, 2000, 0.99
# Sizes are tuned together only if their shares of the time lie within this factor.
_ALIKE = 4
# A typical card: its launch, its bytes, and its operations on four-byte inputs, for each nanosecond.
_LAUNCH_NS, _BYTES_PER_NS, _OPERATIONS_PER_NS = 5000, 2000, 50_000


def workload_submission(name: str, workload: Workload) -> Submission:
    if not workload.products:
        raise InputError(*(Mistake(each, name) for each in ["it holds no GEMM call", *workload.remarks[:5]]))
    return Submission(kind=KIND, name=name, definition={"workload": workload.table(), "notes": workload.remarks})


def has_workload(submission: Submission) -> bool:
    return "workload" in submission.definition


def workload_notes(submission: Submission) -> list[str]:
    shares, count = _tuned(submission.definition["workload"])
    tail = f"Of {count:,} products the {len(shares):,} heaviest are tuned, about {sum(shares.values()):.0%} of the time"
    return [*submission.definition["notes"], *[tail] * (len(shares) < count)]


def workload_spaces(
    submission: Submission, architecture: Architecture, most_sizes: int | None = None
) -> list[GemmSpace]:
    """Returns a workload's spaces, the heaviest first. `most_sizes` limits each group tuned together."""
    groups: defaultdict[tuple[ProblemType, bool, int], dict[SizeKey, Demand]] = defaultdict(dict)
    for product, share in _tuned(submission.definition["workload"])[0].items():
        weight_class = min(int(-math.log(share, _ALIKE)), 5)
        groups[product.problem_type, product.reads_c, weight_class][product.size] = Demand(product.calls, share)
    return [
        replace(
            space,
            timed_data=TimedData(beta=Fill.ONE if reads_c else Fill.ZERO),
            # An application does other work between two calls.
            timing=Timing(cache="cold"),
            contest=Contest(demand=demand),
        )
        for (problem_type, reads_c, _), demand in groups.items()
        for space in automatic_spaces(problem_type, list(demand)[:most_sizes], architecture)
    ]


@lru_cache(maxsize=8)
def _tuned(table: str) -> tuple[dict[Product, float], int]:
    """Returns the products to tune, each with its likely share of the time, and the count of all products."""
    read_log(workload := Workload(), "", io.BytesIO(table.encode()))
    times = {each: each.calls * _likely_ns(each) for each in workload.products}
    total = sum(times.values())
    shares = sorted(((each, time / total) for each, time in times.items()), key=lambda pair: -pair[1])
    needed = 1 + sum(reached < _ENOUGH_TIME for reached in accumulate(share for _, share in shares))
    return dict(shares[: min(max(needed, _ALWAYS_TUNED), _MOST_TUNED)]), len(shares)


def _likely_ns(product: Product) -> float:
    (m, n, batch, k), (a, _, dest, _) = product.size[:4], product.problem_type.scalars
    moved = batch * ((m + n) * k * a.bytes + m * n * dest.bytes)
    speed = _OPERATIONS_PER_NS * {1: 20, 2: 10}.get(a.bytes, 1) / (4 if a.is_complex else 1)
    return _LAUNCH_NS + max(moved / _BYTES_PER_NS, 2 * m * n * batch * k / speed)
