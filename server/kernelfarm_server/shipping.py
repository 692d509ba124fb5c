"""Chooses what an export or a release holds: trusted results only, and on each size those of one set of conditions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from kernelfarm_kinds.releases.views import Place
from kernelfarm_server.store import winners
from kernelfarm_server.store.conditions import conditions_of
from kernelfarm_server.store.database import Row
from kernelfarm_shared.conditions import Conditions
from kernelfarm_shared.spaces import TIMING_METHOD
from kernelfarm_shared.views import Doubt


@dataclass(frozen=True)
class Shipment:
    """Results as `winners.best_of_jobs` gives them, and what the user must be told about them."""

    results: list[Row]
    notes: list[str]
    # Says why the user has to choose between conditions, if so.
    question: str | None = None
    # There are winners, but all are the built-in parameters with no rival.
    only_untuned: bool = False


def of_jobs(connection: sa.Connection, job_ids: Sequence[int], *, unraced: bool) -> Shipment:
    """Returns each job's best trusted result on each size. Where conditions differ, the job named last decides.

    With `unraced`, a size that has no winner yet gets its fastest kernel so far.
    """
    told: Counter[str] = Counter()
    rows = winners.best_of_jobs(connection, job_ids)
    if not unraced:
        told["left out, as their races are not over"] = sum(not row.raced for row in rows)
    told["left out, as they are not tuned: only the built-in parameters ran"] = sum(not row.tuned for row in rows)
    wanted = (row for row in rows if row.tuned and (row.raced or unraced))
    trusted = (_trusted(row, lambda row: winners.trusted_of_target(connection, row), told) for row in wanted)
    turn = {job_id: position for position, job_id in enumerate(job_ids)}
    results: list[Row] = []
    for rivals in _by_place(filter(None, trusted)).values():
        rivals = [row for row in rivals if row.raced] or rivals
        last = max(rivals, key=lambda row: turn[row.job_id])
        alike = [row for row in rivals if not _differences(last, row)]
        if other := next((row for row in rivals if _differences(last, row)), None):
            told[f"taken from job {last.job_id}, which is named last, {_unlike(last, other)}"] += 1
        results += alike
    told["with the best kernel so far, which has not been through the final race and its full validation"] = sum(
        not row.raced for row in results
    )
    results.sort(key=lambda row: (row.job_id, row.target_id))
    return Shipment(results, _notes(told), only_untuned=bool(rows) and not any(row.tuned for row in rows))


def latest(connection: sa.Connection, kind: str, released: Mapping[Place, Conditions], *, newest: bool) -> Shipment:
    """Returns each size's latest winner, or else its best trusted result.

    A size keeps the conditions under which it was `released`, unless the `newest` are asked for.
    """
    told: Counter[str] = Counter()
    results, undecided = [], []

    def alike_finishers(row: Row) -> Iterable[Row]:
        return (each for each in winners.trusted_of_size(connection, row) if not _differences(row, each))

    for place, rows in _by_place(winners.latest_of_each(connection, kind)).items():
        # One for each set of conditions, the newest first.
        distinct = [row for at, row in enumerate(rows) if all(_differences(row, each) for each in rows[:at])]
        options = list(filter(None, (_trusted(row, alike_finishers, told) for row in distinct)))
        if not options:
            continue
        held = None if newest else released.get(place)
        chosen = next((row for row in options if held and held.is_like(conditions_of(row))), None)
        if chosen is None:
            current = [row for row in options if row.timing_method == TIMING_METHOD] or options
            chosen = current[0]
            if len(current) > 1 and not newest:
                undecided.append(current)
        elif chosen is not options[0]:
            told[f"kept from job {chosen.job_id}, {_unlike(chosen, options[0])}; --newest takes those"] += 1
        results.append(chosen)
    return Shipment(results, _notes(told), _question(undecided) if undecided else None)


def place_of(row: Row) -> Place:
    return row.environment, row.name, row.size


def _trusted(row: Row, substitutes: Callable[[Row], Iterable[Row]], told: Counter[str]) -> Row | None:
    """Returns the result if it is trusted, and else the first of its substitutes, if it has any."""
    if row.doubt is None:
        return row
    substitute = next(iter(substitutes(row)), None)
    cause = f"as job {row.job_id}'s best is not trusted: {Doubt(row.doubt).text}"
    remedy = f"'kernelfarm retime {row.job_id}' races them again"
    told[f"given to the best trusted kernel, {cause}" if substitute else f"left out, {cause}; {remedy}"] += 1
    return substitute


def _by_place(rows: Iterable[Row]) -> dict[Place, list[Row]]:
    found: defaultdict[Place, list[Row]] = defaultdict(list)
    for row in rows:
        found[place_of(row)].append(row)
    return found


def _differences(one: Row, other: Row) -> list[str]:
    return [] if one is other else conditions_of(one).differences(conditions_of(other))


def _unlike(chosen: Row, other: Row) -> str:
    return f"as job {other.job_id}'s times are of unlike conditions ({'; '.join(_differences(other, chosen))})"


def _question(undecided: Sequence[Sequence[Row]]) -> str:
    one, other = undecided[0][:2]
    return (
        f"{len(undecided)} of its sizes have winners under unlike conditions, such as {one.name} {list(one.size)} in "
        f"jobs {one.job_id} and {other.job_id} ({'; '.join(_differences(one, other))}). Nothing was made. "
        "Name the jobs to release, or give --newest"
    )


def _notes(told: Mapping[str, int]) -> list[str]:
    return [f"Sizes {what}: {count}" for what, count in told.items() if count]
