"""Who is looking at a page, and whether a form really comes from one of ours.

A browser sends a cookie to every port of its host, so the cookie holds a session and never the token.
"""

import hmac
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Request, Response
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException

from kernelfarm_kinds.workloads.logs import MAX_LOG_BYTES
from kernelfarm_server import access
from kernelfarm_server.access import Caller
from kernelfarm_server.api.dependencies import TheFarm
from kernelfarm_server.errors import Forbidden
from kernelfarm_shared.jobs import MAX_CONFIG_BYTES
from kernelfarm_shared.views import Role

SESSION_COOKIE = "kernelfarm_session"
# Version 0.1.0 kept the token itself in this one, so the sign-in page deletes it.
TOKEN_COOKIE = "kernelfarm_token"
# A random value that protects the sign-in form, while there is no session yet.
VISITOR_COOKIE = "kernelfarm_visitor"

# A pasted config or a workload's table, in which the browser doubles each line's end. Uploads go to the disk.
_MAX_FIELD_BYTES = 3 * MAX_CONFIG_BYTES
_MAX_SIGN_IN_BYTES = 4096
# Each may hold a descriptor open.
_MAX_FILES = 200


class SignInNeeded(Exception):
    """The request has no session, or one that has ended."""


class SignInNeededToDownload(SignInNeeded):
    pass


def set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    response.set_cookie(name, value, httponly=True, samesite="lax", secure=request.url.scheme == "https")


def csrf_token(secret: str) -> str:
    return hmac.new(secret.encode(errors="replace"), b"kernelfarm form", "sha256").hexdigest()


def signed_in(request: Request, farm: TheFarm) -> Caller:
    secret = request.cookies.get(SESSION_COOKIE)
    if not secret or not (caller := access.identify_session(farm.database, secret)):
        raise SignInNeeded
    caller.require(Role.VIEWER, Role.SUBMITTER)
    request.state.caller = caller
    return caller


def signed_in_to_download(request: Request, farm: TheFarm) -> None:
    try:
        signed_in(request, farm)
    except SignInNeeded:
        raise SignInNeededToDownload from None


Reader = Annotated[Caller, Depends(signed_in)]


async def _checked_form(request: Request, cookie: str, limit: int, longest_field: int) -> FormData:
    if "transfer-encoding" in request.headers:
        raise HTTPException(411, "a form must state its length")
    if int(request.headers.get("content-length", 0)) > limit:
        raise HTTPException(413, f"the form is over the limit of {limit:,} bytes")
    form = await request.form(max_files=_MAX_FILES, max_fields=200, max_part_size=longest_field)
    secret, given = request.cookies.get(cookie), str(form.get("csrf", ""))
    if not secret or not hmac.compare_digest(given.encode(errors="replace"), csrf_token(secret).encode()):
        await form.close()
        raise Forbidden("this form is out of date, or comes from another site. Load the page again")
    return form


async def own_form(request: Request, _: Reader) -> AsyncIterator[FormData]:
    form = await _checked_form(request, SESSION_COOKIE, MAX_LOG_BYTES + _MAX_FIELD_BYTES, _MAX_FIELD_BYTES)
    try:
        yield form
    finally:
        await form.close()


async def _sign_in_form(request: Request) -> FormData:
    return await _checked_form(request, VISITOR_COOKIE, _MAX_SIGN_IN_BYTES, _MAX_SIGN_IN_BYTES)


OwnForm = Annotated[FormData, Depends(own_form)]
SignInForm = Annotated[FormData, Depends(_sign_in_form)]
