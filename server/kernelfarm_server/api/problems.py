"""Errors as `application/problem+json`."""

import json
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from kernelfarm_server.errors import Conflict, Forbidden, NotFound, VersionMismatch
from kernelfarm_server.store.database import OUTAGES
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.protocol import LeaseLost

_STATUS = {Forbidden: 403, NotFound: 404, Conflict: 409, LeaseLost: 409, VersionMismatch: 426}
_OUTAGE = "the database is out of reach. Try again shortly"


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None, **more: object) -> Response:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail, **more}
    return Response(json.dumps(body), status, headers, media_type="application/problem+json")


def outage() -> Response:
    return problem(503, _OUTAGE, {"Retry-After": "1"})


def describe(error: Exception) -> tuple[int, str]:
    """Returns an error's HTTP status, and what to tell the caller."""
    if isinstance(error, InputError):
        return 422, str(error)
    if isinstance(error, RequestValidationError):
        return 422, "\n".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:10])
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, OUTAGES):
        return 503, _OUTAGE
    if type(error) in _STATUS:
        return _STATUS[type(error)], str(error)
    return 500, "the server failed. Its log says why"


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, InputError):
        return problem(*describe(error), errors=[vars(mistake) for mistake in error.mistakes])
    if isinstance(error, OUTAGES):
        return outage()
    return problem(*describe(error), error.headers if isinstance(error, HTTPException) else None)


def explain_errors(app: FastAPI, explain: Callable[[Request, Exception], Awaitable[Response]] = _explain) -> None:
    for error in (*_STATUS, *OUTAGES, InputError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(error, explain)
