"""Routes that make, show, compare and download releases, and revoke kernels."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from kernelfarm_kinds.releases.views import (
    Comparison,
    KernelDigits,
    ReleaseRequest,
    ReleaseView,
    Revocation,
    RevocationRequest,
)
from kernelfarm_server import queries
from kernelfarm_server.api import beside
from kernelfarm_server.api.dependencies import READER, Reader, Submitter, TheFarm
from kernelfarm_server.releasing import Releases
from kernelfarm_shared.distrust import Distrust
from kernelfarm_shared.jobs import ProjectName
from kernelfarm_shared.views import Filter, Id, Page

router = APIRouter(tags=["releases"])

Project = Annotated[ProjectName | None, Query(description="Without it, that of the jobs named, or else 'default'")]


class ReleaseFilter(Filter):
    project: ProjectName | None = None


@router.post("/releases", status_code=201)
async def create_release(
    request: Request, farm: TheFarm, caller: Submitter, asked: ReleaseRequest, project: Project = None
) -> ReleaseView:
    """Answers 409 if it is slower than the last release on some size, or lacks one, unless that is allowed."""
    return await beside.work(request, caller, Releases(farm.database, caller, project).create, asked)


@router.post("/release-previews")
async def preview_release(
    request: Request, farm: TheFarm, caller: Reader, asked: ReleaseRequest, project: Project = None
) -> Comparison:
    """How the release would differ from the last. Nothing is made."""
    return await beside.work(request, caller, Releases(farm.database, project=project).preview, asked)


@router.get("/releases", dependencies=[READER])
def list_releases(farm: TheFarm, wanted: Annotated[ReleaseFilter, Query()]) -> Page[ReleaseView]:
    return Releases(farm.database, project=wanted.project).page(wanted)


@router.get("/releases/{number}", dependencies=[READER])
def get_release(farm: TheFarm, number: Id, project: Project = None) -> ReleaseView:
    return Releases(farm.database, project=project).get(number)


@router.get("/releases/{number}/archive", dependencies=[READER], response_class=Response)
def download_release(farm: TheFarm, number: Id, project: Project = None) -> Response:
    line = Releases(farm.database, project=project)
    headers = {"Content-Disposition": f'attachment; filename="{line.get(number).file_name}"'}
    return Response(line.archive(number), media_type="application/zip", headers=headers)


@router.get("/releases/{number}/changes-since/{old}")
async def compare_releases(
    request: Request, farm: TheFarm, caller: Reader, number: Id, old: Id, project: Project = None
) -> Comparison:
    return await beside.work(request, caller, Releases(farm.database, project=project).compare, old, number)


@router.post("/revocations")
def revoke_kernel(farm: TheFarm, caller: Submitter, asked: RevocationRequest) -> Revocation:
    """Keeps a kernel out of later races, exports and releases. If others rely on it, this takes an admin."""
    return Releases(farm.database, caller).revoke(asked)


@router.get("/revocations", dependencies=[READER])
def list_revocations(farm: TheFarm) -> list[Revocation]:
    return Releases(farm.database).revocations()


@router.delete("/revocations/{kernel}")
def restore_kernel(farm: TheFarm, caller: Submitter, kernel: KernelDigits) -> Revocation:
    """Undoes a revocation. Another's takes an admin."""
    return Releases(farm.database, caller).restore(kernel)


@router.get("/untrusted-kernels", dependencies=[READER])
def list_untrusted_kernels(
    farm: TheFarm,
    kind: Annotated[str, Query(pattern=r"^[\w.-]{1,200}$")],
    environment: Annotated[str | None, Query(pattern="^[a-z0-9-]{1,200}$")] = None,
) -> Distrust:
    """The kernels that an earlier export may hold, and that are no longer trusted."""
    return queries.untrusted_kernels(farm.database, kind, environment)
