"""Routes of the worker protocol."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from fastapi import APIRouter, Request, Response

from kernelfarm_server import access, dispatch
from kernelfarm_server.api.dependencies import TheFarm, Worker
from kernelfarm_server.farm import Bell
from kernelfarm_shared.protocol import Batch, Claim, DeviceStatus, Enrolment, Heartbeat, Receipt, Report
from kernelfarm_shared.views import Id

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

router = APIRouter(tags=["workers"])

# A waiting claim looks only at this process's bell, which costs next to nothing.
_LISTEN_SECONDS = 0.1
# More threads would only fight the scheduler for the interpreter. A card idles while it claims, and works on while
# it reports, so claims never queue behind reports.
_CLAIMS = ThreadPoolExecutor(2, "claims")
_REPORTS = ThreadPoolExecutor(2, "reports")


async def _in(threads: ThreadPoolExecutor, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    return await asyncio.get_running_loop().run_in_executor(threads, function, *arguments)


@router.post("/devices")
def enrol(farm: TheFarm, caller: Worker, enrolment: Enrolment) -> DeviceStatus:
    return dispatch.enrol(farm, caller.name, enrolment)


@router.post("/devices/{device_id}/heartbeat")
async def heartbeat(farm: TheFarm, caller: Worker, device_id: Id, beat: Heartbeat) -> DeviceStatus:
    return await _in(_CLAIMS, dispatch.heartbeat, farm, caller.name, device_id, beat)


@router.post("/devices/{device_id}/claims", response_model=Batch, responses={204: {"description": "No work"}})
async def claim(farm: TheFarm, caller: Worker, device_id: Id, asked: Claim, request: Request) -> Response:
    deadline = time.monotonic() + asked.wait_seconds
    while True:
        batch, environment_ids = await _in(_CLAIMS, dispatch.claim, farm, caller.name, device_id, asked.versions)
        if batch:
            return Response(batch.model_dump_json(), media_type="application/json")
        if not await _turn_comes(farm.bell, environment_ids, deadline) or await request.is_disconnected():
            return Response(status_code=204)
        if not await _in(_CLAIMS, access.is_in_force, farm.database, caller):
            return Response(status_code=204)


async def _turn_comes(bell: Bell, environment_ids: Sequence[str], deadline: float) -> bool:
    while time.monotonic() < deadline and not bell.closed:
        if bell.take_turn(environment_ids):
            return True
        await asyncio.sleep(_LISTEN_SECONDS)
    return False


@router.post("/batches/{batch_id}/reports")
async def report(farm: TheFarm, caller: Worker, batch_id: Id, news: Report) -> Receipt:
    return await _in(_REPORTS, dispatch.report, farm, caller.name, batch_id, news)
