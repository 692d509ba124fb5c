"""The dashboard's addresses."""

import re
import secrets
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse, StreamingResponse
from starlette.datastructures import FormData, UploadFile

from kernelfarm_server import access, control, dispatch, queries, submitting
from kernelfarm_server.api import jobs as api_jobs
from kernelfarm_server.api.dependencies import TheFarm
from kernelfarm_server.api.results import stream_measurements, stream_winners
from kernelfarm_server.dashboard import assets, comparing, explore, job, kernel, overview, plans, report, submit
from kernelfarm_server.dashboard.explore_table import table
from kernelfarm_server.dashboard.rendering import render
from kernelfarm_server.dashboard.sessions import (
    SESSION_COOKIE,
    TOKEN_COOKIE,
    VISITOR_COOKIE,
    OwnForm,
    Reader,
    SignInForm,
    csrf_token,
    own_form,
    set_cookie,
    signed_in,
)
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.views import Id, JobFilter, MeasurementFilter, Name, Role, WinnerFilter

public = APIRouter()
pages = APIRouter(dependencies=[Depends(signed_in)])
actions = APIRouter(dependencies=[Depends(own_form)])

PageNumber = Annotated[int, Query(alias="page", ge=1, le=1 << 20)]

# Browsers read `//host` and `/\host` as other sites, and drop tabs and line ends first.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def page(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    common = {
        "caller": getattr(request.state, "caller", None),
        "csrf": csrf_token(request.cookies.get(SESSION_COOKIE, "")),
        "url": request.url,
    }
    return HTMLResponse(render(template, **common | context), status)


def _see(path: str) -> Response:
    return RedirectResponse(path, 303)


def _saved_as(name: str, response: Response) -> Response:
    response.headers["Content-Disposition"] = f'attachment; filename="{name}"'
    return response


