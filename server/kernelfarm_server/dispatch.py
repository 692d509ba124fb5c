"""The server's side of the worker protocol: enrol, heartbeat, claim and report."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from kernelfarm_server import calibration, metrics
from kernelfarm_server.errors import Forbidden, NotFound, VersionMismatch
from kernelfarm_server.fair_share import in_turn
from kernelfarm_server.farm import Farm
from kernelfarm_server.store import batches, devices, measurements, runs, winners
from kernelfarm_server.store.batches import work_of
from kernelfarm_server.store.database import Now, Row
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.kernel import GENERATOR_VERSION
from kernelfarm_shared.protocol import (
    PROTOCOL_VERSION,
    Batch,
    DeviceStatus,
    Enrolment,
    Heartbeat,
    LeaseLost,
    Measurement,
    Outcome,
    Receipt,
    Report,
    Task,
    Versions,
)
from kernelfarm_shared.spaces import TIMING_METHOD, Problem
from kernelfarm_shared.views import DeviceView

log = logging.getLogger(__name__)

VERSIONS = Versions(protocol=PROTOCOL_VERSION, generator=GENERATOR_VERSION)

# The least time in which a screen is worth starting.
_SHORTEST_LIMIT_SECONDS = 0.5
# A request costs as much as some fifty measurements in it, so a large fleet is asked to report less often.
_REPORTS_PER_SECOND = 25
_LEAST_GATHER_SECONDS = 0.3
_MOST_GATHER_SECONDS = 8.0


class _ImpossibleTime(Exception):
    def __init__(self, device_id: int, time_ns: int, least_ns: float) -> None:
        super().__init__(f"it reported {time_ns:,} ns for a kernel that cannot take less than {least_ns:,.0f} ns")
        self.device_id = device_id


def enrol(farm: Farm, owner: str, enrolment: Enrolment) -> DeviceStatus:
    _check_versions(enrolment.versions)
    with farm.database.write() as connection:
        status = _status(devices.get(connection, devices.enrol(connection, owner, enrolment)))
    log.info("device enrolled", extra={"device": status.id, "environment": enrolment.environments[0].name})
    farm.news.set()
    return status


def heartbeat(farm: Farm, owner: str, device_id: int, beat: Heartbeat) -> DeviceStatus:
    with farm.database.write() as connection:
        device = devices.get(connection, device_id)
        _check_owner(device, owner, device_id)
        devices.mark_seen(connection, device_id, state=beat.state, reason=beat.reason)
        # A time taken while someone else uses the card says nothing about the card.
        if beat.calibration and (beat.state == "ready" or beat.calibration.time_ns is None):
            reason = calibration.record(connection, device, beat.calibration, mind_drift=farm.only_job is None)
            if reason:
                _quarantine(connection, device_id, reason)
        status = _status(devices.get(connection, device_id))
    if status.state != device.shown_state:
        farm.news.set()
    return status


def clear_quarantine(farm: Farm, device_id: int) -> DeviceView:
    """Ends a quarantine. The device's record starts afresh."""
    with farm.database.write() as connection:
        for each in devices.same_card(connection, device_id):
            if (device := devices.get(connection, each)).quarantine is not None:
                until = device.distrusted_until if device.inherits_quarantine else Now()
                devices.update(connection, each, quarantine=None, inherits_quarantine=False, distrusted_until=until)
                devices.restart_record(connection, each)
        return devices.view(devices.get(connection, device_id))


def claim(farm: Farm, owner: str, device_id: int, versions: Versions) -> tuple[Batch | None, Sequence[str]]:
    """Leases a batch if there is one, without waiting. Otherwise it returns the environments to wait on."""
    _check_versions(versions)
    with farm.database.write() as connection:
        if not devices.mark_ready(connection, device_id, owner):
            _check_owner(devices.get(connection, device_id), owner, device_id)
        for run in in_turn(batches.contenders(connection, device_id, farm.only_job)):
            if queued := batches.lock_next(connection, run.id):
                batch = _lease(farm, connection, queued, run, device_id, owner)
                break
        else:
            return None, devices.environment_ids(connection, device_id)
    metrics.CLAIMS.inc()
    farm.news.set()
    return batch, ()


