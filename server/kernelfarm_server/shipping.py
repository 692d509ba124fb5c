"""Chooses what an export or a release holds: trusted results only, and on each size those of one set of conditions."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from kernelfarm_kinds.registry import problem_text, size_text
from kernelfarm_kinds.releases.tables import Table
from kernelfarm_kinds.releases.views import Place, ReleaseRequest, conditions_by_place, rows_by_place
from kernelfarm_server.store import jobs, runs, winners
from kernelfarm_server.store.conditions import conditions_of
from kernelfarm_server.store.database import Row
from kernelfarm_server.timed_kernels import TimedKernels
from kernelfarm_shared.spaces import BUILT_IN, TIMING_METHOD, is_noise
from kernelfarm_shared.views import Doubt

_SIZES_NAMED = 8

# What the user is told has happened to some sizes, and a result on each of those.
_Told = defaultdict[str, list[Row]]


@dataclass(frozen=True)
class Shipment:
    """Results as `winners.best_of_jobs` gives them, and what the user must be told about them."""

    results: list[Row]
    notes: list[str]
    # Says why the user has to choose between conditions, if so.
    question: str | None = None
    # There are winners, but none is known to be any better than the built-in parameters.
    only_untuned: bool = False


def of_jobs(connection: sa.Connection, job_ids: Sequence[int], *, unraced: bool) -> Shipment:
    """Returns each job's best trusted result on each size. Where conditions differ, the job named last decides.

    With `unraced`, a size that has no winner yet gets its fastest kernel so far.
    """
    told: _Told = defaultdict(list)
    rows = winners.best_of_jobs(connection, job_ids)
    if not unraced:
        told["left out, as their races are not over"] = [row for row in rows if not row.raced]
    tuned = _compared_with_built_in(rows, told)
    wanted = (row for row in tuned if row.raced or unraced)
    kernels = TimedKernels(connection)
    trusted = (_trusted(row, partial(winners.trusted_of_target, connection), kernels, told) for row in wanted)
    turn = {job_id: position for position, job_id in enumerate(job_ids)}
    results: list[Row] = []
    for rivals in _by_place(filter(None, trusted)).values():
        rivals = [row for row in rivals if row.raced] or rivals
        last = max(rivals, key=lambda row: turn[row.job_id])
        alike = [row for row in rivals if not _differences(last, row)]
        if other := next((row for row in rivals if _differences(last, row)), None):
            told[f"taken from job {last.job_id}, which is named last, {_unlike(last, other)}"].append(last)
        results += alike
    told["with the best kernel so far, which has not been through the final race and its full validation"] = [
        row for row in results if not row.raced
    ]
    results.sort(key=lambda row: (row.job_id, row.target_id))
    return Shipment(results, _notes(told), only_untuned=bool(rows) and not tuned)


def latest(
    connection: sa.Connection, kind: str, project: str, released: Sequence[Table], asked: ReleaseRequest
) -> Shipment:
    """Returns each size's latest winner in the project, or else its best trusted result.

    Unless the newest are asked for, a size keeps the conditions under which it was last `released`. It also keeps its
    kernel against a slower winner that never raced it, and against one whose time is noise.
    """
    told: _Told = defaultdict(list)
    results, undecided, kernels = [], [], TimedKernels(connection)
    held_conditions, held_rows = ({}, {}) if asked.newest else (conditions_by_place(released), rows_by_place(released))
    for place, rows in _by_place(winners.latest_of_each(connection, kind, project)).items():
        # One for each set of conditions, the newest first.
        distinct = [row for at, row in enumerate(rows) if all(_differences(row, each) for each in rows[:at])]
        options = list(filter(None, (_trusted(row, partial(_alike, connection), kernels, told) for row in distinct)))
        held = held_conditions.get(place)
        if chosen := next((row for row in options if held and held.is_like(conditions_of(row))), None):
            if chosen is not options[0]:
                cause = _unlike(chosen, options[0])
                told[f"kept from job {chosen.job_id}, {cause}; --newest takes those"].append(chosen)
            if not asked.allow_slower and (kept := _steadier(connection, held_rows[place].kernel, chosen, kernels)):
                cause = f"job {chosen.job_id}'s device was too busy to time on"
                told[f"kept from job {kept.job_id}, as {cause}"].append(kept)
                chosen = kept
            elif not asked.allow_slower and (kept := _unbeaten(connection, held_rows[place].kernel, chosen, kernels)):
                cause = f"job {chosen.job_id}'s winner is slower and did not race it"
                told[f"kept from job {kept.job_id}, as {cause}"].append(kept)
                chosen = kept
            results.append(chosen)
        elif options:
            current = [row for row in options if row.timing_method == TIMING_METHOD] or options
            results.append(current[0])
            if len(current) > 1 and not asked.newest:
                undecided.append(current)
    return Shipment(results, _notes(told), _question(undecided) if undecided else None)


def _compared_with_built_in(rows: Sequence[Row], told: _Told) -> list[Row]:
    """Leaves out CLBlast's results that are not known to be as good as its built-in parameters."""
    noisy = [row for row in rows if row.tuned and _has_no_verdict(row)]
    # One set of parameters serves all sizes, so noise on any of them puts the whole choice in doubt.
    families = {(row.job_id, row.environment, row.name) for row in noisy}
    tiers = {(row.job_id, row.environment, _tier(row)) for row in noisy}
    kept = []
    for row in rows:
        run = row.job_id, row.environment
        if not row.tuned:
            told["left out, as no parameters but the built-in ones were tried on them"].append(row)
        elif (*run, row.name) in families:
            told["left out, as the device was too busy to tell their winners from the built-in parameters"].append(row)
        elif tiers and any((*run, lower) in tiers for lower in range(_tier(row))):
            told["left out, as they were timed with other winners in use that are left out"].append(row)
        else:
            kept.append(row)
    return kept


