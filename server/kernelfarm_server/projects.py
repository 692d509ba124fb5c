"""Projects, and the names and labels that jobs are found by. A project begins with its first job."""

from kernelfarm_server.access import Caller
from kernelfarm_server.store import jobs, labels, releases
from kernelfarm_server.store.database import Database
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import DEFAULT_PROJECT, MAX_LABELS
from kernelfarm_shared.views import JobChange, ProjectView


def every(database: Database) -> list[ProjectView]:
    """Lists the default project, and then the others by name."""
    with database.read() as connection:
        job_counts, release_counts = jobs.count_by_project(connection), releases.count_by_project(connection)
    others = sorted({*job_counts, *release_counts} - {DEFAULT_PROJECT})
    return [
        ProjectView(name=name, jobs=job_counts.get(name, 0), releases=release_counts.get(name, 0))
        for name in (DEFAULT_PROJECT, *others)
    ]


def change_job(database: Database, caller: Caller, job_id: int, asked: JobChange) -> None:
    with database.write() as connection:
        job = jobs.lock(connection, job_id)
        caller.require_owner_of(job)
        jobs.update(connection, job_id, name=asked.name or job.name, project=asked.project or job.project)
        for label in asked.remove_labels:
            labels.remove(connection, job_id, label)
        labels.add(connection, job_id, asked.add_labels)
        if (count := len(labels.of_jobs(connection, [job_id])[job_id])) > MAX_LABELS:
            raise InputError(f"job {job_id} would have {count} labels, and the limit is {MAX_LABELS}. Remove some")
