"""Devices, their environments and their calibrations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import sqlalchemy as sa

from kernelfarm_server.errors import NotFound
from kernelfarm_server.store.database import Now, Row, insert_new
from kernelfarm_server.store.paging import page_of, page_query
from kernelfarm_server.store.schema import batches, calibrations, device_environments, devices, environments, runs
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.protocol import Calibration, Enrolment
from kernelfarm_shared.views import LOCAL_OWNER, CalibrationView, DeviceFilter, DeviceView, Filter, Page

# Four missed heartbeats.
SILENCE_SECONDS = 60

_WORKING = devices.c.id.in_(
    sa.select(batches.c.device_id).where(batches.c.state == "leased", batches.c.lease_until > Now())
)
_RETIRED = sa.func.coalesce(devices.c.retired_at, -1) >= devices.c.seen_at
_SILENT = sa.and_(devices.c.seen_at < Now() - SILENCE_SECONDS, ~_WORKING)
_STATE = sa.case(
    (_RETIRED, "retired"),
    (devices.c.quarantine.is_not(None), "quarantined"),
    (_SILENT, "offline"),
    else_=devices.c.state,
)
_DEVICES = sa.select(
    devices, _STATE.label("shown_state"), environments.c.name.label("environment"), environments.c.definition
).join(environments)
_MODEL = sa.select(environments.c.device_model).where(environments.c.id == devices.c.environment_id).correlate(devices)
_SORT_KEYS = {"host": devices.c.host, "model": _MODEL.scalar_subquery(), "state": _STATE, "seen": devices.c.seen_at}
_ONE = _DEVICES.where(devices.c.id == sa.bindparam("device_id"))
_SEEN = devices.update().where(devices.c.id == sa.bindparam("device_id")).values(seen_at=Now())
_IS_LOCAL = sa.func.substr(devices.c.owner, 1, len(LOCAL_OWNER)) == LOCAL_OWNER
_READY = _SEEN.where(devices.c.owner == sa.bindparam("claimant")).values(state="ready", reason="")
_ENVIRONMENT_IDS = sa.select(device_environments.c.environment_id).filter_by(device_id=sa.bindparam("device_id"))

# The scheduler takes a census at every tick, and meets the same few environments each time.
_parsed_environment = lru_cache(maxsize=256)(Environment.model_validate_json)

# The devices that have been quarantined, each with the time up to which it is not trusted.
Quarantines = frozenset[tuple[int, float]]


@dataclass(frozen=True)
class Headcount:
    """How many devices of one environment are in one state, and how many of those hold no batch."""

    environment_id: str
    environment: Environment
    state: str
    devices: int
    idle: int


def add_environment(connection: sa.Connection, environment: Environment) -> None:
    described = {name: getattr(environment, name) for name in ("id", "name", "device_model")}
    insert_new(connection, environments, [described | {"definition": environment.model_dump(mode="json")}])


def enrol(connection: sa.Connection, owner: str, enrolment: Enrolment) -> int:
    """Adds the device or updates it, and returns its id. Its environments replace those that it had."""
    by_id = {each.id: each for each in enrolment.environments}
    # Sorted, so that two enrolments that insert the same keys cannot deadlock.
    for key in sorted(by_id):
        add_environment(connection, by_id[key])
    first_id = enrolment.environments[0].id
    identity = {"owner": owner, "host": enrolment.host, "slot": enrolment.slot}
    facts = {"environment_id": first_id, "memory_bytes": enrolment.memory_bytes, "state": "ready", "reason": ""}
    facts["baseline_version"] = enrolment.baseline_version
    insert_new(connection, devices, [identity | facts | {"seen_at": 0}])
    known = connection.execute(devices.select().filter_by(**identity)).one()
    if known.environment_id != first_id:
        restart_record(connection, known.id)
    mark_seen(connection, known.id, **facts)
    connection.execute(device_environments.delete().filter_by(device_id=known.id))
    insert_new(connection, device_environments, [{"device_id": known.id, "environment_id": key} for key in by_id])
    if known.quarantine is None:
        _inherit_quarantine(connection, known)
    return int(known.id)


def _inherit_quarantine(connection: sa.Connection, device: Row) -> None:
    """Passes on a quarantine that the card got under another name, unless this name has been heard from since.

    Any token may claim any host and slot, so one that was at work meanwhile is taken for another card.
    """
    twins = devices.select().where(devices.c.id.in_(same_card(connection, device.id)), ~devices.c.inherits_quarantine)
    twins = twins.where(devices.c.quarantine.is_not(None), devices.c.distrusted_until >= device.seen_at)
    if twin := connection.execute(twins.order_by(devices.c.id)).first():
        reason = f"it was quarantined as device {twin.id} of {twin.owner}: {twin.quarantine}"
        update(connection, device.id, quarantine=reason, inherits_quarantine=True)


def same_card(connection: sa.Connection, device_id: int) -> list[int]:
    """Lists the ids under which one card is enrolled: one for each token's name that its host has had."""
    device = get(connection, device_id)
    if device.owner.startswith(LOCAL_OWNER):
        return [device_id]
    query = sa.select(devices.c.id).join(environments).where(~_IS_LOCAL)
    query = query.where(devices.c.host == device.host, devices.c.slot == device.slot)
    query = query.where(environments.c.device_model == device.definition["device_model"])
    return list(connection.scalars(query.order_by(devices.c.id)))