def _tier(row: Row) -> int:
    return int(json.loads(row.settings).get(runs.TIER_SETTING, 0))


def _alike(connection: sa.Connection, row: Row) -> list[Row]:
    """Lists the trusted results of every race on the row's size under its conditions, the fastest first."""
    return [each for each in winners.trusted_of_size(connection, row) if not _differences(row, each)]


def _unbeaten(connection: sa.Connection, kernel_hash: str, winner: Row, kernels: TimedKernels) -> Row | None:
    """Returns the kernel's latest result, if it beats a winner whose config's space left it out."""
    if kernel_hash == winner.kernel_hash or jobs.get(connection, winner.job_id).options["fresh"]:
        return None
    own = [row for row in _alike(connection, winner) if row.kernel_hash == kernel_hash and kernels.of(row)]
    last = max(own, key=lambda row: row.target_id, default=None)
    return last if last and last.target_id != winner.target_id and last.time_ns < winner.time_ns else None


def _steadier(connection: sa.Connection, kernel_hash: str, winner: Row, kernels: TimedKernels) -> Row | None:
    """Returns the kernel's latest result that is not noise, if the winner's is."""
    if not _is_noisy(winner):
        return None
    own = (row for row in _alike(connection, winner) if row.kernel_hash == kernel_hash and not _is_noisy(row))
    return max(filter(kernels.of, own), key=lambda row: row.target_id, default=None)


def _is_noisy(row: Row) -> bool:
    return bool(row.standing) and is_noise(row.standing["low_ns"], row.standing["high_ns"])


def _has_no_verdict(row: Row) -> bool:
    """Says whether the winner's time was noise, or that of the built-in parameters, which is then not stored.

    A job of 0.1.0 still exports all that it did.
    """
    return row.baseline == BUILT_IN and row.timing_method > 1 and (_is_noisy(row) or row.baseline_ns is None)


def place_of(row: Row) -> Place:
    return row.environment, row.name, row.size


def _trusted(row: Row, substitutes: Callable[[Row], Iterable[Row]], kernels: TimedKernels, told: _Told) -> Row | None:
    """Returns the result if it is trusted and its kernel is to be had, and else the first such substitute, if any."""
    if row.doubt is not None:
        cause = f"as job {row.job_id}'s best is not trusted: {Doubt(row.doubt).text}"
        remedy = f"'kernelfarm retime {row.job_id}' races them again"
    elif row.raced or kernels.of(row):
        return row
    else:
        cause, remedy = f"as job {row.job_id}'s best so far is of an earlier generator", "submit it again"
    substitute = next(filter(kernels.of, substitutes(row)), None)
    told[f"given to the best trusted kernel, {cause}" if substitute else f"left out, {cause}; {remedy}"].append(row)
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


def _notes(told: _Told) -> list[str]:
    return [f"Sizes {what}: {_named(rows)}" for what, rows in told.items() if rows]


def _named(rows: Sequence[Row]) -> str:
    sizes = list({(row.name, row.size): row for row in rows}.values())
    names = [f"{problem_text(row.kind, row.name)} at {size_text(row.kind, row.size)}" for row in sizes[:_SIZES_NAMED]]
    more = len(sizes) - len(names)
    return "; ".join(names) + (f"; and {more:,} more" if more else "")
