"""Routes that take and give the data files of users' kernels."""

from collections.abc import AsyncIterator
from tempfile import TemporaryFile
from typing import IO, Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from kernelfarm_server import data_files
from kernelfarm_server.api.dependencies import AnyCaller, Submitter, TheFarm
from kernelfarm_shared.views import Sha256

router = APIRouter(prefix="/data", tags=["data"])

_BYTES = "application/octet-stream"
_RAW_BODY = {"requestBody": {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}}


async def _uploaded(request: Request, caller: Submitter) -> AsyncIterator[IO[bytes]]:
    caller.require_own_kernels()
    with TemporaryFile() as stream:
        async for piece in request.stream():
            await run_in_threadpool(stream.write, piece)
        yield stream


def _may_read(farm: TheFarm, caller: AnyCaller, sha256: Sha256) -> None:
    data_files.require_reader(farm.database, caller, sha256)


@router.put("/{sha256}", status_code=204, openapi_extra=_RAW_BODY)
def upload_data(farm: TheFarm, sha256: Sha256, stream: Annotated[IO[bytes], Depends(_uploaded)]) -> None:
    """Stores a file of up to 256 MiB under its SHA-256. This takes a token that may submit its own kernels."""
    data_files.put_stream(farm.database, stream, sha256)


@router.head("/{sha256}", dependencies=[Depends(_may_read)], response_class=Response)
def find_data(farm: TheFarm, sha256: Sha256) -> Response:
    """Answers 404 unless the farm has the file."""
    return Response(media_type=_BYTES, headers={"Content-Length": str(data_files.size(farm.database, sha256))})


@router.get("/{sha256}", dependencies=[Depends(_may_read)], response_class=StreamingResponse)
def download_data(farm: TheFarm, sha256: Sha256) -> StreamingResponse:
    headers = {"Content-Length": str(data_files.size(farm.database, sha256))}
    return StreamingResponse(data_files.pieces(farm.database, sha256), media_type=_BYTES, headers=headers)
