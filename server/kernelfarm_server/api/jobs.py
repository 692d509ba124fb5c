"""Routes that submit, show, steer and export jobs."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import Field

from kernelfarm_kinds.clblast.submission import clblast_submission
from kernelfarm_kinds.gemm_kind.request import gemm_submission
from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.user_kernels.definition import KIND_OF
from kernelfarm_kinds.user_kernels.reading import is_kernel_file, read_kernel_file
from kernelfarm_server import access, control, exports, queries, submitting
from kernelfarm_server.access import Caller
from kernelfarm_server.api import beside, releases
from kernelfarm_server.api.dependencies import READER, Reader, Submitter, TheFarm
from kernelfarm_server.farm import Farm
from kernelfarm_shared.canonical import Value
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import JobName, JobOptions, Labels, ModelPattern, Priority, ProjectName, parse_duration
from kernelfarm_shared.spaces import Submission
from kernelfarm_shared.views import Id, JobFilter, JobProgress, JobSummary, JobView, Page

jobs = APIRouter(prefix="/jobs", tags=["jobs"])

_EVENT_SECONDS = 0.5
CONFIG_BODY = {"requestBody": {"content": {"application/yaml": {"schema": {"type": "string"}}}}}

IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=200)]


class OptionsRequest(Value, extra="forbid"):
    budget: str | None = Field(default=None, examples=["90s"])
    max_kernels: int | None = Field(default=None, ge=1, le=1 << 31)
    on: list[ModelPattern] = Field(default=[], max_length=100)
    priority: Priority = 0
    search: Literal["exhaustive", "random", "model"] | None = None
    seed: int = Field(default=0, ge=0, lt=1 << 31)
    protocol: Literal["race", "config"] | None = None
    cache: Literal["warm", "cold"] | None = None
    fresh: bool = False
    project: ProjectName | None = None
    job_name: JobName | None = Field(default=None, description="By default, the name of the file")
    label: Labels = ()

    @property
    def options(self) -> JobOptions:
        budget = None if self.budget is None else parse_duration(self.budget)
        same = self.model_dump(include=set(JobOptions.model_fields) - {"name"})
        return JobOptions(budget_seconds=budget, name=self.job_name, labels=self.label, **same)


class JobRequest(OptionsRequest):
    name: str = Field(default="config.yaml", min_length=1, max_length=1000)
    kind: str | None = Field(default=None, max_length=200, description="Which kind reads the body", examples=["gemm"])
    type: str | None = Field(default=None, description="In place of a config", examples=["HHS"])
    trans: str | None = Field(default=None, examples=["TN"])
    clblast: list[str] = Field(default=[], max_length=100, description="In place of a config", examples=[["xgemm"]])
    precision: list[str] = Field(default=[], max_length=100, description="For clblast", examples=[["s"]])
    sizes: str | None = Field(default=None, examples=["64x64x64,64x100x64:16"])

    def job(self, body: bytes) -> tuple[Submission, JobOptions]:
        """Returns what to submit. A kernel's file may hold options of its own, such as a T1's budget."""
        is_kernel = self.kind in KIND_OF.values() or (self.kind is None and is_kernel_file(body))
        if is_kernel and not (self.type or self.trans or self.clblast or self.precision):
            kernel = read_kernel_file(self.name, body, self.sizes)
            return kernel.submission, kernel.job_options(self.options)
        return self.submission(body), self.options

    def submission(self, config: bytes) -> Submission:
        if self.kind is not None:
            if self.type or self.trans or self.clblast or self.precision:
                raise InputError("with kind, the body says what to tune. Give no type, trans, clblast or precision")
            return kind_named(self.kind).submission(self.name, config, self.sizes)
        if not (self.clblast or self.precision):
            given = config if config or self.type is None else None
            return gemm_submission(self.name, given, self.type, self.trans, self.sizes)
        if config or self.type or self.trans or not self.clblast:
            raise InputError("a CLBlast job takes clblast=FAMILY and precision, and no config, type or trans")
        return clblast_submission(self.clblast, self.precision, self.sizes)


class RetimeRequest(Value, extra="forbid"):
    label: Labels = ()


async def raw_body(request: Request) -> bytes:
    return await request.body()


@jobs.post("", status_code=201, openapi_extra=CONFIG_BODY)
async def submit_job(
    request: Request,
    farm: TheFarm,
    caller: Submitter,
    asked: Annotated[JobRequest, Query()],
    config: Annotated[bytes, Depends(raw_body)],
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> JobView:
    """The body is a Tensile config or a kernel's file as it stands, or with `kind`, that kind's own file."""
    job_id = await beside.work(request, caller, _submit, farm, caller, asked, config, idempotency_key)
    response.headers["Location"] = f"/api/v1/jobs/{job_id}"
    return await run_in_threadpool(queries.job, farm.database, job_id)


def _submit(farm: Farm, caller: Caller, asked: JobRequest, config: bytes, idempotency_key: str | None) -> int:
    return submitting.submit(farm, caller, *asked.job(config), idempotency_key=idempotency_key)


@jobs.post("/{job_id}/retime", status_code=201)
async def retime_job(
    request: Request,
    farm: TheFarm,
    caller: Submitter,
    job_id: Id,
    asked: Annotated[RetimeRequest, Query()],
    idempotency_key: IdempotencyKey = None,
) -> JobView:
    """Makes a job that races this one's finalists again, and searches for nothing new."""
    new_id = await beside.work(request, caller, _retime, farm, caller, job_id, asked.label, idempotency_key)
    return await run_in_threadpool(queries.job, farm.database, new_id)


