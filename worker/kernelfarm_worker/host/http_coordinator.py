"""The server as a worker reaches it in a farm. Every call is retried through an outage."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import httpx
import tenacity
from pydantic import BaseModel

from kernelfarm_shared.protocol import (
    Batch,
    Claim,
    DataUnavailable,
    DeviceStatus,
    Enrolment,
    Heartbeat,
    LeaseLost,
    Receipt,
    Refused,
    Report,
)

_TIMEOUT_SECONDS = 20
_LONGEST_PAUSE_SECONDS = 2
# How long a draining worker keeps trying to hand in its last results.
_LAST_REPORT_SECONDS = 20
_PASSING_STATUSES = (408, 429)

log = logging.getLogger(__name__)


class Unreachable(Exception):
    """The server stayed away until the worker had to stop."""


class HttpCoordinator:
    def __init__(self, url: str, token: str, stop: threading.Event) -> None:
        self._client = httpx.Client(base_url=f"{url.rstrip('/')}/api/v1", headers={"Authorization": f"Bearer {token}"})
        self._stop = stop

    def close(self) -> None:
        self._client.close()

    def enrol(self, enrolment: Enrolment) -> DeviceStatus:
        return DeviceStatus.model_validate_json(self._post("/devices", enrolment).content)

    def heartbeat(self, device_id: int, heartbeat: Heartbeat) -> DeviceStatus:
        return DeviceStatus.model_validate_json(self._post(f"/devices/{device_id}/heartbeat", heartbeat).content)

    def claim(self, device_id: int, claim: Claim) -> Batch | None:
        response = self._post(f"/devices/{device_id}/claims", claim, wait_seconds=claim.wait_seconds)
        return None if response.status_code == httpx.codes.NO_CONTENT else Batch.model_validate_json(response.content)

    def report(self, batch_id: int, report: Report) -> Receipt:
        response = self._post(f"/batches/{batch_id}/reports", report, grace_seconds=_LAST_REPORT_SECONDS)
        return Receipt.model_validate_json(response.content)

    def fetch_data(self, sha256: str, into: IO[bytes]) -> None:
        try:
            self._retrying()(self._fetch_once, f"/data/{sha256}", into)
        except Refused as refusal:
            raise DataUnavailable(str(refusal)) from None

    def _post(self, path: str, body: BaseModel, wait_seconds: float = 0, grace_seconds: float = 0) -> httpx.Response:
        retrying = self._retrying(grace_seconds)
        return retrying(self._post_once, path, body.model_dump_json(), _TIMEOUT_SECONDS + wait_seconds)

    def _retrying(self, grace_seconds: float = 0) -> tenacity.Retrying:
        last_running = time.monotonic()

        def should_give_up(_attempt: tenacity.RetryCallState) -> bool:
            nonlocal last_running
            if not self._stop.is_set():
                last_running = time.monotonic()
                return False
            return time.monotonic() - last_running >= grace_seconds

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unreachable),
            wait=tenacity.wait_random_exponential(0.1, _LONGEST_PAUSE_SECONDS),
            stop=should_give_up,
            before_sleep=_warn_now_and_then,
            reraise=True,
        )

    def _post_once(self, path: str, content: str, timeout: float) -> httpx.Response:
        with self._reaching():
            response = self._client.post(
                path, content=content, headers={"Content-Type": "application/json"}, timeout=timeout
            )
        _raise_unless_success(path, response)
        return response

    def _fetch_once(self, path: str, into: IO[bytes]) -> None:
        with self._reaching(), self._client.stream("GET", path, timeout=_TIMEOUT_SECONDS) as response:
            _raise_unless_success(path, response)
            into.seek(0)
            into.truncate()
            into.writelines(response.iter_bytes())

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.UnsupportedProtocol:
            raise Refused("the server's address must start with http:// or https://") from None
        except httpx.TransportError as error:
            raise Unreachable(f"{self._client.base_url} does not answer ({error!r})") from error


def _raise_unless_success(path: str, response: httpx.Response) -> None:
    if response.is_success:
        return
    response.read()
    message = f"{response.request.method} {response.url} answered {response.status_code}: {_detail(response)}"
    if response.is_server_error or response.status_code in _PASSING_STATUSES:
        raise Unreachable(message)
    # After a restore from a backup, the batch may be unknown, or another worker's.
    lost = path.startswith("/batches/") and response.status_code in (403, 404, 409)
    raise LeaseLost(message) if lost else Refused(message)


def _detail(response: httpx.Response) -> str:
    try:
        return str(response.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return response.text[:200]


def _warn_now_and_then(attempt: tenacity.RetryCallState) -> None:
    if attempt.attempt_number % 30 == 1 and attempt.outcome:
        log.warning("%s; the worker keeps its results and goes on trying", attempt.outcome.exception())
