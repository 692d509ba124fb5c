"""Routes that make, show, compare and download releases, and revoke kernels."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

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
from kernelfarm_shared.canonical import Value
from kernelfarm_shared.distrust import Distrust
from kernelfarm_shared.jobs import ProjectName
from kernelfarm_shared.views import Filter, Id, Page

router = APIRouter(tags=["releases"])


# A misspelt `project` is refused, where it would otherwise be ignored and mean the default one.
class LineChoice(Value, extra="forbid"):
    project: ProjectName | None = Field(
        default=None, description="Without it, that of the jobs named, or else 'default'"
    )


class ReleaseFilter(Filter, LineChoice):
    pass


def _line(farm: TheFarm, caller: Reader, asked: Annotated[LineChoice, Query()]) -> Releases:
    return Releases(farm.database, caller, asked.project)


Line = Annotated[Releases, Depends(_line)]


@router.post("/releases", status_code=201)
async def create_release(request: Request, caller: Submitter, line: Line, asked: ReleaseRequest) -> ReleaseView:
    """Answers 409 if it is slower than the last release on some size, or lacks one, unless that is allowed."""
    return await beside.work(request, caller, line.create, asked)


@router.post("/release-previews")
async def preview_release(request: Request, caller: Reader, line: Line, asked: ReleaseRequest) -> Comparison:
    """How the release would differ from the last. Nothing is made."""
    return await beside.work(request, caller, line.preview, asked)


@router.get("/releases", dependencies=[READER])
def list_releases(farm: TheFarm, wanted: Annotated[ReleaseFilter, Query()]) -> Page[ReleaseView]:
    return Releases(farm.database, project=wanted.project).page(wanted)


@router.get("/releases/{number}")
def get_release(line: Line, number: Id) -> ReleaseView:
    return line.get(number)


@router.get("/releases/{number}/archive", response_class=Response)
def download_release(line: Line, number: Id) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{line.get(number).file_name}"'}
    return Response(line.archive(number), media_type="application/zip", headers=headers)


@router.get("/releases/{number}/changes-since/{old}")
async def compare_releases(request: Request, caller: Reader, line: Line, number: Id, old: Id) -> Comparison:
    return await beside.work(request, caller, line.compare, old, number)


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