def _retime(farm: Farm, caller: Caller, job_id: int, labels: Labels, idempotency_key: str | None) -> int:
    submission, options = submitting.retiming_of(farm, job_id, labels)
    return submitting.submit(farm, caller, submission, options, idempotency_key=idempotency_key)


@jobs.get("", dependencies=[READER])
def list_jobs(farm: TheFarm, wanted: Annotated[JobFilter, Query()]) -> Page[JobSummary]:
    return queries.job_page(farm.database, wanted)


@jobs.get("/{job_id}", dependencies=[READER])
def get_job(farm: TheFarm, job_id: Id) -> JobView:
    return queries.job(farm.database, job_id)


@jobs.get("/{job_id}/progress", dependencies=[READER])
def get_progress(farm: TheFarm, job_id: Id) -> JobProgress:
    """The job without its list of winners, which may be long."""
    return queries.job_progress(farm.database, job_id)


@jobs.get("/{job_id}/events", response_class=StreamingResponse)
def follow_job(
    farm: TheFarm, caller: Reader, job_id: Id, seconds: Annotated[float, Query(ge=0, le=3600)] = 3600
) -> StreamingResponse:
    """The job's progress as server-sent events, until it or the token ends, or `seconds` have passed."""
    events = _events(farm, caller, queries.job_progress(farm.database, job_id), seconds)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type="text/event-stream", headers=headers)


async def _events(farm: Farm, caller: Caller, progress: JobProgress, seconds: float) -> AsyncIterator[str]:
    clock = asyncio.get_running_loop().time
    deadline, sent = clock() + seconds, None
    while True:
        yield ": no change\n\n" if progress == sent else f"data: {progress.model_dump_json()}\n\n"
        if progress.state.is_final or farm.bell.closed or clock() >= deadline:
            return
        await asyncio.sleep(_EVENT_SECONDS)
        if not await run_in_threadpool(access.is_in_force, farm.database, caller):
            return
        sent, progress = progress, await run_in_threadpool(queries.job_progress, farm.database, progress.id)


@jobs.post("/{job_id}/pause")
def pause_job(farm: TheFarm, caller: Submitter, job_id: Id) -> JobView:
    control.pause(farm, caller, job_id)
    return queries.job(farm.database, job_id)


@jobs.post("/{job_id}/resume")
def resume_job(farm: TheFarm, caller: Submitter, job_id: Id) -> JobView:
    control.resume(farm, caller, job_id)
    return queries.job(farm.database, job_id)


@jobs.post("/{job_id}/cancel")
def cancel_job(farm: TheFarm, caller: Submitter, job_id: Id) -> JobView:
    control.cancel(farm, caller, job_id)
    return queries.job(farm.database, job_id)


@jobs.get("/{job_id}/exports/{export_format}", response_class=Response)
async def export_job(
    request: Request,
    farm: TheFarm,
    caller: Reader,
    job_id: Id,
    export_format: str,
    others: Annotated[list[Id] | None, Query(alias="with", max_length=1000, description="Jobs to join")] = None,
) -> Response:
    """A zip of the winners, or of the best so far."""
    packed = await beside.work(request, caller, _packed_export, farm, [job_id, *(others or ())], export_format)
    headers = {"Content-Disposition": f'attachment; filename="job-{job_id}-{export_format}.zip"'}
    return Response(packed, media_type="application/zip", headers=headers)


def _packed_export(farm: Farm, job_ids: list[int], export_format: str) -> bytes:
    return exports.as_zip(exports.export(farm.database, job_ids, export_format))


router = APIRouter()
router.include_router(jobs)
router.include_router(releases.router)
