"""The dashboard as an application of its own, in front of the API."""

from http import HTTPStatus
from urllib.parse import urlencode, urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kernelfarm_server.api.problems import describe, explain_errors
from kernelfarm_server.dashboard import routes, wording
from kernelfarm_server.dashboard.routing import page, see
from kernelfarm_server.dashboard.sessions import SignInNeeded, SignInNeededToDownload
from kernelfarm_server.farm import Farm

_API_SECTIONS = {"api", "healthz", "metrics", "openapi.json"}
_TITLES = {409: "That cannot be done now", 422: "That is not right"}
# Plotly writes styles into the page, and makes its pictures as blobs.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Otherwise Back would show a page after its reader has signed out.
    "Cache-Control": "no-store",
}


class Dashboard:
    def __init__(self, app: ASGIApp, farm: Farm) -> None:
        self._api = app
        self._pages = FastAPI(openapi_url=None)
        self._pages.state.farm = farm
        for router in (routes.PUBLIC, *routes.GUARDED):
            self._pages.include_router(router)
        explain_errors(self._pages, _error_page)
        self._pages.add_exception_handler(SignInNeeded, _to_sign_in)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"].removeprefix("/").partition("/")[0] in _API_SECTIONS:
            return await self._api(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        # The application that we stand in front of describes the API.
        return await self._pages({**scope, "api": scope["app"]}, receive, send_guarded)


async def _error_page(request: Request, error: Exception) -> Response:
    status, detail = describe(error)
    if isinstance(error, RequestValidationError):
        detail = "\n".join(wording.complaints(error.errors()[:10]))
    return page(request, "error.html", status, title=_TITLES.get(status, HTTPStatus(status).phrase), detail=detail)


async def _to_sign_in(request: Request, need: Exception) -> Response:
    if "hx-request" in request.headers:
        return Response(headers={"HX-Refresh": "true"})
    # A form cannot be sent again, so its sender returns to the page that held it.
    origin = urlsplit(str(request.url) if request.method == "GET" else request.headers.get("referer", "/"))
    wanted = f"{origin.path}?{origin.query}" if origin.query else origin.path
    if isinstance(need, SignInNeededToDownload):
        wanted = f"/download?{urlencode({'file': wanted})}"
    return see(f"/sign-in?{urlencode({'next': wanted})}")
