"""Compares two sets of winners, size by size."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import geometric_mean

from kernelfarm_shared.canonical import Value
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import SizeKey
from kernelfarm_shared.views import WinnerFilter, WinnerView

FindWinners = Callable[[WinnerFilter], Iterable[WinnerView]]

_ENVIRONMENT = "[a-z0-9-]{1,60}-[0-9a-f]{8}"
_SIDE = re.compile(f"(?P<job>[0-9]{{1,15}})(?:@(?P<within>{_ENVIRONMENT}))?|(?P<environment>{_ENVIRONMENT})")


class Ratio(Value):
    """B's speed over A's, so below 1 is worse. `low` and `high` compare the ends of the two times' intervals."""

    ratio: float
    low: float
    high: float

    def is_worse_by(self, share: float) -> bool:
        return self.high < 1 - share


class SizeRatio(Ratio):
    problem_type: str
    size: SizeKey
    a: WinnerView
    b: WinnerView


class UnlikeSize(Value):
    """A size whose two times were taken under unlike conditions, and so have no ratio."""

    a: WinnerView
    b: WinnerView
    differences: list[str]


class Comparison(Value):
    a: str
    b: str
    geometric_mean: Ratio
    # The worst first.
    sizes: list[SizeRatio]
    only_in_a: list[WinnerView]
    only_in_b: list[WinnerView]
    unlike: list[UnlikeSize]
    notes: list[str]

    @property
    def has_speeds(self) -> bool:
        """Says whether every winner has GFLOPS. If not, times are shown."""
        return all(side.gflops is not None for each in self.sizes for side in (each.a, each.b))


def compare(a: str, b: str, find: FindWinners) -> Comparison:
    """Compares two sides, each `JOB`, `JOB@ENVIRONMENT` or `ENVIRONMENT`. `find` gives winners newest first."""
    first, second = _winners(a, find), _winners(b, find)
    environments = [{each.environment for each in side} for side in (first, second)]
    by_environment = max(map(len, environments)) > 1
    if by_environment and not environments[0] & environments[1]:
        text, names = (a, environments[0]) if len(environments[0]) > 1 else (b, environments[1])
        choices = ", ".join(f"{text}@{name}" for name in sorted(names))
        raise InputError(f"job {text} ran in several environments. Choose from {choices}")
    old, new = _by_size(first, by_environment), _by_size(second, by_environment)
    pairs = [_newest_alike(old[key], new[key]) for key in old if key in new]
    if not pairs:
        raise InputError(f"{a} and {b} have no problem type and size in common. Tune the same ones in both")
    unlike = [UnlikeSize(a=x, b=y, differences=found) for x, y in pairs if (found := _differences(x, y))]
    sizes = sorted((_size_ratio(*pair) for pair in pairs if not _differences(*pair)), key=lambda each: each.ratio)
    if not sizes:
        raise InputError(f"{a} and {b} {_why_unlike(unlike)}")
    mean = {name: geometric_mean(getattr(each, name) for each in sizes) for name in Ratio.model_fields}
    return Comparison(
        a=a,
        b=b,
        geometric_mean=Ratio(**mean),
        sizes=sizes,
        only_in_a=[old[key][0] for key in old if key not in new],
        only_in_b=[new[key][0] for key in new if key not in old],
        unlike=unlike,
        notes=_notes(sizes) + ([f"{len(unlike)} other sizes {_why_unlike(unlike)}"] if unlike else []),
    )


def _winners(text: str, find: FindWinners) -> list[WinnerView]:
    side = _SIDE.fullmatch(text.strip())
    if not side:
        raise InputError(f"{text[:80]!r} is not a job or an environment. Write JOB, JOB@ENVIRONMENT or ENVIRONMENT")
    job = int(side["job"]) if side["job"] else None
    found = list(find(WinnerFilter(job=job, environment=side["within"] or side["environment"], limit=1000)))
    if not found:
        raise InputError(f"{side[0]} has no winners. 'kernelfarm winners' lists those that there are")
    return found


def _by_size(winners: list[WinnerView], by_environment: bool) -> dict[tuple[object, ...], list[WinnerView]]:
    found = defaultdict(list)
    for each in winners:
        found[by_environment and each.environment, each.problem_type, each.size].append(each)
    return dict(reversed(found.items()))


def _newest_alike(old: list[WinnerView], new: list[WinnerView]) -> tuple[WinnerView, WinnerView]:
    """Returns the newest pair whose conditions are alike, or else the newest pair."""
    return next(((a, b) for b in new for a in old if not _differences(a, b)), (old[0], new[0]))


def _differences(a: WinnerView, b: WinnerView) -> list[str]:
    return a.conditions.differences(b.conditions, across_environments=True)


def _why_unlike(unlike: list[UnlikeSize]) -> str:
    first = unlike[0]
    if first.a.conditions.method != first.b.conditions.method:
        older = min(first.a, first.b, key=lambda each: each.conditions.method)
        remedy = f"Run 'kernelfarm retime {older.job}', and compare the job that it makes"
    else:
        remedy = "Tune both with the same --cache, --protocol and data"
    return f"were timed under unlike conditions ({'; '.join(first.differences)}), so neither is faster. {remedy}"


def _size_ratio(a: WinnerView, b: WinnerView) -> SizeRatio:
    ratio = a.time_ns / b.time_ns
    low, high = min(a.low_ns / b.high_ns, ratio), max(a.high_ns / b.low_ns, ratio)
    return SizeRatio(problem_type=a.problem_type, size=a.size, a=a, b=b, ratio=ratio, low=low, high=high)


def _notes(sizes: list[SizeRatio]) -> list[str]:
    shared = sum(
        (each.a.reused or each.b.reused)
        and (each.a.kernel_hash, each.a.time_ns) == (each.b.kernel_hash, each.b.time_ns)
        for each in sizes
    )
    counts = {
        "reuse one race on both sides, so they cannot differ. --fresh or 'kernelfarm retime' measures again": shared,
        "have a side with one sample, so their intervals leave out the noise. Time them without --protocol config": sum(
            None in (each.a.uncertainty, each.b.uncertainty) for each in sizes
        ),
    }
    return [f"{count} of {len(sizes)} sizes {doubt}" for doubt, count in counts.items() if count]
