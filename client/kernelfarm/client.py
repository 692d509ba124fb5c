"""A typed client of the REST API."""

import hashlib
import io
import os
import time
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote
from uuid import uuid4

from pydantic import RootModel, ValidationError

from kernelfarm.connection import Connection
from kernelfarm.errors import FarmError
from kernelfarm.files import config_name, read_config, read_kernel, read_workload, workload_name
from kernelfarm.model_workloads import read_model
from kernelfarm.remote_housekeeping import RemoteHousekeeping
from kernelfarm.remote_releases import RemoteReleases
from kernelfarm.remote_tokens import RemoteTokens
from kernelfarm_kinds.user_kernels.draft import KernelFile
from kernelfarm_kinds.workloads.submission import workload_submission
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_shared.canonical import canonical_json
from kernelfarm_shared.distrust import Distrust
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import MAX_DATA_BYTES, JobOptions
from kernelfarm_shared.spaces import Export
from kernelfarm_shared.views import (
    EXPORT_NOTES_FILE,
    CalibrationView,
    DeviceFilter,
    DeviceView,
    Filter,
    JobChange,
    JobFilter,
    JobProgress,
    JobSummary,
    JobView,
    MeasurementFilter,
    MeasurementView,
    Page,
    ProjectView,
    ResultFilter,
    WinnerFilter,
    WinnerView,
)

Item = TypeVar("Item")

_TABLES = {JobFilter: "jobs", DeviceFilter: "devices", MeasurementFilter: "measurements", WinnerFilter: "winners"}
# The options that the API knows by other names.
_PARAMETERS = {"name": "job_name", "labels": "label"}
_RECONNECT_SECONDS = 0.5
_MOST_NOTES = 10
_UPLOAD_BYTES = 1 << 20


