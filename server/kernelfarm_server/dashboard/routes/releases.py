"""Previewing, making, comparing and downloading releases, and revoking kernels."""

from typing import Annotated

from fastapi import Query, Request, Response

from kernelfarm_kinds.releases.views import KernelDigits, RevocationRequest
from kernelfarm_server.api import beside
from kernelfarm_server.api import releases as api_releases
from kernelfarm_server.api.dependencies import TheFarm
from kernelfarm_server.dashboard import releases
from kernelfarm_server.dashboard.releases import Proposal
from kernelfarm_server.dashboard.routing import (
    PageNumber,
    action_router,
    download_router,
    from_address,
    from_form,
    page,
    page_router,
    see,
)
from kernelfarm_server.dashboard.sessions import Reader
from kernelfarm_server.releasing import Releases
from kernelfarm_shared.jobs import DEFAULT_PROJECT, ProjectName
from kernelfarm_shared.views import Id, Role

pages, downloads, actions = page_router(), download_router(), action_router()

Project = Annotated[ProjectName, Query()]


@pages.get("/releases")
def releases_page(
    request: Request, farm: TheFarm, project: Project = DEFAULT_PROJECT, before: Id | None = None
) -> Response:
    return page(request, "releases.html", **releases.line(farm.database, project, before))


@pages.get("/releases/preview")
async def preview_page(
    request: Request,
    farm: TheFarm,
    caller: Reader,
    proposal: Annotated[Proposal, from_address(Proposal)],
    number: PageNumber = 1,
) -> Response:
    found = await beside.plan(request, caller, releases.preview, farm.database, proposal, number)
    return page(request, "release_preview.html", **found)


@actions.post("/releases/preview")
async def make_release(
    request: Request, farm: TheFarm, caller: Reader, proposal: Annotated[Proposal, from_form(Proposal)]
) -> Response:
    caller.require(Role.SUBMITTER)
    made = await beside.work(request, caller, releases.make, farm.database, caller, proposal)
    if isinstance(made, int):
        return see(f"/releases/{made}?project={proposal.project}")
    return page(request, "release_preview.html", 409, **made)


@pages.get("/releases/{release}")
def release_page(
    request: Request, farm: TheFarm, release: Id, project: Project = DEFAULT_PROJECT, number: PageNumber = 1
) -> Response:
    return page(request, "release.html", **releases.details(farm.database, project, release, number))


@pages.get("/releases/{release}/changes")
def changes_page(
    request: Request, farm: TheFarm, release: Id, other: Id, project: Project = DEFAULT_PROJECT, number: PageNumber = 1
) -> Response:
    return page(request, "release_changes.html", **releases.comparison(farm.database, project, release, other, number))


@downloads.get("/releases/{release}/archive")
def download_release(farm: TheFarm, release: Id, project: Project = DEFAULT_PROJECT) -> Response:
    return api_releases.download_release(Releases(farm.database, project=project), release)


@pages.get("/revocations/{kernel}")
def revocation_page(
    request: Request, farm: TheFarm, kernel: KernelDigits, project: Project = DEFAULT_PROJECT
) -> Response:
    return page(request, "revoke.html", project=project, **releases.revocation_form(farm.database, kernel))


@actions.post("/revocations")
def revoke_kernel(
    farm: TheFarm,
    caller: Reader,
    asked: Annotated[RevocationRequest, from_form(RevocationRequest)],
    project: Project = DEFAULT_PROJECT,
) -> Response:
    caller.require(Role.SUBMITTER)
    Releases(farm.database, caller).revoke(asked)
    return see(f"/releases?project={project}#revoked")


@actions.post("/revocations/{kernel}/restore")
def restore_kernel(farm: TheFarm, caller: Reader, kernel: KernelDigits, project: Project = DEFAULT_PROJECT) -> Response:
    caller.require(Role.SUBMITTER)
    Releases(farm.database, caller).restore(kernel)
    return see(f"/releases?project={project}")
