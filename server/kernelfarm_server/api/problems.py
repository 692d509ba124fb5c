"""Errors as `application/problem+json`."""

import json
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from kernelfarm_server.errors import Conflict, Forbidden, NotFound, VersionMismatch
from kernelfarm_server.store.database import OUTAGES
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.protocol import LeaseLost

_STATUS = {Forbidden: 403, NotFound: 404, Conflict: 409, LeaseLost: 409, VersionMismatch: 426}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None, **more: object) -> Response:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail, **more}
    return Response(json.dumps(body), status, headers, media_type="application/problem+json")


def outage() -> Response:
    return problem(503, "the database is out of reach. Try again shortly", {"Retry-After": "1"})


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, InputError):
        return problem(422, str(error), errors=[vars(mistake) for mistake in error.mistakes])
    if isinstance(error, RequestValidationError):
        mistakes = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:10]]
        return problem(422, "\n".join(mistakes))
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail, error.headers)
    if isinstance(error, OUTAGES):
        return outage()
    if type(error) in _STATUS:
        return problem(_STATUS[type(error)], str(error))
    return problem(500, "the server failed. Its log says why")


def explain_errors(app: FastAPI) -> None:
    for error in (*_STATUS, *OUTAGES, InputError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(error, _explain)
