"""Measurements and winners as people query them."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from kernelfarm_kinds.registry import problem_names, problem_text, size_text, solution_text, speed_unit
from kernelfarm_server.store.conditions import SETTINGS, conditions_of, timing_in
from kernelfarm_server.store.database import Row
from kernelfarm_server.store.paging import Query, epoch_seconds, page_of, page_order
from kernelfarm_server.store.result_lists import page_of_measurements, page_of_winners
from kernelfarm_server.store.schema import environments, measurements, problems, runs, solutions, targets, winners
from kernelfarm_server.store.trust import DOUBT, won_with
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import beats_baseline, gflops, is_noise
from kernelfarm_shared.views import (
    Leader,
    MeasurementFilter,
    MeasurementView,
    Page,
    ResultFilter,
    WinnerFilter,
    WinnerView,
)

# A row gets its id within this long of its time stamp, because a transaction that stalls for longer is ended.
_LATE_SECONDS = 60
_NAMES = (
    problems.c.kind,
    problems.c.name.label("problem_type"),
    environments.c.name.label("environment"),
    solutions.c.definition.label("solution"),
)


def measurement_page(connection: sa.Connection, wanted: MeasurementFilter) -> Page[MeasurementView]:
    query = _filtered(connection, measurements, wanted)
    if wanted.outcome:
        query = query.where(measurements.c.outcome == wanted.outcome)
    found = page_of_measurements(_within_ids(connection, query, wanted), wanted)
    query = _named(found).add_columns(targets.c.settings, targets.c.operations)
    query = query.join(targets, targets.c.id == found.c.target_id).order_by(*page_order(found, wanted))
    return page_of(list(connection.execute(query)), wanted, lambda row: measurement_view(row._asdict()))


def winner_page(connection: sa.Connection, wanted: WinnerFilter) -> Page[WinnerView]:
    found = page_of_winners(_filtered(connection, winners, wanted), wanted)
    query = _with_settings(found).order_by(*page_order(found, wanted))
    return page_of(list(connection.execute(query)), wanted, _winner_view)


def winners_of_job(connection: sa.Connection, job_id: int) -> list[WinnerView]:
    query = _with_settings(winners).where(winners.c.job_id == job_id).order_by(winners.c.target_id)
    return [_winner_view(row) for row in connection.execute(query)]


def leaders(connection: sa.Connection, job_id: int, count: int) -> list[Leader]:
    """Returns the best kernels so far of the job's fastest sizes, or of its first if they have no speed."""
    query = sa.select(*_NAMES, targets.c.size, targets.c.best_time_ns.label("time_ns"), targets.c.operations)
    query = query.select_from(targets.join(runs).join(environments).join(problems))
    query = query.join(solutions, solutions.c.id == targets.c.best_solution_id)
    query = query.where(runs.c.job_id == job_id, targets.c.state != "qualifier")
    query = query.order_by((targets.c.operations / targets.c.best_time_ns).desc().nulls_last(), targets.c.id)
    return [Leader(**_for_people(row._asdict())) for row in connection.execute(query.limit(count))]


def measurement_view(columns: Json) -> MeasurementView:
    """Makes the view of a measurement from its columns, joined with the names, kind and operations of its target."""
    return MeasurementView(**_for_people(columns) | {"id": columns["uuid"], "reference_ns": columns["yardstick_ns"]})


def _for_people(columns: Json) -> Json:
    kind, name = columns["kind"], columns["problem_type"]
    return columns | {
        "problem_text": problem_text(kind, name),
        "size_text": size_text(kind, columns["size"]),
        "solution_text": solution_text(kind, columns["solution"]),
        "speed_unit": speed_unit(kind, name, columns["operations"]),
        "gflops": gflops(columns["operations"], columns["time_ns"]),
    }


def _filtered(connection: sa.Connection, table: sa.Table, wanted: ResultFilter) -> Query:
    query = sa.select(table)
    if wanted.job is not None:
        query = query.where(table.c.job_id == wanted.job)
    if wanted.device is not None:
        query = query.where(table.c.device_id == wanted.device)
    if wanted.size is not None:
        query = query.where(table.c.size == tuple(map(int, wanted.size.split(","))))
    # Names are looked up first: given the key itself, the database walks one index in order and stops early.
    if wanted.problem_type is not None:
        query = query.where(
            table.c.problem_id.in_(_ids_named(connection, problems, problem_names(wanted.problem_type)))
        )
    if wanted.environment is not None:
        query = query.where(table.c.environment_id.in_(_ids_named(connection, environments, [wanted.environment])))
    return query


def _within_ids(connection: sa.Connection, query: Query, wanted: MeasurementFilter) -> Query:
    """Restates a span of time in ids, by which pages go. Otherwise every newer row would be looked at."""
    # Adding 0 keeps the database from answering max() and min() by a walk along the ids.
    number, stamp = measurements.c.id, measurements.c.created_at
    if wanted.until:
        before = stamp < epoch_seconds(wanted.until)
        last = connection.scalar(sa.select(sa.func.max(stamp)).where(before)) or 0
        highest = connection.scalar(sa.select(sa.func.max(number + 0)).where(before, stamp >= last - _LATE_SECONDS))
        query = query.where(number <= (highest or 0))
    if wanted.since:
        after = stamp >= epoch_seconds(wanted.since)
        first = connection.scalar(sa.select(sa.func.min(stamp)).where(after)) or 0
        lowest = connection.scalar(sa.select(sa.func.min(number + 0)).where(after, stamp <= first + _LATE_SECONDS))
        query = query.where(number >= lowest if lowest else sa.false())
    return query


def _ids_named(connection: sa.Connection, table: sa.Table, names: Collection[str]) -> Sequence[str]:
    return connection.scalars(sa.select(table.c.id).where(table.c.name.in_(names))).all()


def _named(rows: sa.FromClause) -> Query:
    return (
        sa.select(rows, *_NAMES, rows.c.job_id.label("job"), rows.c.device_id.label("device"))
        .join_from(rows, problems, problems.c.id == rows.c.problem_id)
        .join(environments, environments.c.id == rows.c.environment_id)
        .join(solutions, solutions.c.id == rows.c.solution_id)
    )


def _with_settings(rows: sa.FromClause) -> Query:
    query = _named(rows).add_columns(SETTINGS, targets.c.operations).join(targets, targets.c.id == rows.c.target_id)
    original = sa.func.coalesce(measurements.c.reused_from, measurements.c.uuid)
    return query.add_columns(DOUBT.label("doubt"), original.label("measurement")).join(measurements, won_with(rows))


def speedup_of(row: Row) -> float | None:
    """Returns the baseline's time over a winner's, if the race gives a verdict."""
    # A winner of 0.1.0 keeps the speedup that it showed.
    noisy = row.timing_method > 1 and is_noise(row.low_ns, row.high_ns)
    return row.baseline_ns / row.time_ns if row.baseline_ns and row.tuned and not noisy else None


def _winner_view(row: Row) -> WinnerView:
    keep_baseline = bool(row.baseline_ns) and not beats_baseline(row.time_ns, row.high_ns, row.baseline_ns)
    columns = _for_people(row._asdict())
    columns |= {"timing": timing_in(row.settings), "conditions": conditions_of(row)}
    return WinnerView(**columns, speedup=speedup_of(row), keep_baseline=keep_baseline)
