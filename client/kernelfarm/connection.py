"""HTTP to a farm: its address, patience through restarts, and every failure as FarmError or InputError."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx
import tenacity
from pydantic import BaseModel, ValidationError

from kernelfarm.errors import FarmError
from kernelfarm_shared.errors import InputError

DEFAULT_URL = "http://127.0.0.1:8000"

Model = TypeVar("Model", bound=BaseModel)

_GATEWAY_STATUSES = (502, 503, 504)
_LONGEST_TOKEN = 1000
_LEAST_ANSWER_SECONDS = 5


class Outage(FarmError):
    """The farm is away, so trying again may help."""


def has_token() -> bool:
    return any(map(os.environ.get, ("KERNELFARM_TOKEN", "KERNELFARM_TOKEN_FILE")))


def farm_address(url: str | None = None, token: str | None = None) -> tuple[str, str]:
    url = (url or os.environ.get("KERNELFARM_URL") or DEFAULT_URL).strip().rstrip("/")
    token = (token or os.environ.get("KERNELFARM_TOKEN") or _token_from_file()).strip()
    if not token or not (token.isascii() and token.isprintable()):
        raise InputError("set KERNELFARM_TOKEN to a token. 'kernelfarm token create' makes one on the server's host")
    try:
        base = httpx.URL(url)
        base.host.encode("idna")
    except (httpx.InvalidURL, UnicodeError):
        base = httpx.URL()
    if base.userinfo:
        raise InputError("the farm's URL must hold no user or password. The token goes into KERNELFARM_TOKEN")
    if base.scheme not in ("http", "https") or not base.host or not 0 < (base.port or 1) < 1 << 16 or base.query:
        raise InputError(f"{url!r} is not the URL of a farm. Write it like {DEFAULT_URL}")
    return url, token


def _token_from_file() -> str:
    """Reads KERNELFARM_TOKEN_FILE. A file keeps the token out of the environment, which children inherit."""
    if not (path := os.environ.get("KERNELFARM_TOKEN_FILE")):
        return ""
    try:
        with Path(path).open(errors="replace") as stream:
            return stream.read(_LONGEST_TOKEN)
    except OSError as error:
        raise InputError(f"cannot read KERNELFARM_TOKEN_FILE, {path} ({error.strerror})") from None


class Connection:
    def __init__(self, url: str | None, token: str | None, patience_seconds: float) -> None:
        self.url, token = farm_address(url, token)
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(120, connect=5),
        )
        self._patience_seconds = patience_seconds
        self._has_answered = False

    def close(self) -> None:
        self._http.close()

    def fetch(self, model: type[Model], method: str, path: str, **request: Any) -> Model:
        return self._parsed(model, self.request(method, path, **request))

    def fetch_once(self, model: type[Model], method: str, path: str, **request: Any) -> Model:
        """Fetches with no retry, for a request that must not be repeated."""
        return self._parsed(model, self._read_once(method, path, request))

    def request(self, method: str, path: str, *, deadline: float | None = None, **request: Any) -> httpx.Response:
        patience_seconds = self._patience_seconds
        if deadline is not None:
            patience_seconds = min(patience_seconds, deadline - time.monotonic())
            request["timeout"] = max(patience_seconds, _LEAST_ANSWER_SECONDS)
        # A farm that has answered before is probably restarting. One that never has is probably the wrong address.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Outage),
            stop=tenacity.stop_after_delay(patience_seconds if self._has_answered else 0),
            wait=tenacity.wait_exponential(0.2, max=2),
            reraise=True,
        )
        return retrying(self._read_once, method, path, request)

    @contextmanager
    def stream(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        """Sends a request once, with no retry, and yields its response as a stream."""
        try:
            prepared = self._http.build_request(method, path, **request)
        except (httpx.InvalidURL, UnicodeEncodeError) as error:
            raise InputError(f"the request cannot be sent: {error}") from None
        try:
            with closing(self._http.send(prepared, stream=True)) as response:
                if not response.is_success:
                    raise self._refusal(response)
                self._has_answered = True
                yield response
        except httpx.RequestError as error:
            message = f"cannot reach the farm at {self.url} ({error}). Start 'kernelfarm serve', or set KERNELFARM_URL"
            raise Outage(message) from error

    def strange_answer(self) -> FarmError:
        return FarmError(
            f"{self.url} does not answer like a farm of this version. Check KERNELFARM_URL and 'kernelfarm --version'"
        )

    def _parsed(self, model: type[Model], response: httpx.Response) -> Model:
        try:
            return model.model_validate_json(response.content)
        except ValidationError:
            raise self.strange_answer() from None

    def _read_once(self, method: str, path: str, request: dict[str, Any]) -> httpx.Response:
        with self.stream(method, path, **request) as response:
            response.read()
        return response

    def _refusal(self, response: httpx.Response) -> Exception:
        status = response.status_code
        response.read()
        try:
            detail = str(response.json()["detail"])
        except (ValueError, KeyError, TypeError):
            detail = f"{self.url} answered {status} {response.reason_phrase}"
        if response.has_redirect_location:
            detail += f", and points to {response.headers['location']}. Correct KERNELFARM_URL"
        if status in (413, 422):
            return InputError(detail)
        return (Outage if status in _GATEWAY_STATUSES else FarmError)(detail, status)
