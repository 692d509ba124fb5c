"""Submitting, listing, showing and steering jobs."""

import secrets
from typing import Annotated, Literal

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from kernelfarm_server import control, projects, queries
from kernelfarm_server.api import beside
from kernelfarm_server.api.dependencies import TheFarm
from kernelfarm_server.api.results import stream_measurements, stream_winners
from kernelfarm_server.dashboard import job, job_actions, report, submit
from kernelfarm_server.dashboard.draft import Draft
from kernelfarm_server.dashboard.routing import (
    PageNumber,
    action_router,
    download_router,
    from_address,
    page,
    page_router,
    saved_as,
    see,
)
from kernelfarm_server.dashboard.sessions import OwnForm, Reader
from kernelfarm_server.dashboard.uploads import Uploads
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.views import Id, JobFilter, MeasurementFilter, Role, WinnerFilter

pages, downloads, actions = page_router(), download_router(), action_router()


@pages.get("/submit")
def submit_page(request: Request, farm: TheFarm) -> Response:
    return page(request, "submit.html", **submit.form(farm.database))


@actions.post("/submit")
async def plan_or_submit(request: Request, farm: TheFarm, caller: Reader, form: OwnForm, uploads: Uploads) -> Response:
    """Shows a form's plan, or queues its job. A config with mistakes gets the form again, not an error."""
    draft = Draft.of(form, uploads)
    if draft.action == "queue":
        caller.require(Role.SUBMITTER)
        answer = await beside.work(request, caller, submit.queue, farm, caller, draft)
    else:
        answer = await beside.plan(request, caller, submit.preview, farm.database, draft)
    if not isinstance(answer, int):
        return await run_in_threadpool(lambda: page(request, "submit.html", **submit.form(farm.database) | answer))
    address = f"/jobs/{answer}"
    return Response(headers={"HX-Redirect": address}) if "hx-request" in request.headers else see(address)


@pages.get("/jobs")
def jobs_page(request: Request, farm: TheFarm, wanted: Annotated[JobFilter, from_address(JobFilter)]) -> Response:
    names = [each.name for each in projects.every(farm.database)]
    return page(request, "jobs.html", jobs=queries.job_page(farm.database, wanted), wanted=wanted, projects=names)


@pages.get("/jobs/{job_id}")
def job_page(request: Request, farm: TheFarm, job_id: Id, number: PageNumber = 1) -> Response:
    return page(request, "job.html", key=secrets.token_hex(16), **job.findings(farm.database, job_id, number))


@pages.get("/jobs/{job_id}/plan")
async def job_plan(request: Request, farm: TheFarm, caller: Reader, job_id: Id) -> Response:
    return page(request, "job_plan.html", **await beside.plan(request, caller, job.planned, farm.database, job_id))


@pages.get("/jobs/{job_id}/edit")
def edit_page(request: Request, farm: TheFarm, job_id: Id) -> Response:
    found = queries.job_progress(farm.database, job_id)
    typed = {"name": found.name, "project": found.project, "labels": " ".join(found.labels)}
    return page(request, "job_edit.html", job=found, typed=typed, refusals=[])


@actions.post("/jobs/{job_id}/edit")
def edit_job(request: Request, farm: TheFarm, caller: Reader, job_id: Id, form: OwnForm) -> Response:
    caller.require(Role.SUBMITTER)
    found = queries.job_progress(farm.database, job_id)
    typed = {name: str(form.get(name, "")).strip() for name in ("name", "project", "labels")}
    if refusals := job_actions.edit(farm.database, caller, found, **typed):
        return page(request, "job_edit.html", 422, job=found, typed=typed, refusals=refusals)
    return see(f"/jobs/{job_id}")


@pages.get("/jobs/{job_id}/measurements")
def measurements_page(
    request: Request, farm: TheFarm, job_id: Id, outcome: Outcome | None = None, before: Id | None = None
) -> Response:
    return page(request, "measurements.html", **job.measurement_list(farm.database, job_id, outcome, before))


@downloads.get("/jobs/{job_id}/exports/{export_format}")
async def download_export(request: Request, farm: TheFarm, caller: Reader, job_id: Id, export_format: str) -> Response:
    packed = await beside.work(request, caller, job_actions.export, farm.database, job_id, export_format)
    return saved_as(f"job-{job_id}-{export_format}.zip", Response(packed, media_type="application/zip"))


@downloads.get("/jobs/{job_id}/winners.csv")
def download_winners(farm: TheFarm, job_id: Id) -> Response:
    queries.job_progress(farm.database, job_id)  # Raises NotFound, where a filter would give an empty table.
    return saved_as(f"job-{job_id}-winners.csv", stream_winners(farm, "csv", WinnerFilter(job=job_id)))


@downloads.get("/jobs/{job_id}/measurements.csv")
def download_measurements(farm: TheFarm, job_id: Id) -> Response:
    queries.job_progress(farm.database, job_id)  # Raises NotFound, where a filter would give an empty table.
    table = stream_measurements(farm, "csv", MeasurementFilter(job=job_id))
    return saved_as(f"job-{job_id}-measurements.csv", table)


@downloads.get("/jobs/{job_id}/config.yaml")
def download_config(farm: TheFarm, job_id: Id) -> Response:
    return saved_as(f"job-{job_id}.yaml", Response(job.config(farm.database, job_id), media_type="application/yaml"))


@downloads.get("/jobs/{job_id}/report.html")
async def download_report(request: Request, farm: TheFarm, caller: Reader, job_id: Id) -> Response:
    text = await beside.work(request, caller, report.report, farm.database, job_id)
    return saved_as(f"job-{job_id}-report.html", HTMLResponse(text))


@actions.post("/jobs/{job_id}/retime")
async def retime_job(request: Request, farm: TheFarm, caller: Reader, job_id: Id, form: OwnForm) -> Response:
    """With the key that its page gave the form, a second click finds the job that the first one made."""
    caller.require(Role.SUBMITTER)
    key = f"retime-{job_id}-{str(form['key'])[:64]}" if form.get("key") else None
    new = await beside.work(request, caller, job_actions.retime, farm, caller, job_id, key)
    return see(f"/jobs/{new}")


@actions.post("/jobs/{job_id}/{action}")
def steer_job(farm: TheFarm, caller: Reader, job_id: Id, action: Literal["pause", "resume", "cancel"]) -> Response:
    caller.require(Role.SUBMITTER)
    {"pause": control.pause, "resume": control.resume, "cancel": control.cancel}[action](farm, caller, job_id)
    return see(f"/jobs/{job_id}")
