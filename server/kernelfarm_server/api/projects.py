"""Routes that list projects, and change what a job is found by."""

from fastapi import APIRouter

from kernelfarm_server import projects, queries
from kernelfarm_server.api.dependencies import READER, Submitter, TheFarm
from kernelfarm_shared.views import Id, JobChange, JobView, ProjectView

router = APIRouter(tags=["jobs"])


@router.get("/projects", dependencies=[READER])
def list_projects(farm: TheFarm) -> list[ProjectView]:
    """A project begins with its first job."""
    return projects.every(farm.database)


@router.patch("/jobs/{job_id}")
def change_job(farm: TheFarm, caller: Submitter, job_id: Id, asked: JobChange) -> JobView:
    """Renames a job, changes its labels, or moves it to another project."""
    projects.change_job(farm.database, caller, job_id, asked)
    return queries.job(farm.database, job_id)