def report(farm: Farm, owner: str, batch_id: int, news: Report) -> Receipt:
    """Stores a report. One with an impossible time is refused whole, and its device is quarantined."""
    try:
        return _take_report(farm, owner, batch_id, news)
    except _ImpossibleTime as error:
        # Apart from the report, because a device is locked before its batches.
        with farm.database.write() as connection:
            _quarantine(connection, error.device_id, str(error))
        farm.news.set()
        raise LeaseLost(f"the report on batch {batch_id} is refused, and its device quarantined: {error}") from None


def _quarantine(connection: sa.Connection, device_id: int, reason: str) -> None:
    device = devices.get(connection, device_id)
    if device.quarantine is None or device.inherits_quarantine:
        devices.update(connection, device_id, quarantine=reason, inherits_quarantine=False, distrusted_until=Now())
        batches.recall_from_device(connection, device_id)
        log.warning("device quarantined", extra={"device": device_id, "reason": reason})


def _take_report(farm: Farm, owner: str, batch_id: int, news: Report) -> Receipt:
    with farm.database.write() as connection:
        batch = batches.lock(connection, batch_id)
        if batch is None:
            raise NotFound(f"there is no batch {batch_id}")
        if batch.owner != owner:
            raise Forbidden(f"batch {batch_id} was not claimed with this token")
        if batch.fencing_token != news.fencing_token or batch.ending not in (None, "final"):
            metrics.STALE_REPORTS.inc()
            raise LeaseLost(f"the lease on batch {batch_id} is lost, and its work has gone to another claim")
        new = _not_yet_stored(connection, batch, news.measurements)
        if batch.ending == "final":
            if new:
                metrics.STALE_REPORTS.inc()
                raise LeaseLost(f"batch {batch_id} has had its final report")
            return Receipt(proceed=False)
        measurements.add(connection, list(_stored(batch, new)))
        changes: Json = {
            "reports": batch.reports + bool(new),
            "lease_until": batch.now + farm.lease_seconds,
        }
        if news.final:
            spent = news.spent and news.spent.model_dump()
            changes |= {"state": "ended", "ending": "final", "ended_at": batch.now, "spent": spent}
        batches.update(connection, batch_id, **changes)
    if news.final:
        # Apart from the rest, because a heartbeat locks the device before its batches.
        with farm.database.write() as connection:
            devices.mark_seen(connection, batch.device_id)
    for outcome, count in Counter(each.outcome for each in new).items():
        metrics.MEASUREMENTS.labels(outcome).inc(count)
    if news.final:
        farm.news.set()
    # Only a batch that has measured something gives way, so that each claim gets its run further.
    gives_way = bool(new or batch.reports) and not news.final and farm.bell.asks_to_give_way(batch.run_id)
    upcoming = _upcoming(farm, batch.run_id) if news.look_ahead else ()
    return Receipt(proceed=bool(batch.wanted) and not gives_way, upcoming=upcoming)


def _check_versions(versions: Versions) -> None:
    if versions != VERSIONS:
        raise VersionMismatch(
            f"this worker has protocol {versions.protocol} and generator {versions.generator}, but the server has "
            f"protocol {VERSIONS.protocol} and generator {VERSIONS.generator}. Install the same kernelfarm on both"
        )


def _check_owner(device: Row, owner: str, device_id: int) -> None:
    if device.owner != owner:
        raise Forbidden(f"device {device_id} was not enrolled with this token")


def _status(device: Row) -> DeviceStatus:
    return DeviceStatus(id=device.id, state=device.shown_state, reason=device.quarantine or device.reason)


def _lease(farm: Farm, connection: sa.Connection, batch: Row, run: Row, device_id: int, owner: str) -> Batch:
    """Turns a stored batch into a worker's. It was made ahead of need, so best times are looked up only now."""
    tasks, context = _tasks(farm, connection, batch)
    fencing_token = batches.lease(connection, batch.id, device_id, owner, farm.lease_seconds, context)
    limit = batch.time_limit_seconds
    if batch.ends_with_screening and run.screening_seconds_left is not None:
        limit = min(limit, max(run.screening_seconds_left, _SHORTEST_LIMIT_SECONDS))
    return Batch(
        id=batch.id,
        job=run.job_id,
        fencing_token=fencing_token,
        lease_seconds=farm.lease_seconds,
        tasks=tuple(tasks),
        time_limit_seconds=limit,
        sole_device=not run.leased,
        gather_seconds=min(max(run.open_in_farm / _REPORTS_PER_SECOND, _LEAST_GATHER_SECONDS), _MOST_GATHER_SECONDS),
    )


