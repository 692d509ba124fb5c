"""What the buttons of a job's page do."""

from pydantic import ValidationError

from kernelfarm_server import exports, projects, submitting
from kernelfarm_server.access import Caller
from kernelfarm_server.dashboard import wording
from kernelfarm_server.farm import Farm
from kernelfarm_server.store.database import Database
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.views import JobChange, JobSummary


def edit(database: Database, caller: Caller, job: JobSummary, name: str, project: str, labels: str) -> list[str]:
    """Gives the job what was typed, or else returns what is wrong with that."""
    wanted = wording.words(labels)
    asked: Json = {"project": project, "add_labels": wanted, "remove_labels": set(job.labels).difference(wanted)}
    try:
        # A name that came from a file need not follow the rules for a typed one.
        change = JobChange(name=None if name == job.name else name, **asked)
    except ValidationError as error:
        return wording.complaints(error.errors())
    projects.change_job(database, caller, job.id, change)
    return []


def export(database: Database, job_id: int, export_format: str) -> bytes:
    return exports.as_zip(exports.export(database, [job_id], export_format))


def retime(farm: Farm, caller: Caller, job_id: int, key: str | None) -> int:
    return submitting.submit(farm, caller, *submitting.retiming_of(farm, job_id), idempotency_key=key)