def quarantines(connection: sa.Connection) -> Quarantines:
    query = sa.select(devices.c.id, devices.c.distrusted_until).where(devices.c.distrusted_until.is_not(None))
    return frozenset((row.id, row.distrusted_until) for row in connection.execute(query))


def get(connection: sa.Connection, device_id: int) -> Row:
    row = connection.execute(_ONE, {"device_id": device_id}).first()
    if row is None:
        raise NotFound(f"there is no device {device_id}")
    return row


def is_present(connection: sa.Connection, device_id: int) -> bool:
    """Says whether the device's worker still runs, even if the device is in quarantine."""
    get(connection, device_id)
    return not connection.scalar(sa.select(_SILENT).where(devices.c.id == device_id))


def jobs_that_only_it_serves(connection: sa.Connection, device_id: int) -> list[int]:
    """Lists the jobs that are running in one of the device's environments, and in which no other device works."""
    own = sa.select(device_environments.c.environment_id).filter_by(device_id=device_id)
    others = sa.select(device_environments.c.environment_id).join(devices).where(devices.c.id != device_id, ~_RETIRED)
    query = sa.select(runs.c.job_id).where(runs.c.state == "running", runs.c.environment_id.in_(own.except_(others)))
    return sorted(set(connection.scalars(query)))


def update(connection: sa.Connection, device_id: int, **values: Any) -> None:
    connection.execute(devices.update().where(devices.c.id == device_id).values(values))


def mark_seen(connection: sa.Connection, device_id: int, **values: Any) -> None:
    connection.execute(_SEEN, {"device_id": device_id, **values})


def mark_ready(connection: sa.Connection, device_id: int, owner: str) -> bool:
    """Returns False, and changes nothing, unless the device is this owner's."""
    return bool(connection.execute(_READY, {"device_id": device_id, "claimant": owner}).rowcount)


def restart_record(connection: sa.Connection, device_id: int) -> None:
    latest = sa.select(sa.func.coalesce(sa.func.max(calibrations.c.id), 0)).scalar_subquery()
    update(connection, device_id, record_after=latest, calibration_ns=None)


@cache
def _census_query(local: bool) -> sa.Executable:
    each = sa.select(device_environments.c.environment_id, _STATE.label("state"))
    each = each.add_columns(sa.case((_WORKING, 0), else_=1).label("idle")).join_from(devices, device_environments)
    listed = each.where(_IS_LOCAL if local else ~_IS_LOCAL, ~_RETIRED).subquery()
    groups = listed.c.environment_id, listed.c.state
    totals = sa.func.count().label("devices"), sa.func.sum(listed.c.idle).label("idle")
    counted = sa.select(*groups, *totals).group_by(*groups).subquery()
    query = sa.select(counted, sa.cast(environments.c.definition, sa.Text).label("definition"))
    query = query.join_from(counted, environments, environments.c.id == counted.c.environment_id)
    return query.order_by(counted.c.environment_id)


