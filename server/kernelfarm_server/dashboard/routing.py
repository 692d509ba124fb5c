"""What the routes share: who may reach them, how they read an address, and how they answer."""

from typing import Annotated, Any, TypeVar, get_origin

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData, QueryParams

from kernelfarm_server.dashboard import wording
from kernelfarm_server.dashboard.rendering import render
from kernelfarm_server.dashboard.sessions import (
    SESSION_COOKIE,
    OwnForm,
    csrf_token,
    own_form,
    signed_in,
    signed_in_to_download,
)

Model = TypeVar("Model", bound=BaseModel)
PageNumber = Annotated[int, Query(alias="page", ge=1, le=1 << 20)]


def page_router() -> APIRouter:
    return APIRouter(dependencies=[Depends(signed_in)])


def download_router() -> APIRouter:
    return APIRouter(dependencies=[Depends(signed_in_to_download)])


def action_router() -> APIRouter:
    return APIRouter(dependencies=[Depends(own_form)])


def from_address(model: type[Model]) -> Any:
    async def read(request: Request) -> Model:
        return _read(model, request.query_params)

    return Depends(read)


def from_form(model: type[Model]) -> Any:
    async def read(form: OwnForm) -> Model:
        return _read(model, form)

    return Depends(read)


def _read(model: type[Model], fields: QueryParams | FormData) -> Model:
    """Forms send their empty fields, and links gain foreign ones, so both are skipped. A tuple is typed as words."""
    given: dict[str, object] = {}
    for name, field in model.model_fields.items():
        if values := [text for each in fields.getlist(name) if (text := str(each).strip())]:
            several = {list: values, tuple: wording.words(" ".join(values))}
            given[name] = several.get(get_origin(field.annotation) or str, values[-1])
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def page(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    common = {
        # Within a call block, Jinja takes the name `caller` for itself.
        "user": getattr(request.state, "caller", None),
        "csrf": csrf_token(request.cookies.get(SESSION_COOKIE, "")),
        "url": request.url,
    }
    return HTMLResponse(render(template, **common | context), status)


def see(path: str) -> Response:
    return RedirectResponse(path, 303)


def saved_as(name: str, response: Response) -> Response:
    response.headers["Content-Disposition"] = f'attachment; filename="{name}"'
    return response
