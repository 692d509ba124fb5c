"""Routes that take an application's log, which may be far longer than a config."""

from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field
from pydantic_core import to_json

from kernelfarm_kinds.workloads.logs import read_log
from kernelfarm_kinds.workloads.submission import workload_submission
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_server import queries, submitting
from kernelfarm_server.access import Caller
from kernelfarm_server.api import beside
from kernelfarm_server.api.dependencies import Reader, Submitter, TheFarm
from kernelfarm_server.api.jobs import IdempotencyKey, OptionsRequest
from kernelfarm_server.farm import Farm
from kernelfarm_shared.canonical import Json, Value
from kernelfarm_shared.views import JobView, Name

router = APIRouter(prefix="/workloads", tags=["workloads"])

_LOG_BODY = {"requestBody": {"content": {"text/plain": {"schema": {"type": "string"}}}}}


class LogRequest(Value, extra="forbid"):
    name: Name = "workload"
    # For a table without such columns.
    type: Name | None = None
    trans: Name | None = None

    def read(self, log: Path) -> Workload:
        with log.open("rb") as stream:
            read_log(workload := Workload(), self.name, stream, self.type, self.trans)
        return workload


class WorkloadJobRequest(LogRequest, OptionsRequest):
    note: list[Annotated[str, Field(max_length=500)]] = Field(default=[], max_length=10, description="For the job")


async def _saved_body(request: Request) -> AsyncIterator[Path]:
    with NamedTemporaryFile() as log:
        async for piece in request.stream():
            log.write(piece)
        log.flush()
        yield Path(log.name)


Log = Annotated[Path, Depends(_saved_body)]


@router.post("", response_model=Json, responses=beside.TOO_MANY_PLANS, openapi_extra=_LOG_BODY)
async def read_workload(request: Request, caller: Reader, asked: Annotated[LogRequest, Query()], log: Log) -> Response:
    """What `kernelfarm workload --json` writes. Nothing is stored."""
    return Response(await beside.plan(request, caller, _workload_as_json, asked, log), media_type="application/json")


def _workload_as_json(asked: LogRequest, log: Path) -> bytes:
    return to_json(asked.read(log).to_json())


@router.post("/jobs", status_code=201, openapi_extra=_LOG_BODY)
async def submit_workload(
    request: Request,
    farm: TheFarm,
    caller: Submitter,
    asked: Annotated[WorkloadJobRequest, Query()],
    log: Log,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> JobView:
    job_id = await beside.work(request, caller, _submit, farm, caller, asked, log, idempotency_key)
    response.headers["Location"] = f"/api/v1/jobs/{job_id}"
    return await run_in_threadpool(queries.job, farm.database, job_id)


def _submit(farm: Farm, caller: Caller, asked: WorkloadJobRequest, log: Path, idempotency_key: str | None) -> int:
    workload = asked.read(log)
    workload.notes += asked.note
    submission = workload_submission(asked.name or "workload", workload)
    return submitting.submit(farm, caller, submission, asked.options, idempotency_key=idempotency_key)
