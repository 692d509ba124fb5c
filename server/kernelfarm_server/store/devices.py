"""Devices, their environments and their calibrations."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from kernelfarm_server.errors import NotFound
from kernelfarm_server.store.database import Now, Row, insert_new
from kernelfarm_server.store.paging import page_of, page_query
from kernelfarm_server.store.schema import batches, calibrations, devices, environments
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.protocol import Calibration, Enrolment
from kernelfarm_shared.views import CalibrationView, DeviceFilter, DeviceView, Filter, Page

# Four missed heartbeats.
SILENCE_SECONDS = 60

# The owner of the devices of `kernelfarm tune` begins so. No token may.
LOCAL_OWNER = "local-"

_WORKING = devices.c.id.in_(
    sa.select(batches.c.device_id).where(batches.c.state == "leased", batches.c.lease_until > Now())
)
_STATE = sa.case(
    (devices.c.quarantine.is_not(None), "quarantined"),
    (sa.and_(devices.c.seen_at < Now() - SILENCE_SECONDS, ~_WORKING), "offline"),
    else_=devices.c.state,
)
_DEVICES = sa.select(
    devices, _STATE.label("shown_state"), environments.c.name.label("environment"), environments.c.definition
).join(environments)
_ONE = _DEVICES.where(devices.c.id == sa.bindparam("device_id"))
_SEEN = devices.update().where(devices.c.id == sa.bindparam("device_id")).values(seen_at=Now())


def add_environment(connection: sa.Connection, environment: Environment) -> None:
    described = {name: getattr(environment, name) for name in ("id", "name", "kind", "device_model")}
    insert_new(connection, environments, [described | {"definition": environment.model_dump(mode="json")}])


def enrol(connection: sa.Connection, owner: str, enrolment: Enrolment) -> int:
    environment, with_library = (*enrolment.environments, None)[:2]
    for each in filter(None, (environment, with_library)):
        add_environment(connection, each)
    identity = {"owner": owner, "host": enrolment.host, "slot": enrolment.slot}
    facts = {"environment_id": environment.id, "memory_bytes": enrolment.memory_bytes, "state": "ready", "reason": ""}
    facts["library_environment_id"] = with_library and with_library.id
    insert_new(connection, devices, [identity | facts | {"seen_at": 0}])
    known = connection.execute(devices.select().filter_by(**identity)).one()
    if known.environment_id != environment.id:
        restart_record(connection, known.id)
    mark_seen(connection, known.id, **facts)
    return int(known.id)


def get(connection: sa.Connection, device_id: int) -> Row:
    row = connection.execute(_ONE, {"device_id": device_id}).first()
    if row is None:
        raise NotFound(f"there is no device {device_id}")
    return row


def update(connection: sa.Connection, device_id: int, **values: Any) -> None:
    connection.execute(devices.update().where(devices.c.id == device_id).values(values))


def mark_seen(connection: sa.Connection, device_id: int, **values: Any) -> None:
    connection.execute(_SEEN, {"device_id": device_id, **values})


def restart_record(connection: sa.Connection, device_id: int) -> None:
    latest = sa.select(sa.func.coalesce(sa.func.max(calibrations.c.id), 0)).scalar_subquery()
    update(connection, device_id, record_after=latest, calibration_ns=None)


def census(connection: sa.Connection, *, local: bool = False) -> Sequence[Row]:
    """How many devices each environment has in each state, and how many of them hold no batch."""
    own = devices.c.environment_id, devices.c.library_environment_id
    each = sa.select(*own, _STATE.label("state"), sa.case((_WORKING, 0), else_=1).label("idle"))
    is_local = sa.func.substr(devices.c.owner, 1, len(LOCAL_OWNER)) == LOCAL_OWNER
    listed = each.where(is_local if local else ~is_local).subquery()
    groups = environments.c.id.label("environment_id"), environments.c.kind, environments.c.device_model, listed.c.state
    query = sa.select(*groups, sa.func.count().label("devices"), sa.func.sum(listed.c.idle).label("idle"))
    in_it = environments.c.id.in_([listed.c.environment_id, listed.c.library_environment_id])
    return connection.execute(query.join_from(listed, environments, in_it).group_by(*groups)).all()


def environment_ids(device: Row) -> tuple[str, ...]:
    return tuple(filter(None, (device.environment_id, device.library_environment_id)))


def environment(connection: sa.Connection, environment_id: str) -> Environment:
    query = sa.select(environments.c.definition).where(environments.c.id == environment_id)
    return Environment.model_validate(connection.execute(query).scalar_one())


def every_environment(connection: sa.Connection) -> list[Environment]:
    return [Environment.model_validate(each) for each in connection.scalars(sa.select(environments.c.definition))]


def add_calibration(connection: sa.Connection, device_id: int, calibration: Calibration) -> None:
    values = calibration.model_dump(include={"time_ns", "clock_mhz", "detail"})
    connection.execute(calibrations.insert().values(device_id=device_id, created_at=Now(), **values))


def calibration_times(connection: sa.Connection, device: Row, count: int, *, latest: bool) -> list[int]:
    """From one end of the device's record."""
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
    )
    return list(connection.scalars(query))


def view(row: Row) -> DeviceView:
    shown = {"state": row.shown_state, "reason": row.quarantine or row.reason, "details": row.definition}
    return DeviceView(**row._asdict() | shown)


def page(connection: sa.Connection, wanted: DeviceFilter) -> Page[DeviceView]:
    query = _DEVICES
    if wanted.state:
        query = query.where(_STATE.in_([wanted.state]))
    if wanted.model:
        query = query.where(environments.c.device_model.icontains(wanted.model, autoescape=True))
    return page_of(list(connection.execute(page_query(query, devices, wanted))), wanted, view)


def calibration_page(connection: sa.Connection, device_id: int, wanted: Filter) -> Page[CalibrationView]:
    get(connection, device_id)
    query = page_query(calibrations.select().where(calibrations.c.device_id == device_id), calibrations, wanted)
    return page_of(list(connection.execute(query)), wanted, lambda row: CalibrationView(**row._asdict()))
