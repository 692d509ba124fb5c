"""Routes that query devices, measurements and winners."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from kernelfarm_server import dispatch, queries
from kernelfarm_server.api.dependencies import ADMIN, READER, TheFarm
from kernelfarm_server.api.tables import TableFormat, stream
from kernelfarm_shared.kernel_records import KernelRecord
from kernelfarm_shared.views import (
    CalibrationView,
    DeviceFilter,
    DeviceView,
    Filter,
    Id,
    JobFilter,
    JobSummary,
    MeasurementFilter,
    MeasurementView,
    Page,
    WinnerFilter,
    WinnerView,
)

router = APIRouter(tags=["results"], dependencies=[READER])


@router.get("/devices")
def list_devices(farm: TheFarm, wanted: Annotated[DeviceFilter, Query()]) -> Page[DeviceView]:
    return queries.device_page(farm.database, wanted)


@router.get("/devices/{device_id}")
def get_device(farm: TheFarm, device_id: Id) -> DeviceView:
    return queries.device(farm.database, device_id)


@router.get("/devices/{device_id}/calibrations")
def list_calibrations(farm: TheFarm, device_id: Id, wanted: Annotated[Filter, Query()]) -> Page[CalibrationView]:
    return queries.calibration_page(farm.database, device_id, wanted)


@router.post("/devices/{device_id}/release", dependencies=[ADMIN])
def release_device(farm: TheFarm, device_id: Id) -> DeviceView:
    """Ends a quarantine."""
    return dispatch.clear_quarantine(farm, device_id)


@router.get("/measurements")
def list_measurements(farm: TheFarm, wanted: Annotated[MeasurementFilter, Query()]) -> Page[MeasurementView]:
    return queries.measurement_page(farm.database, wanted)


@router.get("/winners")
def list_winners(farm: TheFarm, wanted: Annotated[WinnerFilter, Query()]) -> Page[WinnerView]:
    return queries.winner_page(farm.database, wanted)


@router.get("/kernels/{name}")
def get_kernel(farm: TheFarm, name: str) -> KernelRecord:
    """One kernel on one size of a job, by the name that its page in the dashboard gives."""
    return queries.kernel_record(farm.database, name)


@router.get("/jobs.{table}", response_class=StreamingResponse)
def stream_jobs(farm: TheFarm, table: TableFormat, wanted: Annotated[JobFilter, Query()]) -> StreamingResponse:
    return stream(partial(queries.job_page, farm.database), wanted, JobSummary, table)


@router.get("/devices.{table}", response_class=StreamingResponse)
def stream_devices(farm: TheFarm, table: TableFormat, wanted: Annotated[DeviceFilter, Query()]) -> StreamingResponse:
    return stream(partial(queries.device_page, farm.database), wanted, DeviceView, table)


@router.get("/measurements.{table}", response_class=StreamingResponse)
def stream_measurements(
    farm: TheFarm, table: TableFormat, wanted: Annotated[MeasurementFilter, Query()]
) -> StreamingResponse:
    return stream(partial(queries.measurement_page, farm.database), wanted, MeasurementView, table)


@router.get("/winners.{table}", response_class=StreamingResponse)
def stream_winners(farm: TheFarm, table: TableFormat, wanted: Annotated[WinnerFilter, Query()]) -> StreamingResponse:
    return stream(partial(queries.winner_page, farm.database), wanted, WinnerView, table)
