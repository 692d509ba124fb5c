"""Signing in and out, and what needs no session."""

import re
import secrets
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from kernelfarm_server import access
from kernelfarm_server.api.dependencies import TheFarm
from kernelfarm_server.dashboard import assets
from kernelfarm_server.dashboard.reference import reference
from kernelfarm_server.dashboard.routing import action_router, page, page_router, see
from kernelfarm_server.dashboard.sessions import (
    SESSION_COOKIE,
    TOKEN_COOKIE,
    VISITOR_COOKIE,
    SignInForm,
    SignInNeeded,
    csrf_token,
    set_cookie,
    signed_in,
)
from kernelfarm_shared.views import Role

public, pages, actions = APIRouter(), page_router(), action_router()

# Browsers read `//host` and `/\host` as other sites, and drop tabs and line ends first.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
_ENDED = "Your session has ended: its token expired or was revoked, or it grew too old. Sign in to go on."


@public.get("/assets/{name}")
def asset(request: Request, name: str) -> Response:
    found = assets.named(name)
    headers = {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(found.packed, media_type=found.media_type, headers=headers | {"Content-Encoding": "gzip"})
    return Response(found.text, media_type=found.media_type, headers=headers)


@public.get("/docs")
def reference_page(request: Request, farm: TheFarm) -> Response:
    """Shows what /openapi.json gives to anyone. Those who are signed in also get the links to the other pages."""
    with suppress(SignInNeeded):
        signed_in(request, farm)
    return page(request, "reference.html", **reference(request.scope["api"].openapi()))


@public.get("/sign-in")
def sign_in_page(request: Request, farm: TheFarm, wanted: Annotated[str, Query(alias="next")] = "/") -> Response:
    session = request.cookies.get(SESSION_COOKIE)
    has_ended = session and not access.identify_session(farm.database, session)
    return _sign_in_page(request, wanted, _ENDED if has_ended else None)


@public.post("/sign-in")
def sign_in(request: Request, farm: TheFarm, form: SignInForm) -> Response:
    secret, wanted = str(form.get("token", "")).strip(), str(form.get("next", "/"))
    caller = access.identify(farm.database, secret)
    if caller is None:
        return _sign_in_page(request, wanted, "The token is unknown, has expired or was revoked.")
    if caller.role is Role.WORKER:
        return _sign_in_page(request, wanted, "This is a worker's token. Use a viewer's, submitter's or admin's.")
    response = see(_own(wanted))
    access.end_session(farm.database, request.cookies.get(SESSION_COOKIE, ""))
    set_cookie(request, response, SESSION_COOKIE, access.open_session(farm.database, caller))
    return response


def _sign_in_page(request: Request, wanted: str, refusal: str | None) -> Response:
    visitor = request.cookies.get(VISITOR_COOKIE, "")
    visitor = visitor if re.fullmatch("[0-9a-f]{64}", visitor) else secrets.token_hex(32)
    response = page(request, "sign_in.html", csrf=csrf_token(visitor), wanted=wanted, refusal=refusal)
    set_cookie(request, response, VISITOR_COOKIE, visitor)
    if TOKEN_COOKIE in request.cookies:
        response.delete_cookie(TOKEN_COOKIE)
    return response


@pages.get("/download")
def download_page(request: Request, file: str) -> Response:
    """Takes the sign-in form off the screen, which a download alone would leave there."""
    response = page(request, "download.html", file=_own(file))
    response.headers["Refresh"] = f"0; url={_own(file)}"
    return response


def _own(path: str) -> str:
    return path if _OWN_PATH.fullmatch(path) else "/"


@actions.post("/sign-out")
def sign_out(request: Request, farm: TheFarm) -> Response:
    access.end_session(farm.database, request.cookies[SESSION_COOKIE])
    response = see("/sign-in")
    response.delete_cookie(SESSION_COOKIE)
    return response
