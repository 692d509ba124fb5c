"""Releases, which each project numbers from 1, and which are never changed or deleted."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from kernelfarm_kinds.releases.views import release_name
from kernelfarm_server.errors import NotFound
from kernelfarm_server.store.database import Now, Row, insert_new
from kernelfarm_server.store.paging import Query, page_query
from kernelfarm_server.store.schema import release_kernels, releases
from kernelfarm_shared.views import Filter

_DESCRIBED = sa.select(*(column for column in releases.c if column is not releases.c.archive))


def add(connection: sa.Connection, project: str, number: int, kernel_hashes: Collection[str], **values: Any) -> None:
    connection.execute(releases.insert().values(project=project, id=number, created_at=Now(), **values))
    rows = [{"project": project, "release_id": number, "kernel_hash": each} for each in kernel_hashes]
    insert_new(connection, release_kernels, rows)


def last_number(connection: sa.Connection, project: str) -> int | None:
    number: int | None = connection.scalar(sa.select(sa.func.max(releases.c.id)).filter_by(project=project))
    return number


def count_by_project(connection: sa.Connection) -> dict[str, int]:
    return dict(connection.execute(sa.select(releases.c.project, sa.func.count()).group_by(releases.c.project)).all())


def every(connection: sa.Connection) -> Sequence[Row]:
    return connection.execute(_DESCRIBED.order_by(releases.c.project, releases.c.id)).all()


def get(connection: sa.Connection, project: str, number: int) -> Row:
    return _one(connection, _DESCRIBED, project, number)


def archive(connection: sa.Connection, project: str, number: int) -> bytes:
    return bytes(_one(connection, sa.select(releases.c.archive), project, number).archive)


def page(connection: sa.Connection, project: str, wanted: Filter) -> list[Row]:
    return list(connection.execute(page_query(_DESCRIBED.filter_by(project=project), releases, wanted)))


def _one(connection: sa.Connection, query: Query, project: str, number: int) -> Row:
    row = connection.execute(query.filter_by(project=project, id=number)).first()
    if row is None:
        raise NotFound(f"there is no {release_name(project, number)}. 'kernelfarm release list' shows them all")
    return row
