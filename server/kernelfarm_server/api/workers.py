"""Routes of the worker protocol."""

import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from kernelfarm_server import dispatch
from kernelfarm_server.api.gate import TheFarm, Worker
from kernelfarm_shared.protocol import Batch, Claim, DeviceStatus, Enrolment, Heartbeat, Receipt, Report
from kernelfarm_shared.views import Id

router = APIRouter(tags=["workers"])

# A waiting claim looks only at this process's bell, which costs next to nothing.
_LISTEN_SECONDS = 0.05


@router.post("/devices")
def enrol(farm: TheFarm, caller: Worker, enrolment: Enrolment) -> DeviceStatus:
    return dispatch.enrol(farm, caller.name, enrolment)


@router.post("/devices/{device_id}/heartbeat")
async def heartbeat(farm: TheFarm, caller: Worker, device_id: Id, beat: Heartbeat) -> DeviceStatus:
    return await run_in_threadpool(dispatch.heartbeat, farm, caller.name, device_id, beat)


@router.post("/devices/{device_id}/claims", response_model=Batch, responses={204: {"description": "No work"}})
async def claim(farm: TheFarm, caller: Worker, device_id: Id, asked: Claim, request: Request) -> Response:
    clock = asyncio.get_running_loop().time
    deadline = clock() + asked.wait_seconds
    while True:
        rings = farm.bell.rings()
        batch, environment_id = await run_in_threadpool(dispatch.claim, farm, caller.name, device_id, asked.versions)
        if batch:
            return Response(batch.model_dump_json(), media_type="application/json")
        while clock() < deadline and not farm.bell.has_rung(environment_id, rings):
            await asyncio.sleep(_LISTEN_SECONDS)
        if clock() >= deadline or farm.bell.closed or await request.is_disconnected():
            return Response(status_code=204)


@router.post("/batches/{batch_id}/reports")
async def report(farm: TheFarm, caller: Worker, batch_id: Id, news: Report) -> Receipt:
    return await run_in_threadpool(dispatch.report, farm, caller.name, batch_id, news)