class Client:
    """Talks to a farm. `url` and `token` default to KERNELFARM_URL and KERNELFARM_TOKEN (or KERNELFARM_TOKEN_FILE).

    Jobs and releases go to `project`, or KERNELFARM_PROJECT, unless a job's options name another.

    Bad input raises InputError, and anything else that goes wrong FarmError. Once the farm has answered, a request
    waits out an outage of `patience_seconds`. Lists are newest first, and fetch their pages as they are read.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        project: str | None = None,
        patience_seconds: float = 120,
    ) -> None:
        self._farm = Connection(url, token, patience_seconds)
        self.url = self._farm.url
        self.project = project or os.environ.get("KERNELFARM_PROJECT") or None
        self.releases = RemoteReleases(self._farm, self.project)
        self.housekeeping = RemoteHousekeeping(self._farm)
        self.tokens = RemoteTokens(self._farm)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._farm.close()

    def submit(
        self,
        config: str | Path,
        options: JobOptions | None = None,
        *,
        sizes: str | None = None,
        idempotency_key: str | None = None,
    ) -> JobView:
        """Submits the file at the path `config`: a Tensile config, or a kernel's YAML or T1 with all that it names."""
        content = read_config(config)
        if kernel := read_kernel(config, content, sizes):
            return self.submit_kernel(kernel, options, idempotency_key=idempotency_key)
        return self.submit_content(config_name(config), content, options, sizes=sizes, idempotency_key=idempotency_key)

    def submit_kernel(
        self, kernel: KernelFile, options: JobOptions | None = None, *, idempotency_key: str | None = None
    ) -> JobView:
        """Uploads the data of a kernel's file that has been read, and submits its job."""
        for content in kernel.files.values():
            self.upload_data(content)
        job, options = kernel.submission, kernel.job_options(options or JobOptions())
        definition = canonical_json(job.definition).encode()
        return self.submit_content(job.name, definition, options, kind=job.kind, idempotency_key=idempotency_key)

    def submit_content(
        self,
        name: str,
        config: bytes,
        options: JobOptions | None = None,
        *,
        kind: str | None = None,
        sizes: str | None = None,
        idempotency_key: str | None = None,
    ) -> JobView:
        """Submits the content of a Tensile config, or with `kind`, of that kind's own file."""
        return self._submit({"name": name, "kind": kind, "sizes": sizes}, config, options, idempotency_key)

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

    def submit_workload(
        self,
        logs: str | Path | Sequence[str | Path],
        options: JobOptions | None = None,
        *,
        letters: str | None = None,
        transposes: str | None = None,
        idempotency_key: str | None = None,
    ) -> JobView:
        """Submits the products in some logs, which are read here. What they ignore goes into the job's notes."""
        paths = [logs] if isinstance(logs, str | Path) else logs
        workload = read_workload(paths, letters, transposes)
        return self._submit_products(workload_name(paths), workload, options, idempotency_key)

    def submit_model(
        self,
        model: str | Path,
        tokens: str | None = None,
        options: JobOptions | None = None,
        *,
        letters: str | None = None,
        idempotency_key: str | None = None,
    ) -> JobView:
        """Submits the products of a transformers model, which is built here from its config."""
        workload = read_model(str(model), tokens, letters)
        return self._submit_products(workload_name([model]), workload, options, idempotency_key)

    def _submit_products(
        self, name: str, workload: Workload, options: JobOptions | None, idempotency_key: str | None
    ) -> JobView:
        submission = workload_submission(name, workload)
        asked = {"name": submission.name, "note": [each[:500] for each in workload.remarks[:_MOST_NOTES]]}
        return self._submit(asked, workload.table().encode(), options, idempotency_key, "/workloads/jobs")

    def submit_clblast(
        self,
        families: Sequence[str],
        precisions: Sequence[str] = ("s",),
        options: JobOptions | None = None,
        *,
        sizes: str | None = None,
        idempotency_key: str | None = None,
    ) -> JobView:
        asked = {"clblast": list(families), "precision": list(precisions), "sizes": sizes}
        return self._submit(asked, b"", options, idempotency_key)

    def upload_data(self, content: bytes) -> str:
        """Sends a data file of one's own kernel, unless the farm has it, and returns its SHA-256."""
        if len(content) > MAX_DATA_BYTES:
            raise InputError(f"a data file of {len(content):,} bytes is over the limit of {MAX_DATA_BYTES >> 20} MiB")
        sha256 = hashlib.sha256(content).hexdigest()
        try:
            self._farm.request("HEAD", f"/data/{sha256}")
        except FarmError as error:
            # An answer to HEAD has no text. If the token is at fault, the upload's answer says so.
            if error.status not in (401, 404):
                raise
            # Given one long body, httpx copies the rest of it after each write to the socket.
            pieces = [memoryview(content)[at : at + _UPLOAD_BYTES] for at in range(0, len(content), _UPLOAD_BYTES)]
            self._farm.request("PUT", f"/data/{sha256}", content=pieces, headers={"Content-Length": str(len(content))})
        return sha256

    def data(self, sha256: str) -> bytes:
        content = self._farm.request("GET", f"/data/{quote(sha256, safe='', errors='replace')}").content
        if hashlib.sha256(content).hexdigest() != sha256:
            raise FarmError(f"the data file {sha256} arrived damaged: it does not match its checksum. Try again")
        return content

    def retime(self, job: int, *, labels: Sequence[str] = (), idempotency_key: str | None = None) -> JobView:
        path, headers = f"/jobs/{job}/retime", _key_header(idempotency_key)
        return self._farm.fetch(JobView, "POST", path, params={"label": list(labels)}, headers=headers)

    def change_job(self, job: int, asked: JobChange) -> JobView:
        return self._farm.fetch(JobView, "PATCH", f"/jobs/{job}", json=asked.model_dump(mode="json"))

    def projects(self) -> list[ProjectView]:
        return self._farm.fetch(RootModel[list[ProjectView]], "GET", "/projects").root

    def job(self, job: int) -> JobView:
        return self._farm.fetch(JobView, "GET", f"/jobs/{job}")

    def progress(self, job: int, *, deadline: float | None = None) -> JobProgress:
        """Returns the job without its winners. No outage is waited out past `deadline`, on `time.monotonic`."""
        return self._farm.fetch(JobProgress, "GET", f"/jobs/{job}/progress", deadline=deadline)

    def follow(self, job: int) -> Iterator[JobProgress]:
        """Yields each change until the job ends, and carries on through a restart of the server."""
        yield (progress := self.progress(job))
        while not progress.state.is_final:
            # If the stream fails, the plain request after it waits for the server, or says what is wrong.
            with suppress(FarmError, ValidationError), self._farm.stream("GET", f"/jobs/{job}/events") as response:
                for line in response.iter_lines():
                    if line.startswith("data: "):
                        yield (progress := JobProgress.model_validate_json(line.removeprefix("data: ")))
            if not progress.state.is_final:
                time.sleep(_RECONNECT_SECONDS)
                yield (progress := self.progress(job))

    def wait(self, job: int, timeout_seconds: float | None = None) -> JobView:
        """Returns the job once it has ended. Past the timeout it raises TimeoutError, and the job goes on."""
        if timeout_seconds is None:
            for _ in self.follow(job):
                pass
        else:
            deadline = time.monotonic() + timeout_seconds
            while not (state := self.progress(job, deadline=deadline).state).is_final:
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError(f"job {job} is still {state} after {timeout_seconds:g} s. It goes on")
                time.sleep(min(left, _RECONNECT_SECONDS))
        return self.job(job)

    def pause(self, job: int) -> JobView:
        return self._farm.fetch(JobView, "POST", f"/jobs/{job}/pause")

    def resume(self, job: int) -> JobView:
        return self._farm.fetch(JobView, "POST", f"/jobs/{job}/resume")

    def cancel(self, job: int) -> JobView:
        return self._farm.fetch(JobView, "POST", f"/jobs/{job}/cancel")

    def export(self, jobs: Sequence[int], export_format: str = "logic") -> Export:
        """Returns the winners of all these jobs as one set of files."""
        if not jobs:
            raise InputError("name at least one job to export")
        if not export_format[:1].isalnum():
            raise InputError(f"{export_format!r} is not the name of a format, such as 'logic'")
        first, *others = jobs
        path = f"/jobs/{first}/exports/{quote(export_format, safe='', errors='replace')}"
        packed = self._farm.request("GET", path, params={"with": others}).content
        try:
            with zipfile.ZipFile(io.BytesIO(packed)) as archive:
                files = {name: archive.read(name) for name in archive.namelist()}
            notes = files.pop(EXPORT_NOTES_FILE).decode(errors="replace").splitlines()
        except (zipfile.BadZipFile, KeyError):
            raise self._farm.strange_answer() from None
        return Export(files, notes)

    def distrust(self, kind: str, environment: str | None = None) -> Distrust:
        """Returns the kernels of a kind that the farm no longer trusts, in one environment or in all."""
        wanted = {"kind": kind} | ({"environment": environment} if environment else {})
        return self._farm.fetch(Distrust, "GET", "/untrusted-kernels", params=wanted)

    def jobs(self, wanted: JobFilter | None = None) -> Iterator[JobSummary]:
        return self._items("/jobs", Page[JobSummary], wanted)

    def devices(self, wanted: DeviceFilter | None = None) -> Iterator[DeviceView]:
        return self._items("/devices", Page[DeviceView], wanted)

    def device(self, device: int) -> DeviceView:
        return self._farm.fetch(DeviceView, "GET", f"/devices/{device}")

    def calibrations(self, device: int) -> Iterator[CalibrationView]:
        return self._items(f"/devices/{device}/calibrations", Page[CalibrationView], None)

    def release(self, device: int) -> DeviceView:
        """Ends the device's quarantine."""
        return self._farm.fetch(DeviceView, "POST", f"/devices/{device}/release")

    def measurements(self, wanted: MeasurementFilter | None = None) -> Iterator[MeasurementView]:
        return self._items("/measurements", Page[MeasurementView], wanted)

    def winners(self, wanted: WinnerFilter | None = None) -> Iterator[WinnerView]:
        return self._items("/winners", Page[WinnerView], wanted)

    def table(
        self,
        wanted: JobFilter | DeviceFilter | ResultFilter,
        table_format: Literal["csv", "jsonl"] = "csv",
    ) -> Iterator[str]:
        """Yields every row that the filter matches, as pieces of text to write out one after another."""
        path = f"/{_TABLES[type(wanted)]}.{table_format}"
        with self._farm.stream("GET", path, params=_query(wanted)) as response:
            yield from response.iter_text()

    def _submit(
        self, asked: dict[str, Any], config: bytes, options: JobOptions | None, key: str | None, path: str = "/jobs"
    ) -> JobView:
        chosen = (options or JobOptions()).model_dump(mode="json", exclude_defaults=True)
        if budget := chosen.pop("budget_seconds", None):
            chosen["budget"] = f"{max(budget, 0.001):.3f}s"
        asked |= {"project": self.project} | {_PARAMETERS.get(name, name): value for name, value in chosen.items()}
        headers = _key_header(key) | {"Content-Type": "application/yaml"}
        params = {name: value for name, value in asked.items() if value is not None}
        return self._farm.fetch(JobView, "POST", path, params=params, content=config, headers=headers)

    def _items(self, path: str, page_type: type[Page[Item]], wanted: Filter | None) -> Iterator[Item]:
        params = _query(wanted)
        while True:
            page = self._farm.fetch(page_type, "GET", path, params=params)
            yield from page.items
            if page.next is None:
                return
            params["before"] = page.next


def _key_header(key: str | None) -> dict[str, str]:
    if key is not None and not (key and key == key.strip() and key.isascii() and key.isprintable()):
        raise InputError("an idempotency key must be printable ASCII, with no space at either end")
    # With a key, a request whose answer was lost can safely be sent again.
    return {"Idempotency-Key": key or uuid4().hex}


def _query(wanted: Filter | None) -> dict[str, Any]:
    return wanted.model_dump(mode="json", exclude_defaults=True) if wanted else {}
