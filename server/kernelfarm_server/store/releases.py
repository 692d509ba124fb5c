"""Releases, which are never changed or deleted."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from kernelfarm_server.errors import NotFound
from kernelfarm_server.store.database import Now, Row, insert_new
from kernelfarm_server.store.paging import page_query
from kernelfarm_server.store.schema import release_kernels, releases
from kernelfarm_shared.views import Filter

_DESCRIBED = sa.select(*(column for column in releases.c if column is not releases.c.archive))


def add(connection: sa.Connection, number: int, kernel_hashes: Collection[str], **values: Any) -> None:
    connection.execute(releases.insert().values(id=number, created_at=Now(), **values))
    insert_new(connection, release_kernels, [{"release_id": number, "kernel_hash": each} for each in kernel_hashes])


def last_number(connection: sa.Connection) -> int | None:
    number: int | None = connection.scalar(sa.select(sa.func.max(releases.c.id)))
    return number


def get(connection: sa.Connection, number: int) -> Row:
    return _found(connection.execute(_DESCRIBED.where(releases.c.id == number)).first(), number)


def archive(connection: sa.Connection, number: int) -> bytes:
    query = sa.select(releases.c.archive).where(releases.c.id == number)
    return bytes(_found(connection.execute(query).first(), number).archive)


def page(connection: sa.Connection, wanted: Filter) -> list[Row]:
    return list(connection.execute(page_query(_DESCRIBED, releases, wanted)))


def _found(row: Row | None, number: int) -> Row:
    if row is None:
        raise NotFound(f"there is no release {number}. 'kernelfarm release list' shows them all")
    return row