def _tasks(farm: Farm, connection: sa.Connection, batch: Row) -> tuple[list[Task], list[list[object]]]:
    """Returns a batch's tasks, and what storing their reports needs to know of each one's target."""
    work = work_of(batch.work)
    screens = batch.purpose == "screen"
    targets = runs.targets_for_tasks(connection, [task.target_id for task in work])
    yardsticks = {target.yardstick_solution_id for target in targets.values() if screens} - {None}
    solutions = farm.solutions.definitions(connection, yardsticks.union(*(task.solution_ids for task in work)))
    # Most tasks of a batch share their problem.
    one_of_each = {target.problem_id: target for target in targets.values()}
    problems = {key: Problem(kind=x.kind, name=x.name, definition=x.definition) for key, x in one_of_each.items()}
    tasks, context = [], []
    for before, task in zip([None, *work], work, strict=False):
        target = targets[task.target_id]
        repeats = before is not None and before.solution_ids == task.solution_ids
        tasks.append(
            Task(
                purpose=batch.purpose,
                problem=problems[target.problem_id],
                size=target.size,
                solutions=() if repeats else tuple(solutions[each] for each in task.solution_ids),
                best_ns=target.best_time_ns if screens else None,
                yardstick=solutions.get(target.yardstick_solution_id) if screens else None,
                timing=target.settings["timing"],
                data=target.settings["data"] | _earlier_winners(connection, target),
            )
        )
        context.append([target.problem_id, target.size, target.yardstick_score_ns, target.least_ns])
    return tasks, context


def _earlier_winners(connection: sa.Connection, target: Row) -> Json:
    if not target.settings.get(runs.TIER_SETTING):
        return {}
    return {"winners": winners.solutions_of_run(connection, target.run_id)}


def _upcoming(farm: Farm, run_id: int) -> tuple[Task, ...]:
    with farm.database.read() as connection:
        following = batches.next_for_sole_device(connection, run_id)
        return tuple(task for task in _tasks(farm, connection, following)[0] if task.solutions) if following else ()


def _not_yet_stored(connection: sa.Connection, batch: Row, reported: Sequence[Measurement]) -> list[Measurement]:
    """Leaves out what is repeated. The batch is locked, so no other report can store the same meanwhile."""
    by_position: dict[tuple[int, int], Measurement] = {}
    for each in reported:
        by_position.setdefault((each.task, each.solution), each)
    if by_position and batch.reports:
        for position in measurements.measured_positions(connection, batch.id, from_task=min(by_position)[0]):
            by_position.pop(position, None)
    return list(by_position.values())


def _stored(batch: Row, reported: Sequence[Measurement]) -> Iterator[Json]:
    common = {name: getattr(batch, name) for name in ("job_id", "environment_id", "purpose", "device_id")}
    common |= {"batch_id": batch.id, "report": batch.reports + 1, "created_at": batch.now, "reused_from": None}
    common |= {"timing_method": TIMING_METHOD, "void": False}
    work, context, screens = work_of(batch.work), batch.context, batch.purpose == "screen"
    for each in reported:
        try:
            target_id, _, solution_ids = work[each.task]
            solution_id = solution_ids[each.solution]
        except IndexError:
            raise InputError(f"batch {batch.id} has no solution {each.solution} in task {each.task}") from None
        problem_id, size, yardstick_score_ns, least_ns = context[each.task]
        for time_ns in filter(None, (each.time_ns, each.yardstick_ns)):
            if time_ns < least_ns:
                raise _ImpossibleTime(batch.device_id, time_ns, least_ns)
        score_ns = None
        if each.outcome is Outcome.OK:
            if each.time_ns is None:
                raise InputError(f"measurement {each.id} is ok, so it needs a time_ns")
            scale = yardstick_score_ns / each.yardstick_ns if yardstick_score_ns and each.yardstick_ns else 1
            score_ns = each.time_ns * scale if screens else None
        yield common | {
            "uuid": each.id,
            "target_id": target_id,
            "problem_id": problem_id,
            "size": tuple(size),
            "solution_id": solution_id,
            "task": each.task,
            "position": each.solution,
            "kernel_hash": each.kernel_hash,
            "outcome": each.outcome,
            "detail": each.detail,
            "time_ns": each.time_ns,
            "yardstick_ns": each.yardstick_ns,
            "score_ns": score_ns,
            "clock_mhz": each.clock_mhz,
            "samples_ns": each.samples_ns,
            "standing": each.standing and each.standing.model_dump(),
            "build_log": each.build_log,
        }
