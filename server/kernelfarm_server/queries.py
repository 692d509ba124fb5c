"""What the API, the commands and the dashboard read."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TypeVar

import sqlalchemy as sa

from kernelfarm_kinds.registry import kind_named
from kernelfarm_server.errors import NotFound
from kernelfarm_server.store import batches, devices, distrust, jobs, labels, results, runs, speeds
from kernelfarm_server.store.database import Database, Row
from kernelfarm_server.store.paging import page_of
from kernelfarm_server.store.runs import Tally
from kernelfarm_shared.distrust import Distrust
from kernelfarm_shared.jobs import JobOptions, JobState
from kernelfarm_shared.kernel_records import KernelRecord, parse_record_name
from kernelfarm_shared.protocol import Outcome, TimeSpent
from kernelfarm_shared.spaces import Problem
from kernelfarm_shared.views import (
    CalibrationView,
    DeviceFilter,
    DeviceView,
    Filter,
    JobFilter,
    JobProgress,
    JobSummary,
    JobView,
    MeasurementFilter,
    MeasurementView,
    Page,
    RunView,
    WinnerFilter,
    WinnerView,
)

Item = TypeVar("Item")
Wanted = TypeVar("Wanted", bound=Filter)

_LEADERS_SHOWN = 12


def job_progress(database: Database, job_id: int) -> JobProgress:
    with database.read() as connection:
        row = jobs.get(connection, job_id)
        summary = _Summaries(connection, [row]).of(row)
        return JobProgress(**dict(summary), best_so_far=results.leaders(connection, job_id, _LEADERS_SHOWN))


def job(database: Database, job_id: int) -> JobView:
    # The state is read first, so a job that is shown as done has all of its winners.
    progress = job_progress(database, job_id)
    with database.read() as connection:
        notes = [note for run in runs.of_jobs(connection, [job_id]) for note in run.tally["notes"]]
        winners = results.winners_of_job(connection, job_id)
    formats = list(kind_named(progress.kind).export_formats)
    return JobView(**dict(progress), notes=list(dict.fromkeys(notes)), export_formats=formats, winners=winners)


def job_page(database: Database, wanted: JobFilter) -> Page[JobSummary]:
    with database.read() as connection:
        rows = jobs.page_rows(connection, wanted)
        return page_of(rows, wanted, _Summaries(connection, rows).of)


def device(database: Database, device_id: int) -> DeviceView:
    with database.read() as connection:
        return devices.view(devices.get(connection, device_id))


def device_page(database: Database, wanted: DeviceFilter) -> Page[DeviceView]:
    with database.read() as connection:
        return devices.page(connection, wanted)


def calibration_page(database: Database, device_id: int, wanted: Filter) -> Page[CalibrationView]:
    with database.read() as connection:
        return devices.calibration_page(connection, device_id, wanted)


def measurement_page(database: Database, wanted: MeasurementFilter) -> Page[MeasurementView]:
    with database.read() as connection:
        return results.measurement_page(connection, wanted)


def winner_page(database: Database, wanted: WinnerFilter) -> Page[WinnerView]:
    with database.read() as connection:
        return results.winner_page(connection, wanted)


def every_winner(database: Database, wanted: WinnerFilter) -> Iterator[WinnerView]:
    return every_item(winner_page, database, wanted)


def every_job(database: Database, wanted: JobFilter) -> Iterator[JobSummary]:
    return every_item(job_page, database, wanted)


def every_item(fetch: Callable[[Database, Wanted], Page[Item]], database: Database, wanted: Wanted) -> Iterator[Item]:
    while True:
        page = fetch(database, wanted)
        yield from page.items
        if page.next is None:
            return
        wanted = wanted.model_copy(update={"before": page.next})


def kernel_record(database: Database, name: str) -> KernelRecord:
    target_id, solution_id = parse_record_name(name)
    with database.read() as connection:
        rows = speeds.of_kernel(connection, target_id, solution_id)
        if not rows:
            raise NotFound(f"no kernel {name} has been measured here")
        jobs.get(connection, rows[0].job_id)
        target = runs.targets_with_problems(connection, [target_id])[target_id]
        environment = devices.environment(connection, rows[0].environment_id)
        solution = runs.solution_definitions(connection, [solution_id])[solution_id]
        originals = [row.reused_from and speeds.original_of(connection, row, target.experiment) for row in rows]
    common = {"job": rows[0].job_id, "solution": solution}
    named = common | {"problem_type": target.name, "environment": environment.name, "settings": target.settings}
    named |= {"kind": target.kind, "operations": target.operations}

    def view(row: Row, original: Row | None) -> MeasurementView:
        own = row._asdict() | {"device": row.device_id}
        return results.measurement_view(own | named | (original._asdict() if original else {}))

    return KernelRecord(
        name=name,
        environment=environment,
        problem=Problem(kind=target.kind, name=target.name, definition=target.definition),
        size=target.size,
        timing=target.settings["timing"],
        data=target.settings["data"],
        measurements=list(map(view, rows, originals)),
        **common,
    )


def check_database(database: Database) -> None:
    with database.read() as connection:
        connection.execute(sa.select(1))


class _Summaries:
    def __init__(self, connection: sa.Connection, job_rows: Sequence[Row]) -> None:
        self._runs = runs.of_jobs(connection, [row.id for row in job_rows])
        self._labels = labels.of_jobs(connection, [row.id for row in job_rows])
        self._census = cache(lambda local: devices.census(connection, local=local))
        self._batches = {(row.run_id, row.state) for row in batches.count_open(connection)}

    def of(self, row: Row) -> JobSummary:
        own = [run for run in self._runs if run.job_id == row.id]
        tallies = [Tally.model_validate(run.tally) for run in own]
        state, options = JobState(row.state), JobOptions.model_validate(row.options)
        spent: Counter[str] = Counter()
        for tally in tallies:
            spent.update(tally.spent)
        etas = [tally.eta_seconds for tally in tallies if tally.eta_seconds is not None]
        eta = max(etas) if etas and len(etas) == len(tallies) and state is JobState.RUNNING else None
        return JobSummary(
            **row._asdict(),
            labels=self._labels[row.id],
            outcomes={outcome: sum(tally.outcomes[outcome] for tally in tallies) for outcome in Outcome},
            reused=sum(tally.reused for tally in tallies),
            spent=TimeSpent(**{name: min(round(seconds, 3), 1e9) for name, seconds in spent.items()}),
            progress=_progress(state, tallies),
            eta_seconds=eta,
            waiting_for=None if state.is_final else self._waiting_for(row, options, own),
            runs=[
                RunView(**tally.model_dump(), environment=run.environment, state=run.state, failure=run.failure)
                for run, tally in zip(own, tallies, strict=True)
            ],
        )

    def _waiting_for(self, job: Row, options: JobOptions, own: Sequence[Row]) -> str | None:
        if job.state == JobState.PAUSED:
            return "'kernelfarm resume'"
        kind = kind_named(job.kind)
        census = [row for row in self._census(job.local_environment_id is not None) if kind.runs_in(row.environment)]
        present = [row.environment.device_model for row in census if row.state in ("ready", "busy")]
        reasons = [
            f"a device whose model matches {pattern!r}"
            for pattern in options.unmatched([*present, *(run.device_model for run in own)])
        ]
        if not own and not options.on and not present:
            reasons.append(kind.wanted_device)
        for run in (run for run in own if run.state == "running" and (run.id, "leased") not in self._batches):
            found = {row.state: row for row in census if row.environment_id == run.environment_id}
            if "ready" not in found:
                states = ", ".join(f"{row.devices} {name}" for name, row in sorted(found.items())) or "none enrolled"
                reasons.append(f"a device of {run.environment} ({states})")
            elif (run.id, "queued") in self._batches and not found["ready"].idle:
                reasons.append(f"its turn on {run.environment}")
        return "; ".join(reasons) or None


def _progress(state: JobState, tallies: Sequence[Tally]) -> float:
    """Returns the share of the time that is behind the job. With no estimate, it is that of its sizes or its budget."""
    if state is JobState.DONE:
        return 1
    used = max((tally.used_seconds for tally in tallies), default=0)
    if not state.is_final and (left := max((tally.eta_seconds or 0 for tally in tallies), default=0)):
        return min(used / (used + left), 0.99)
    decided = sum(tally.sizes_decided for tally in tallies) / max(sum(tally.sizes for tally in tallies), 1)
    spent = min((each.used_seconds / each.budget_seconds if each.budget_seconds else 0 for each in tallies), default=0)
    return min(max(decided, spent), 0.99)


def untrusted_kernels(database: Database, kind: str, environment: str | None) -> Distrust:
    with database.read() as connection:
        return distrust.of_kind(connection, kind, environment)
