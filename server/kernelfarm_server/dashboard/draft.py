"""The Submit form as it was filled in, and the job that it asks for."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import IO, NamedTuple, Self

from pydantic import ValidationError
from starlette.datastructures import FormData

from kernelfarm_kinds.clblast.submission import clblast_submission
from kernelfarm_kinds.gemm_kind.request import gemm_submission
from kernelfarm_kinds.tensile.document import config_text
from kernelfarm_kinds.user_kernels.companions import uploaded
from kernelfarm_kinds.user_kernels.draft import KernelFile
from kernelfarm_kinds.user_kernels.reading import is_kernel_file, read_kernel_file
from kernelfarm_kinds.workloads.logs import read_log
from kernelfarm_kinds.workloads.submission import workload_submission
from kernelfarm_kinds.workloads.type_names import named_type
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_server.api.jobs import OptionsRequest
from kernelfarm_server.dashboard import wording
from kernelfarm_server.dashboard.uploads import Upload
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.jobs import MAX_CONFIG_BYTES, JobOptions
from kernelfarm_shared.spaces import Submission

# A longer log would make the browser crawl, so the form gets the table that it comes to.
_LONGEST_LOG_SHOWN = 2 << 20
_PASTED_NAMES = {"config": "config.yaml", "workload": "workload", "kernel": "kernel.yaml"}


class Request(NamedTuple):
    submission: Submission
    options: JobOptions
    # The arrays that the farm must hold before the job is submitted.
    data: Sequence[bytes] = ()


@dataclass(frozen=True)
class Draft:
    """The form as it was filled in, right or wrong. Only the fields of the chosen kind count."""

    kind: str = "gemm"
    config: str = ""
    workload: str = ""
    # The names of the files that the texts came from.
    config_file: str = ""
    workload_file: str = ""
    # For a log that gave way to its table: that table's digest, and then what the log's reading ignored.
    remarks: str = ""
    type: str = ""
    trans: str = ""
    sizes: str = ""
    families: tuple[str, ...] = ()
    precisions: tuple[str, ...] = ()
    clblast_sizes: str = ""
    kernel: str = ""
    kernel_file: str = ""
    kernel_sizes: str = ""
    name: str = ""
    project: str = ""
    labels: str = ""
    budget: str = ""
    on: str = ""
    priority: str = ""
    fresh: str = ""
    arch: str = ""
    # The button that was pressed.
    action: str = ""
    # With it, a second click on the button finds the job that the first one made.
    key: str = ""
    uploads: tuple[Upload, ...] = ()
    unreadable: tuple[Mistake, ...] = ()
    # The texts that an upload has just replaced.
    uploaded: tuple[str, ...] = ()

    @classmethod
    def of(cls, form: FormData, uploads: Sequence[Upload]) -> Self:
        given = {each.name: form.get(each.name) for each in fields(cls) if each.type is str}
        typed: Json = {name: text.replace("\r\n", "\n") for name, text in given.items() if isinstance(text, str)}
        typed |= {name: tuple(map(str, form.getlist(name))) for name in ("families", "precisions")}
        return cls(**typed, uploads=tuple(uploads))

    def with_uploads_read(self) -> Self:
        """An upload takes the place of the pasted text, so that it can be mended on the page."""
        draft = self
        try:
            for upload in self.uploads:
                with upload.path.open("rb") as file:
                    match self.kind, upload.field:
                        case ("gemm", "file") | ("kernel", "kernel_upload"):
                            draft = draft._with_text("config" if self.kind == "gemm" else "kernel", upload.name, file)
                        case "gemm", "log":
                            draft = draft._with_log(upload.name, file)
        except InputError as error:
            return replace(draft, unreadable=error.mistakes)
        return draft

    @property
    def editor(self) -> str:
        """Returns the field whose text is read."""
        return "kernel" if self.kind == "kernel" else "workload" if self.workload.strip() else "config"

    @property
    def file_name(self) -> str:
        """Returns what messages call that text."""
        return getattr(self, f"{self.editor}_file") or _PASTED_NAMES[self.editor]

    def request(self) -> Request:
        if self.unreadable:
            raise InputError(*self.unreadable)
        if self.kind == "kernel":
            read = self._kernel()
            return Request(read.submission, read.job_options(self._options()), list(read.files.values()))
        return Request(self._clblast() if self.kind == "clblast" else self._gemm(), self._options())

    def _options(self) -> JobOptions:
        texts = {name: getattr(self, name).strip() for name in ("budget", "priority", "fresh", "project")}
        asked: Json = {name: text for name, text in (texts | {"job_name": self.name.strip()}).items() if text}
        asked["on"] = [model.strip() for model in self.on.split(",") if model.strip()]
        try:
            return OptionsRequest(**asked, label=tuple(wording.words(self.labels))).options
        except ValidationError as error:
            raise InputError(*wording.complaints(error.errors())) from None

    def _kernel(self) -> KernelFile:
        if not self.kernel.strip():
            raise InputError("paste or upload the kernel's YAML or T1 file")
        files: dict[str, bytes] = {}
        for upload in (each for each in self.uploads if each.field == "companions"):
            if upload.name in files:
                raise InputError(f"two of the files are called {upload.name}, and a browser sends no folders")
            files[upload.name] = upload.path.read_bytes()
        content = self.kernel.encode(errors="replace")
        return read_kernel_file(self.file_name, content, self.kernel_sizes.strip() or None, uploaded(files))

    def _clblast(self) -> Submission:
        if not self.families:
            raise InputError("choose at least one family of CLBlast's kernels")
        return clblast_submission(self.families, self.precisions, self.clblast_sizes.strip() or None)

    def _gemm(self) -> Submission:
        config = self.config.encode(errors="replace") if self.config.strip() else None
        sizes = self.sizes.strip() or None
        if self.workload.strip():
            if config or sizes:
                raise InputError("a workload names its own sizes. Give either a workload, or a config or sizes")
            return self._workload()
        if not (config or (self.type and sizes)):
            raise InputError("paste or upload a config or a log, or else pick a type and give sizes")
        if config and is_kernel_file(config):
            raise InputError("this describes a kernel of your own. Choose “Your own kernel” above, and give it there")
        return gemm_submission(self.file_name, config, self.type or None, self.trans or None, sizes)

    def _workload(self) -> Submission:
        name = self.file_name
        workload = self._read(name, io.BytesIO(self.workload.encode(errors="replace")))
        table_digest, *remarks = self.remarks.split("\n")
        if table_digest == _digest(self.workload):
            workload.notes += remarks
        spellings = [each.problem_type.spelling for each in workload.products]
        letters, transposes = named_type(self.type or "S", self.trans or "NN").spelling
        if spellings and self.type and not any(own.startswith(letters) for own, _ in spellings):
            raise InputError(f"the workload names its own types, and none is {self.type}. Unset Type, or edit them")
        if spellings and self.trans and not any(own == transposes for _, own in spellings):
            raise InputError(
                f"the workload names its own transposes, and none is {self.trans}. Unset Transposes, or edit them"
            )
        return workload_submission(name, workload)

    def _with_text(self, editor: str, name: str, file: IO[bytes]) -> Self:
        text = config_text(name, file.read(MAX_CONFIG_BYTES + 1)).replace("\r\n", "\n")
        changes: Json = {editor: text, f"{editor}_file": name, "uploaded": (*self.uploaded, editor)}
        return replace(self, **changes)

    def _with_log(self, name: str, log: IO[bytes]) -> Self:
        """Keeps the log's own text where it can, so that a type that is chosen later still applies to it."""
        found = workload_submission(name, self._read(name, log)).definition
        log.seek(0)
        if len(content := log.read(_LONGEST_LOG_SHOWN + 1)) <= _LONGEST_LOG_SHOWN:
            text, remarks = content.decode("utf-8-sig", errors="replace"), ""
        else:
            text, remarks = found["workload"], "\n".join([_digest(found["workload"]), *found["notes"]])
        return replace(self, workload_file=name, workload=text, remarks=remarks, uploaded=(*self.uploaded, "workload"))

    def _read(self, name: str, log: IO[bytes]) -> Workload:
        read_log(workload := Workload(), name, log, self.type or None, self.trans or None)
        return workload


def _digest(table: str) -> str:
    return hashlib.sha256(table.strip().encode(errors="replace")).hexdigest()
