"""Deleting a job and retiring a device. The page is the preview, and its form does the deed."""

from fastapi import Request, Response

from kernelfarm_server.api.dependencies import TheFarm
from kernelfarm_server.dashboard.routing import action_router, page, page_router
from kernelfarm_server.dashboard.sessions import Reader
from kernelfarm_server.housekeeping import Housekeeping
from kernelfarm_shared.views import Id, Role

pages, actions = page_router(), action_router()


@pages.get("/jobs/{job_id}/delete")
@actions.post("/jobs/{job_id}/delete")
def delete_job(request: Request, farm: TheFarm, caller: Reader, job_id: Id) -> Response:
    caller.require(Role.SUBMITTER)
    removal = Housekeeping(farm.database, caller).delete_job(job_id, dry_run=request.method != "POST")
    back, warning = "/jobs" if removal.done else f"/jobs/{job_id}", "This cannot be undone."
    return page(request, "removal.html", title=f"Delete job {job_id}", removal=removal, back=back, warning=warning)


@pages.get("/devices/{device_id}/retire")
@actions.post("/devices/{device_id}/retire")
def retire_device(request: Request, farm: TheFarm, caller: Reader, device_id: Id) -> Response:
    removal = Housekeeping(farm.database, caller).retire_device(device_id, dry_run=request.method != "POST")
    warning = "It leaves the lists and counts, and returns if its worker is started again."
    return page(request, "removal.html", title=f"Retire device {device_id}", removal=removal, back="/", warning=warning)
