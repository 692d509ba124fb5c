"""Releases, which are never changed or deleted, and revoked kernels."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from kernelfarm_server.errors import NotFound
from kernelfarm_server.store.database import Now, Row, insert_new
from kernelfarm_server.store.paging import page_query
from kernelfarm_server.store.schema import kernels, release_kernels, releases, revocations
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


def revoke(connection: sa.Connection, **values: Any) -> Row:
    """Revokes a kernel, and returns the revocation. If it was revoked before, the first one stands."""
    insert_new(connection, revocations, [values])
    return connection.execute(sa.select(revocations).filter_by(kernel_hash=values["kernel_hash"])).one()


def revoked(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(revocations.c.kernel_hash)))


def revoked_in(connection: sa.Connection, number: int) -> dict[str, str]:
    query = sa.select(revocations).join(release_kernels, release_kernels.c.kernel_hash == revocations.c.kernel_hash)
    return {row.kernel_hash: row.reason for row in connection.execute(query.filter_by(release_id=number))}


def holding(connection: sa.Connection, kernel_hash: str) -> list[int]:
    query = sa.select(release_kernels.c.release_id).filter_by(kernel_hash=kernel_hash)
    return sorted(connection.scalars(query))


def kernels_starting(connection: sa.Connection, digits: str) -> Sequence[str]:
    columns = kernels.c.hash, release_kernels.c.kernel_hash
    return connection.scalars(sa.union(*(sa.select(each).where(each.startswith(digits)) for each in columns))).all()


def _found(row: Row | None, number: int) -> Row:
    if row is None:
        raise NotFound(f"there is no release {number}. 'kernelfarm release list' shows them all")
    return row
