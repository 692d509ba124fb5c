"""A typed client of the REST API."""

import io
import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote
from uuid import uuid4

import httpx
import tenacity

from kernelfarm.errors import FarmError as FarmError
from kernelfarm.files import read_config
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.spaces import Export
from kernelfarm_shared.views import (
    EXPORT_NOTES_FILE,
    CalibrationView,
    DeviceFilter,
    DeviceView,
    Filter,
    JobFilter,
    JobProgress,
    JobSummary,
    JobView,
    MeasurementFilter,
    MeasurementView,
    Page,
    WinnerFilter,
    WinnerView,
)

DEFAULT_URL = "http://127.0.0.1:8000"

Item = TypeVar("Item")

_PATIENCE_SECONDS = 120
_GATEWAY_STATUSES = (502, 503, 504)


def farm_address(url: str | None = None, token: str | None = None) -> tuple[str, str]:
    url = (url or os.environ.get("KERNELFARM_URL") or DEFAULT_URL).rstrip("/")
    token = (token or os.environ.get("KERNELFARM_TOKEN", "")).strip()
    if not token or not (token.isascii() and token.isprintable()):
        raise InputError("set KERNELFARM_TOKEN to a token. 'kernelfarm token create' makes one on the server's host")
    try:
        base = httpx.URL(url)
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host:
        raise InputError(f"{url!r} is not the URL of a farm. Write it like {DEFAULT_URL}")
    return url, token


