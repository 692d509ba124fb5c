"""The Submit page: will this job run, and for how long?"""

import secrets
from dataclasses import dataclass, replace
from functools import partial

from kernelfarm_kinds.clblast.families import FAMILIES
from kernelfarm_kinds.clblast.precisions import PRECISIONS
from kernelfarm_kinds.gemm.problem_type import EVERY_TRIPLE
from kernelfarm_kinds.registry import kind_named
from kernelfarm_server import data_files, projects, submitting
from kernelfarm_server.access import Caller
from kernelfarm_server.dashboard import plans
from kernelfarm_server.dashboard.draft import Draft
from kernelfarm_server.errors import Forbidden
from kernelfarm_server.farm import Farm
from kernelfarm_server.scheduling.run import default_budget
from kernelfarm_server.store import devices
from kernelfarm_server.store.database import Database
from kernelfarm_shared.architectures import ARCHITECTURES, architecture_named
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.spaces import Submission

_CHOICES = {
    "types": [*EVERY_TRIPLE, "X"],
    "architectures": list(ARCHITECTURES),
    "families": list(FAMILIES.values()),
    "precisions": list(PRECISIONS.values()),
}
_LONGEST_EXCERPT = 200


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


def form(database: Database) -> Json:
    """Gives the empty form, and what it offers."""
    return _CHOICES | _answer(Draft()) | {"projects": projects.every(database)}


def preview(database: Database, draft: Draft) -> Json:
    draft = draft.with_uploads_read()
    try:
        submission, options, _ = draft.request()
        forecasts = _forecasts(database, draft, submission, options)
        return _answer(draft) | {"kind": submission.kind, "forecasts": forecasts}
    except InputError as error:
        return _refusal(draft, error)


def queue(farm: Farm, caller: Caller, draft: Draft) -> int | Json:
    """Submits the draft and returns the job's id, or else the form with its mistakes."""
    draft = draft.with_uploads_read()
    try:
        submission, options, data = draft.request()
        for content in data:
            caller.require_own_kernels()
            data_files.put(farm.database, content)
        key = f"{draft.key[:64]}-{submitting.request_digest(submission, options)}" if draft.key else None
        return submitting.submit(farm, caller, submission, options, idempotency_key=key)
    except InputError as error:
        return _refusal(draft, error)
    except Forbidden as error:
        return _refusal(draft, InputError(str(error)))


def _answer(draft: Draft) -> Json:
    return {"draft": replace(draft, key=secrets.token_hex(16)), "mistakes": [], "forecasts": []}


def _refusal(draft: Draft, error: InputError) -> Json:
    """Gives each mistake its line of the text on the page, or None if it lies elsewhere."""
    lines = {} if draft.unreadable else dict(enumerate(getattr(draft, draft.editor).split("\n"), 1))
    found = ((each, lines.get(each.line or 0) if each.file == draft.file_name else None) for each in error.mistakes)
    return _answer(draft) | {"mistakes": [(each, line and line[:_LONGEST_EXCERPT]) for each, line in found]}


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