def census(connection: sa.Connection, *, local: bool = False) -> list[Headcount]:
    """Counts the farm's devices, or else those of `kernelfarm tune`. A device counts in each of its environments."""
    return [
        Headcount(row.environment_id, _parsed_environment(row.definition), row.state, row.devices, int(row.idle))
        for row in connection.execute(_census_query(local))
    ]


def count_by_model_and_state(connection: sa.Connection) -> Sequence[Row]:
    """Counts each of the farm's devices once."""
    each = sa.select(environments.c.device_model, _STATE.label("state")).join_from(devices, environments)
    listed = each.where(~_IS_LOCAL, ~_RETIRED).subquery()
    return connection.execute(sa.select(listed, sa.func.count().label("devices")).group_by(*listed.c)).all()


def baseline_versions(connection: sa.Connection, environment_id: str) -> set[str]:
    """Returns the versions of the baseline that the environment's working devices offer."""
    query = sa.select(devices.c.baseline_version).join_from(devices, device_environments)
    query = query.where(device_environments.c.environment_id == environment_id, _STATE.in_(["ready", "busy"]))
    return set(filter(None, connection.scalars(query.distinct())))


def environment_ids(connection: sa.Connection, device_id: int) -> Sequence[str]:
    return connection.scalars(_ENVIRONMENT_IDS, {"device_id": device_id}).all()


def environment(connection: sa.Connection, environment_id: str) -> Environment:
    query = sa.select(environments.c.definition).where(environments.c.id == environment_id)
    return Environment.model_validate(connection.execute(query).scalar_one())


def every_environment(connection: sa.Connection) -> list[Environment]:
    return [Environment.model_validate(each) for each in connection.scalars(sa.select(environments.c.definition))]


def add_calibration(connection: sa.Connection, device_id: int, calibration: Calibration) -> None:
    values = calibration.model_dump(include={"time_ns", "clock_mhz", "detail"})
    connection.execute(calibrations.insert().values(device_id=device_id, created_at=Now(), **values))


def calibration_times(connection: sa.Connection, device: Row, count: int, *, latest: bool) -> list[int]:
    """Returns the latest or the earliest times of the device's calibration record."""
    query = sa.select(calibrations.c.time_ns).where(
        calibrations.c.device_id == device.id,
        calibrations.c.id > device.record_after,
        calibrations.c.time_ns.is_not(None),
    )
    order = calibrations.c.id.desc() if latest else calibrations.c.id.asc()
    return list(connection.scalars(query.order_by(order).limit(count)))


def sibling_times(connection: sa.Connection, device: Row) -> list[int]:
    query = sa.select(devices.c.calibration_ns).where(
        devices.c.environment_id == device.environment_id,
        devices.c.id != device.id,
        devices.c.quarantine.is_(None),
        devices.c.calibration_ns.is_not(None),
        ~_RETIRED,
    )
    return list(connection.scalars(query))


def view(row: Row) -> DeviceView:
    shown = {"state": row.shown_state, "reason": row.quarantine or row.reason, "details": row.definition}
    return DeviceView(**row._asdict() | shown)


def page(connection: sa.Connection, wanted: DeviceFilter) -> Page[DeviceView]:
    query = _DEVICES.where(_STATE.in_([wanted.state]) if wanted.state else ~_RETIRED)
    if wanted.model:
        query = query.where(environments.c.device_model.icontains(wanted.model, autoescape=True))
    return page_of(list(connection.execute(page_query(query, devices, wanted, _SORT_KEYS))), wanted, view)


def calibration_page(connection: sa.Connection, device_id: int, wanted: Filter) -> Page[CalibrationView]:
    get(connection, device_id)
    query = page_query(calibrations.select().where(calibrations.c.device_id == device_id), calibrations, wanted)
    return page_of(list(connection.execute(query)), wanted, lambda row: CalibrationView(**row._asdict()))
