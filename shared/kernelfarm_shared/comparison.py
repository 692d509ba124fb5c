"""Compares two sets of winners, size by size."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import geometric_mean

from kernelfarm_shared.canonical import Value
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.phrases import common_unit, counted
from kernelfarm_shared.sides import FindJobs, Side, label_gaps, read_side
from kernelfarm_shared.spaces import SizeKey, is_noise
from kernelfarm_shared.views import WinnerFilter, WinnerView

FindWinners = Callable[[WinnerFilter], Iterable[WinnerView]]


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
    # Winners of shared sizes that are not trusted, and that no trusted one stands in for.
    untrusted: list[WinnerView]
    notes: list[str]
    # Why the jobs that labels name may not be the ones that were meant.
    label_gaps: list[str]

    @property
    def gaps(self) -> list[str]:
        """Says on which shared sizes a regression would go unseen, and how to measure them."""
        return [*self.label_gaps, *_gaps(self.sizes, self.unlike, self.untrusted)]

    @property
    def speed_unit(self) -> str | None:
        """Returns the unit in which every winner has a speed. Without one, times are shown."""
        return common_unit(side.speed_unit for each in self.sizes for side in (each.a, each.b))


def compare(
    a: str, b: str, find: FindWinners, find_jobs: FindJobs | None = None, project: str | None = None
) -> Comparison:
    """Compares two sides, as `read_side` takes them. `find` and `find_jobs` list the newest first."""
    side_a, side_b = read_side(a, find_jobs, project), read_side(b, find_jobs, project)
    first, second = _winners(side_a, find), _winners(side_b, find)
    environments = [{each.environment for each in side} for side in (first, second)]
    by_environment = max(map(len, environments)) > 1
    if by_environment and not environments[0] & environments[1]:
        text, names = (a, environments[0]) if len(environments[0]) > 1 else (b, environments[1])
        choices = ", ".join(f"{text}@{name}" for name in sorted(names))
        raise InputError(f"job {text} ran in several environments. Choose from {choices}")
    old, new = _by_size(first, by_environment), _by_size(second, by_environment)
    shared = [(old[key], new[key]) for key in old if key in new]
    if not shared:
        raise InputError(f"{a} and {b} have no problem type and size in common. Tune the same ones in both")
    untrusted = [side[0] for sides in shared for side in sides if not _trusted(side)]
    pairs = [_newest_alike(_trusted(x), _trusted(y)) for x, y in shared if _trusted(x) and _trusted(y)]
    unlike = [UnlikeSize(a=x, b=y, differences=found) for x, y in pairs if (found := _differences(x, y))]
    sizes = sorted((_size_ratio(*pair) for pair in pairs if not _differences(*pair)), key=lambda each: each.ratio)
    if not sizes:
        raise InputError(f"{a} and {b} have no times that compare", *_gaps(sizes, unlike, untrusted))
    mean = {name: geometric_mean(getattr(each, name) for each in sizes) for name in Ratio.model_fields}
    named = [f"{side.text} is job {side.job.id}" for side in (side_a, side_b) if side.job]
    of_labels = label_gaps(side_a, side_b)
    return Comparison(
        a=a,
        b=b,
        geometric_mean=Ratio(**mean),
        sizes=sizes,
        only_in_a=[old[key][0] for key in old if key not in new],
        only_in_b=[new[key][0] for key in new if key not in old],
        unlike=unlike,
        untrusted=untrusted,
        notes=[*named, *of_labels, *_gaps(sizes, unlike, untrusted), *_notes(sizes)],
        label_gaps=of_labels,
    )


def _winners(side: Side, find: FindWinners) -> list[WinnerView]:
    found = list(find(side.winners))
    if not found:
        raise InputError(f"{side.text} has no winners. 'kernelfarm winners' lists those that there are")
    return found


def _by_size(winners: list[WinnerView], by_environment: bool) -> dict[tuple[object, ...], list[WinnerView]]:
    found = defaultdict(list)
    for each in winners:
        found[by_environment and each.environment, each.problem_type, each.size].append(each)
    return dict(reversed(found.items()))


def _trusted(winners: list[WinnerView]) -> list[WinnerView]:
    return [each for each in winners if each.doubt is None]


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
    return f"the conditions are unlike ({'; '.join(first.differences)}), so neither side is faster. {remedy}"


def _noisy(*sides: WinnerView) -> list[WinnerView]:
    return [each for each in sides if is_noise(each.low_ns, each.high_ns)]


def _size_ratio(a: WinnerView, b: WinnerView) -> SizeRatio:
    ratio = a.time_ns / b.time_ns
    low, high = min(a.low_ns / b.high_ns, ratio), max(a.high_ns / b.low_ns, ratio)
    if _noisy(a, b):
        # The load may have slowed all of one side's samples, so the sides may well be equal.
        low, high = min(low, 1), max(high, 1)
    return SizeRatio(problem_type=a.problem_type, size=a.size, a=a, b=b, ratio=ratio, low=low, high=high)


def _gaps(sizes: list[SizeRatio], unlike: list[UnlikeSize], untrusted: list[WinnerView]) -> list[str]:
    gaps = []
    if same := [each.b for each in sizes if each.a.measurement == each.b.measurement]:
        gaps.append(
            f"On {counted(len(same), 'size')} both sides are one and the same race, so nothing was measured. "
            f"Submit with --fresh, or run 'kernelfarm retime {same[0].job}', and compare the job that it makes"
        )
    if noisy := [found[0] for each in sizes if (found := _noisy(each.b, each.a))]:
        gaps.append(
            f"On {counted(len(noisy), 'size')} a device was too busy to time on, so neither side is faster. "
            f"Run 'kernelfarm retime {noisy[0].job}' when it is idle, and compare the job that it makes"
        )
    if unlike:
        gaps.append(f"On {counted(len(unlike), 'size')} {_why_unlike(unlike)}")
    if untrusted and (doubt := untrusted[0].doubt):
        gaps.append(
            f"Not trusted, and so left out: {counted(len(untrusted), 'winner')}, such as one of job {untrusted[0].job} "
            f"({doubt.text}). Run 'kernelfarm retime {untrusted[0].job}', and compare the job that it makes"
        )
    return gaps


def _notes(sizes: list[SizeRatio]) -> list[str]:
    count = sum(None in (each.a.uncertainty, each.b.uncertainty) for each in sizes)
    note = (
        f"{count} of {len(sizes)} sizes have a side with one sample, so their intervals leave out the noise. "
        "Time them without --protocol config"
    )
    return [note] if count else []
