"""The overview, and what an admin does to devices."""

from fastapi import Request, Response

from kernelfarm_server import dispatch
from kernelfarm_server.api.dependencies import TheFarm
from kernelfarm_server.dashboard import overview
from kernelfarm_server.dashboard.routing import action_router, page, page_router, see
from kernelfarm_server.dashboard.sessions import Reader
from kernelfarm_shared.views import Id, Role

pages, actions = page_router(), action_router()


@pages.get("/")
def overview_page(request: Request, farm: TheFarm) -> Response:
    return page(request, "overview.html", **overview.overview(farm.database))


@actions.post("/devices/{device_id}/release")
def release_device(farm: TheFarm, caller: Reader, device_id: Id) -> Response:
    caller.require(Role.ADMIN)
    dispatch.clear_quarantine(farm, device_id)
    return see("/")
