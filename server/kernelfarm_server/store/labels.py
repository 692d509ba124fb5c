"""Jobs' labels. A label such as `commit=3f2a9c1` is also known by the part before its `=`."""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa

from kernelfarm_server.store.database import insert_new
from kernelfarm_server.store.schema import job_labels


def add(connection: sa.Connection, job_id: int, labels: Collection[str]) -> None:
    insert_new(connection, job_labels, [{"job_id": job_id, "label": each} for each in sorted(set(labels))])


def remove(connection: sa.Connection, job_id: int, label: str) -> None:
    connection.execute(job_labels.delete().where(job_labels.c.job_id == job_id, _known_as(label)))


def of_jobs(connection: sa.Connection, job_ids: Collection[int]) -> defaultdict[int, list[str]]:
    found = defaultdict(list)
    for job_id, label in sorted(connection.execute(job_labels.select().where(job_labels.c.job_id.in_(job_ids)))):
        found[job_id].append(label)
    return found


def jobs_with(labels: Collection[str]) -> sa.CompoundSelect[int]:
    """Selects the jobs that have all of these labels. As a join for each, 50 would take Postgres seconds to plan."""
    return sa.intersect(*(sa.select(job_labels.c.job_id).where(_known_as(each)) for each in sorted(set(labels))))


def _known_as(label: str) -> sa.ColumnElement[bool]:
    # LIKE would ignore the case of letters on SQLite.
    return (job_labels.c.label == label) | (sa.func.substr(job_labels.c.label, 1, len(label) + 1) == f"{label}=")
