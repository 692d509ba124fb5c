"""Revoked kernels, and who relies on a kernel."""

from collections.abc import Sequence

import sqlalchemy as sa

from kernelfarm_server.store.database import Row, insert_new, now
from kernelfarm_server.store.schema import jobs, kernels, measurements, problems, release_kernels, releases, revocations

m = measurements.c


def add(connection: sa.Connection, kernel_hash: str, reason: str, owner: str) -> Row:
    """Revokes a kernel, and returns the revocation. If it was revoked before, the first one stands."""
    values = {"kernel_hash": kernel_hash, "reason": reason, "owner": owner, "created_at": now(connection)}
    insert_new(connection, revocations, [values])
    return starting(connection, kernel_hash)[0]


def remove(connection: sa.Connection, kernel_hash: str) -> None:
    connection.execute(revocations.delete().filter_by(kernel_hash=kernel_hash))


def starting(connection: sa.Connection, digits: str) -> Sequence[Row]:
    """Lists the revocations of kernels whose hashes begin so, the newest first."""
    query = sa.select(revocations).where(revocations.c.kernel_hash.startswith(digits, autoescape=True))
    return connection.execute(query.order_by(revocations.c.created_at.desc(), revocations.c.kernel_hash)).all()


def hashes(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(revocations.c.kernel_hash)))


def in_release(connection: sa.Connection, project: str, number: int) -> dict[str, str]:
    query = sa.select(revocations).join(release_kernels, release_kernels.c.kernel_hash == revocations.c.kernel_hash)
    query = query.filter_by(project=project, release_id=number)
    return {row.kernel_hash: row.reason for row in connection.execute(query)}


def releases_with(connection: sa.Connection, kernel_hash: str) -> dict[str, list[int]]:
    """Returns the numbers of the releases that hold the kernel, by project."""
    query = sa.select(release_kernels.c.project, release_kernels.c.release_id).filter_by(kernel_hash=kernel_hash)
    found: dict[str, list[int]] = {}
    for project, number in sorted(connection.execute(query)):
        found.setdefault(project, []).append(number)
    return found


def owners_of_releases_with(connection: sa.Connection, kernel_hash: str) -> set[str]:
    query = sa.select(releases.c.owner).join(release_kernels).where(release_kernels.c.kernel_hash == kernel_hash)
    return set(connection.scalars(query))


def races_with(connection: sa.Connection, kernel_hash: str) -> Sequence[Row]:
    """Lists the owners, environments and problem types of the jobs in which the kernel raced.

    A deleted job has no owner.
    """
    owner = sa.case((jobs.c.deleted_at.is_(None), jobs.c.owner)).label("owner")
    raced = sa.select(owner, m.environment_id, m.problem_id).join_from(measurements, jobs, jobs.c.id == m.job_id)
    found = raced.where(m.kernel_hash == kernel_hash, m.purpose == "race").distinct().subquery()
    query = sa.select(found, problems).join_from(found, problems, problems.c.id == found.c.problem_id)
    return connection.execute(query).all()


def kernels_starting(connection: sa.Connection, digits: str) -> list[str]:
    """Lists the kernels whose hashes begin so. Races are slow to search, so winners and releases come first."""
    columns = kernels.c.hash, release_kernels.c.kernel_hash
    shipped = sa.union(*(sa.select(each).where(each.startswith(digits)) for each in columns))
    raced = sa.select(m.kernel_hash).where(m.kernel_hash.startswith(digits), m.purpose == "race").distinct()
    return list(connection.scalars(shipped)) or list(connection.scalars(raced))
