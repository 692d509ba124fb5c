"""The Submit page: will this config run, and for how long?"""

import io
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import IO, Self

from pydantic import ValidationError

from kernelfarm_kinds.gemm.problem_type import EVERY_TRIPLE
from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.tensile.document import config_text
from kernelfarm_kinds.workloads.logs import read_log
from kernelfarm_kinds.workloads.submission import workload_submission
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_server import submitting
from kernelfarm_server.access import Caller
from kernelfarm_server.api.jobs import JobRequest
from kernelfarm_server.dashboard import plans
from kernelfarm_server.farm import Farm
from kernelfarm_server.scheduling.run import default_budget
from kernelfarm_server.store import devices
from kernelfarm_server.store.database import Database
from kernelfarm_shared.architectures import ARCHITECTURES, architecture_named
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.jobs import MAX_CONFIG_BYTES, JobOptions
from kernelfarm_shared.spaces import Submission

_CHOICES = {"types": [*EVERY_TRIPLE, "X"], "architectures": list(ARCHITECTURES)}
_LONGEST_EXCERPT = 200

# A file's name and content.
Upload = tuple[str, IO[bytes]]


@dataclass(frozen=True)
class Draft:
    """The form as it was filled in, right or wrong."""

    config: str = ""
    # A log, or the table that an uploaded one came to, and what that ignored.
    workload: str = ""
    remarks: str = ""
    name: str = ""
    type: str = ""
    trans: str = "NN"
    sizes: str = ""
    budget: str = ""
    on: str = ""
    priority: str = ""
    fresh: str = ""
    arch: str = ""
    # The button that was pressed.
    action: str = ""
    # With it, a second click on the button finds the job that the first one made.
    key: str = ""
    unreadable: tuple[Mistake, ...] = ()

    @classmethod
    def of(cls, given: Mapping[str, str], config: Upload | None, log: Upload | None) -> Self:
        """Reads the form. An upload takes the place of the pasted text, so that it can be mended on the page."""
        texts = {each.name: given[each.name] for each in fields(cls) if each.type is str and each.name in given}
        draft = cls(**{name: text.replace("\r\n", "\n") for name, text in texts.items()}, unreadable=())
        try:
            if config:
                content = config[1].read(MAX_CONFIG_BYTES + 1)
                draft = replace(draft, name=config[0], config=config_text(config[0], content))
            if log:
                found = workload_submission(log[0], draft._read(*log)).definition
                draft = replace(draft, name=log[0], workload=found["workload"], remarks="\n".join(found["notes"]))
        except InputError as error:
            return replace(draft, unreadable=error.mistakes)
        return draft

    def _read(self, name: str, log: IO[bytes]) -> Workload:
        read_log(workload := Workload(), name, log, self.type or None, self.trans)
        return workload

    def request(self) -> tuple[Submission, JobOptions]:
        if self.unreadable:
            raise InputError(*self.unreadable)
        config = self.config.encode(errors="replace") if self.config.strip() else b""
        if len(config) > MAX_CONFIG_BYTES:
            raise InputError(f"the config is over the limit of {MAX_CONFIG_BYTES >> 20} MiB. Split it")
        if self.workload.strip() and (config or self.sizes.strip()):
            raise InputError("a workload names its own sizes. Give either a workload, or a config or sizes")
        if not (config or self.workload.strip() or (self.type and self.sizes.strip())):
            raise InputError("paste or upload a config or a log, or else pick a type and give sizes")
        texts = {name: getattr(self, name).strip() for name in ("name", "type", "sizes", "budget", "priority", "fresh")}
        asked: Json = {name: text for name, text in texts.items() if text}
        asked["on"] = [model.strip() for model in self.on.split(",") if model.strip()]
        try:
            request = JobRequest(**asked, trans=self.trans if self.type else None)
        except ValidationError as error:
            raise InputError(*(f"{each['loc'][0]}: {each['msg']}" for each in error.errors())) from None
        if self.workload.strip():
            name = self.name.strip() or "workload"
            workload = self._read(name, io.BytesIO(self.workload.encode(errors="replace")))
            workload.notes += self.remarks.splitlines()
            return workload_submission(name, workload), request.options
        return request.submission(config), request.options


@dataclass(frozen=True)
class Forecast:
    """A plan on the devices of one environment, or on an architecture that the farm need not have."""

    plan: plans.Plan
    environment: str | None = None
    devices: int = 0
    budget_seconds: float | None = None
    seconds_per_pair: float | None = None

    @property
    def seconds(self) -> float | None:
        """Estimates how long the job would take without a budget."""
        if self.seconds_per_pair is None or self.plan.open_ended:
            return None
        return self.seconds_per_pair * self.plan.pairs / self.devices

    @property
    def budget_may_end_it(self) -> bool:
        if self.budget_seconds is None:
            return False
        return self.seconds is None or self.plan.is_staged or self.budget_seconds < self.seconds


def blank() -> Json:
    return _form(Draft())


def preview(database: Database, draft: Draft) -> Json:
    try:
        return _form(draft) | {"forecasts": _forecasts(database, draft, *draft.request())}
    except InputError as error:
        return _refusal(draft, error)


def queue(farm: Farm, caller: Caller, draft: Draft) -> int | Json:
    """Submits the draft and returns the job's id, or else the form with its mistakes."""
    try:
        submission, options = draft.request()
        key = f"{draft.key[:64]}-{submitting.request_digest(submission, options)}" if draft.key else None
        return submitting.submit(farm, caller.name, submission, options, idempotency_key=key)
    except InputError as error:
        return _refusal(draft, error)


def _form(draft: Draft) -> Json:
    return _CHOICES | {"draft": replace(draft, key=secrets.token_hex(16)), "mistakes": [], "forecasts": []}


def _refusal(draft: Draft, error: InputError) -> Json:
    lines = {} if draft.unreadable else dict(enumerate(draft.config.split("\n"), 1))
    return _form(draft) | {
        "mistakes": [(each, lines.get(each.line or 0, "")[:_LONGEST_EXCERPT]) for each in error.mistakes]
    }


def _forecasts(database: Database, draft: Draft, submission: Submission, options: JobOptions) -> list[Forecast]:
    kind = kind_named(submission.kind)
    counts: dict[str, int] = {}
    with database.read() as connection:
        for row in devices.census(connection):
            suited = kind.runs_in(row.environment) and options.targets(row.environment.device_model)
            if suited and row.state in ("ready", "busy"):
                counts[row.environment_id] = counts.get(row.environment_id, 0) + row.devices
        present = [(devices.environment(connection, key), plans.seconds_per_pair(connection, key)) for key in counts]

    def budget(plan: plans.Plan) -> float | None:
        return options.budget_seconds or (default_budget(plan.size_count) if plan.open_ended else None)

    plan_for = partial(plans.plan, submission, patient=draft.action == "count")
    if draft.arch or not present:
        plan = plan_for(architecture_named(draft.arch or "generic"))
        return [Forecast(plan, budget_seconds=budget(plan))]
    return [
        Forecast(plan := plan_for(each.architecture), each.name, counts[each.id], budget(plan), pace)
        for each, pace in present
    ]
