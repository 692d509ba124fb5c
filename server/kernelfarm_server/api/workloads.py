"""Routes that take an application's log, which may be far longer than a config."""

from collections.abc import AsyncIterator
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from kernelfarm_kinds.workloads.logs import read_log
from kernelfarm_kinds.workloads.submission import workload_submission
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_server import queries, submitting
from kernelfarm_server.api.dependencies import READER, Submitter, TheFarm
from kernelfarm_server.api.jobs import IdempotencyKey, OptionsRequest
from kernelfarm_shared.canonical import Json, Value
from kernelfarm_shared.jobs import MAX_CONFIG_BYTES
from kernelfarm_shared.views import JobView, Name

router = APIRouter(prefix="/workloads", tags=["workloads"])

_LOG_BODY = {"requestBody": {"content": {"text/plain": {"schema": {"type": "string"}}}}}


class LogRequest(Value, extra="forbid"):
    name: Name = "workload"
    # For a table without such columns.
    type: Name | None = None
    trans: Name | None = None

    def read(self, log: IO[bytes]) -> Workload:
        read_log(workload := Workload(), self.name, log, self.type, self.trans)
        return workload


class WorkloadJobRequest(LogRequest, OptionsRequest):
    note: list[Annotated[str, Field(max_length=500)]] = Field(default=[], max_length=10, description="For the job")


async def _spooled_body(request: Request) -> AsyncIterator[IO[bytes]]:
    with SpooledTemporaryFile(MAX_CONFIG_BYTES) as log:
        async for piece in request.stream():
            log.write(piece)
        log.seek(0)
        yield log


Log = Annotated[IO[bytes], Depends(_spooled_body)]


@router.post("", dependencies=[READER], openapi_extra=_LOG_BODY)
def read_workload(asked: Annotated[LogRequest, Query()], log: Log) -> Json:
    """What `kernelfarm workload --json` writes. Nothing is stored."""
    return asked.read(log).to_json()


@router.post("/jobs", status_code=201, openapi_extra=_LOG_BODY)
def submit_workload(
    farm: TheFarm,
    caller: Submitter,
    asked: Annotated[WorkloadJobRequest, Query()],
    log: Log,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> JobView:
    workload = asked.read(log)
    workload.notes += asked.note
    submission = workload_submission(asked.name or "workload", workload)
    job_id = submitting.submit(farm, caller.name, submission, asked.options, idempotency_key=idempotency_key)
    response.headers["Location"] = f"/api/v1/jobs/{job_id}"
    return queries.job(farm.database, job_id)