@public.get("/assets/{name}")
def asset(request: Request, name: str) -> Response:
    found = assets.named(name)
    headers = {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(found.packed, media_type=found.media_type, headers=headers | {"Content-Encoding": "gzip"})
    return Response(found.text, media_type=found.media_type, headers=headers)


@public.get("/sign-in")
def sign_in_page(request: Request, wanted: Annotated[str, Query(alias="next")] = "/") -> Response:
    return _sign_in_page(request, wanted, None)


@public.post("/sign-in")
def sign_in(request: Request, farm: TheFarm, form: SignInForm) -> Response:
    secret, wanted = str(form.get("token", "")).strip(), str(form.get("next", "/"))
    caller = access.identify(farm.database, secret)
    if caller is None:
        return _sign_in_page(request, wanted, "The token is unknown, has expired or was revoked.")
    if caller.role is Role.WORKER:
        return _sign_in_page(request, wanted, "This is a worker's token. Use a viewer's, submitter's or admin's.")
    response = _see(wanted if _OWN_PATH.fullmatch(wanted) else "/")
    access.end_session(farm.database, request.cookies.get(SESSION_COOKIE, ""))
    set_cookie(request, response, SESSION_COOKIE, access.open_session(farm.database, caller))
    return response


def _sign_in_page(request: Request, wanted: str, refusal: str | None) -> Response:
    visitor = request.cookies.get(VISITOR_COOKIE, "")
    visitor = visitor if re.fullmatch("[0-9a-f]{64}", visitor) else secrets.token_hex(32)
    response = page(request, "sign_in.html", csrf=csrf_token(visitor), wanted=wanted, refusal=refusal)
    set_cookie(request, response, VISITOR_COOKIE, visitor)
    if TOKEN_COOKIE in request.cookies:
        response.delete_cookie(TOKEN_COOKIE)
    return response


@actions.post("/sign-out")
def sign_out(request: Request, farm: TheFarm) -> Response:
    access.end_session(farm.database, request.cookies[SESSION_COOKIE])
    response = _see("/sign-in")
    response.delete_cookie(SESSION_COOKIE)
    return response


@pages.get("/")
def overview_page(request: Request, farm: TheFarm) -> Response:
    return page(request, "overview.html", **overview.overview(farm.database))


@actions.post("/devices/{device_id}/release")
def release_device(farm: TheFarm, caller: Reader, device_id: Id) -> Response:
    caller.require(Role.ADMIN)
    dispatch.clear_quarantine(farm, device_id)
    return _see("/")


@pages.get("/submit")
def submit_page(request: Request) -> Response:
    return page(request, "submit.html", **submit.blank())


@actions.post("/submit")
def plan_or_submit(request: Request, farm: TheFarm, caller: Reader, form: OwnForm) -> Response:
    """Shows a form's plan, or queues its job. A config with mistakes gets the form again, not an error."""
    draft = _draft(form)
    if draft.action != "queue":
        return page(request, "submit.html", **submit.preview(farm.database, draft))
    caller.require(Role.SUBMITTER)
    queued = submit.queue(farm, caller, draft)
    return _see(f"/jobs/{queued}") if isinstance(queued, int) else page(request, "submit.html", **queued)


def _draft(form: FormData) -> submit.Draft:
    fields = {name: value for name, value in form.items() if isinstance(value, str)}
    uploads = {
        name: (upload.filename, upload.file)
        for name in ("file", "log")
        if isinstance(upload := form.get(name), UploadFile) and upload.filename
    }
    return submit.Draft.of(fields, uploads.get("file"), uploads.get("log"))


@pages.get("/jobs")
def jobs_page(request: Request, farm: TheFarm, wanted: Annotated[JobFilter, Query()]) -> Response:
    return page(request, "jobs.html", jobs=queries.job_page(farm.database, wanted), wanted=wanted)


@pages.get("/jobs/{job_id}")
def job_page(request: Request, farm: TheFarm, job_id: Id, number: PageNumber = 1) -> Response:
    return page(request, "job.html", **job.findings(farm.database, job_id, number))


@pages.get("/jobs/{job_id}/plan")
def job_plan(request: Request, farm: TheFarm, job_id: Id) -> Response:
    return page(request, "job_plan.html", plans=plans.of_job(farm.database, job_id))


@pages.get("/jobs/{job_id}/measurements")
def measurements_page(
    request: Request, farm: TheFarm, job_id: Id, outcome: Outcome | None = None, before: Id | None = None
) -> Response:
    return page(request, "measurements.html", **job.measurement_list(farm.database, job_id, outcome, before))


@pages.get("/jobs/{job_id}/exports/{export_format}")
def download_export(farm: TheFarm, job_id: Id, export_format: str) -> Response:
    return api_jobs.export_job(farm, job_id, export_format)


@pages.get("/jobs/{job_id}/winners.csv")
def download_winners(farm: TheFarm, job_id: Id) -> Response:
    queries.job_progress(farm.database, job_id)  # Raises NotFound, where a filter would give an empty table.
    return _saved_as(f"job-{job_id}-winners.csv", stream_winners(farm, "csv", WinnerFilter(job=job_id)))


@pages.get("/jobs/{job_id}/measurements.csv")
def download_measurements(farm: TheFarm, job_id: Id) -> Response:
    queries.job_progress(farm.database, job_id)  # Raises NotFound, where a filter would give an empty table.
    table = stream_measurements(farm, "csv", MeasurementFilter(job=job_id))
    return _saved_as(f"job-{job_id}-measurements.csv", table)


@pages.get("/jobs/{job_id}/config.yaml")
def download_config(farm: TheFarm, job_id: Id) -> Response:
    return _saved_as(f"job-{job_id}.yaml", Response(job.config(farm.database, job_id), media_type="application/yaml"))


@pages.get("/jobs/{job_id}/report.html")
def download_report(farm: TheFarm, job_id: Id) -> Response:
    return _saved_as(f"job-{job_id}-report.html", HTMLResponse(report.report(farm.database, job_id)))


@actions.post("/jobs/{job_id}/retime")
def retime_job(farm: TheFarm, caller: Reader, job_id: Id) -> Response:
    caller.require(Role.SUBMITTER)
    return _see(f"/jobs/{submitting.submit(farm, caller.name, *submitting.retiming_of(farm, job_id))}")


@actions.post("/jobs/{job_id}/{action}")
def steer_job(farm: TheFarm, caller: Reader, job_id: Id, action: Literal["pause", "resume", "cancel"]) -> Response:
    caller.require(Role.SUBMITTER)
    {"pause": control.pause, "resume": control.resume, "cancel": control.cancel}[action](farm, caller, job_id)
    return _see(f"/jobs/{job_id}")


@pages.get("/kernels/{name}")
def kernel_page(request: Request, farm: TheFarm, name: str) -> Response:
    return page(request, "kernel.html", **kernel.details(farm.database, name, str(request.base_url)))


@pages.get("/kernels/{name}/source.cl")
def download_source(farm: TheFarm, name: str) -> Response:
    return _saved_as("kernel.cl", Response(kernel.source(farm.database, name), media_type="text/plain"))


@pages.get("/explore")
def explore_page(request: Request, farm: TheFarm, wanted: Annotated[explore.Selection, Query()]) -> Response:
    return page(request, "explore.html", **explore.exploration(farm.database, wanted))


@pages.get("/explore/measurements.csv")
def download_selection(farm: TheFarm, wanted: Annotated[explore.Selection, Query()]) -> Response:
    return _saved_as("explore.csv", StreamingResponse(table(farm.database, wanted), media_type="text/csv"))


@pages.get("/compare")
def compare_page(request: Request, farm: TheFarm, a: Name = "", b: Name = "", number: PageNumber = 1) -> Response:
    return page(request, "compare.html", **comparing.comparison(farm.database, a, b, number))