class Client:
    """`url` and `token` default to KERNELFARM_URL and KERNELFARM_TOKEN.

    Bad input raises InputError, and anything else that goes wrong FarmError. Lists are newest first, and fetch
    their pages as they are read.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.url, token = farm_address(url, token)
        timeout = httpx.Timeout(120, connect=5)
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1", headers={"Authorization": f"Bearer {token}"}, timeout=timeout
        )
        self._has_answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(
        self,
        config: str | Path,
        options: JobOptions | None = None,
        *,
        sizes: str | None = None,
        idempotency_key: str | None = None,
    ) -> JobView:
        """`config` is the path of a Tensile config."""
        name = os.fsencode(config).decode(errors="replace")
        return self._submit({"name": name, "sizes": sizes}, read_config(config), options, idempotency_key)

    def submit_type(
        self,
        letters: str,
        transposes: str,
        sizes: str,
        options: JobOptions | None = None,
        *,
        idempotency_key: str | None = None,
    ) -> JobView:
        return self._submit({"type": letters, "trans": transposes, "sizes": sizes}, b"", options, idempotency_key)

    def retime(self, job: int) -> JobView:
        return self._job("POST", f"/jobs/{job}/retime", headers={"Idempotency-Key": uuid4().hex})

    def job(self, job: int) -> JobView:
        return self._job("GET", f"/jobs/{job}")

    def progress(self, job: int) -> JobProgress:
        return JobProgress.model_validate_json(self._request("GET", f"/jobs/{job}/progress").content)

    def follow(self, job: int) -> Iterator[JobProgress]:
        """Yields each change until the job ends, and carries on through a restart of the server."""
        progress = self.progress(job)
        yield progress
        while not progress.state.is_final:
            try:
                with self._http.stream("GET", f"/jobs/{job}/events") as response:
                    for line in response.iter_lines():
                        if line.startswith("data: "):
                            yield (progress := JobProgress.model_validate_json(line.removeprefix("data: ")))
            except (httpx.TransportError, ValueError):
                pass  # The stream broke off. The plain request below waits for the server, or says what is wrong.
            if not progress.state.is_final:
                yield (progress := self.progress(job))

    def wait(self, job: int) -> JobView:
        for _ in self.follow(job):
            pass
        return self.job(job)

    def pause(self, job: int) -> JobView:
        return self._job("POST", f"/jobs/{job}/pause")

    def resume(self, job: int) -> JobView:
        return self._job("POST", f"/jobs/{job}/resume")

    def cancel(self, job: int) -> JobView:
        return self._job("POST", f"/jobs/{job}/cancel")

    def export(self, jobs: Sequence[int], export_format: str = "logic") -> Export:
        first, *others = jobs
        path = f"/jobs/{first}/exports/{quote(export_format, safe='', errors='replace')}"
        with zipfile.ZipFile(io.BytesIO(self._request("GET", path, params={"with": others}).content)) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        notes = files.pop(EXPORT_NOTES_FILE).decode().splitlines()
        return Export(files, notes)

    def jobs(self, wanted: JobFilter | None = None) -> Iterator[JobSummary]:
        return self._items("/jobs", Page[JobSummary], wanted)

    def devices(self, wanted: DeviceFilter | None = None) -> Iterator[DeviceView]:
        return self._items("/devices", Page[DeviceView], wanted)

    def calibrations(self, device: int) -> Iterator[CalibrationView]:
        return self._items(f"/devices/{device}/calibrations", Page[CalibrationView], None)

    def release(self, device: int) -> DeviceView:
        return DeviceView.model_validate_json(self._request("POST", f"/devices/{device}/release").content)

    def measurements(self, wanted: MeasurementFilter | None = None) -> Iterator[MeasurementView]:
        return self._items("/measurements", Page[MeasurementView], wanted)

    def winners(self, wanted: WinnerFilter | None = None) -> Iterator[WinnerView]:
        return self._items("/winners", Page[WinnerView], wanted)

    def _submit(self, asked: dict[str, Any], config: bytes, options: JobOptions | None, key: str | None) -> JobView:
        asked |= (options or JobOptions()).model_dump(mode="json", exclude_defaults=True)
        if budget := asked.pop("budget_seconds", None):
            asked["budget"] = f"{max(budget, 0.001):.3f}s"
        # With a key, a request whose answer was lost can safely be sent again.
        headers = {"Idempotency-Key": key or uuid4().hex, "Content-Type": "application/yaml"}
        params = {name: value for name, value in asked.items() if value is not None}
        return self._job("POST", "/jobs", params=params, content=config, headers=headers)

    def _job(self, method: str, path: str, **request: Any) -> JobView:
        return JobView.model_validate_json(self._request(method, path, **request).content)

    def _items(self, path: str, page_type: type[Page[Item]], wanted: Filter | None) -> Iterator[Item]:
        params = wanted.model_dump(mode="json", exclude_defaults=True) if wanted else {}
        while True:
            page = page_type.model_validate_json(self._request("GET", path, params=params).content)
            yield from page.items
            if page.next is None:
                return
            params["before"] = page.next

    def _request(self, method: str, path: str, **request: Any) -> httpx.Response:
        # A farm that has answered before is probably restarting. One that never has is probably the wrong address.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_outage),
            stop=tenacity.stop_after_delay(_PATIENCE_SECONDS if self._has_answered else 0),
            wait=tenacity.wait_exponential(0.2, max=2),
            reraise=True,
        )
        return retrying(self._request_once, method, path, request)

    def _request_once(self, method: str, path: str, request: dict[str, Any]) -> httpx.Response:
        try:
            response = self._http.request(method, path, **request)
        except (httpx.InvalidURL, UnicodeEncodeError) as error:
            raise InputError(f"the request cannot be sent: {error}") from None
        except httpx.TransportError as error:
            message = f"cannot reach the farm at {self.url} ({error}). Start 'kernelfarm serve', or set KERNELFARM_URL"
            raise FarmError(message) from error
        if response.is_success:
            self._has_answered = True
            return response
        detail = f"{self.url} answered {response.status_code} {response.reason_phrase}"
        if response.headers.get("content-type") == "application/problem+json":
            detail = response.json()["detail"]
        if response.status_code in (413, 422):
            raise InputError(detail)
        raise FarmError(detail, response.status_code)


def _is_outage(error: BaseException) -> bool:
    return isinstance(error, FarmError) and error.status in (None, *_GATEWAY_STATUSES)
