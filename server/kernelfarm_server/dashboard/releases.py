"""The Releases pages: what has been shipped, and what would the next release change?"""

import re
from collections import Counter
from typing import get_args

from pydantic import Field

from kernelfarm_kinds.releases.archive import unpack
from kernelfarm_kinds.releases.views import Comparison, Note, ReleaseRequest, Verdict, release_name
from kernelfarm_server import projects
from kernelfarm_server.access import Caller
from kernelfarm_server.dashboard import wording
from kernelfarm_server.dashboard.paging import paged
from kernelfarm_server.errors import Conflict, NotFound
from kernelfarm_server.releasing import Releases
from kernelfarm_server.store import releases, revocations
from kernelfarm_server.store.database import Database
from kernelfarm_shared.canonical import Json, Value
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import DEFAULT_PROJECT, ProjectName
from kernelfarm_shared.views import Filter, Id

_MOST_JOBS = 1000


class Proposal(Value):
    """The form for a new release."""

    project: ProjectName = DEFAULT_PROJECT
    # Numbers, with commas or spaces between them.
    jobs: str = ""
    newest: bool = False
    # In percent.
    max_loss: float | None = Field(default=None, ge=0, lt=100)
    note: Note = ""
    allow_slower: bool = False
    # The latest release when the preview was shown, or 0.
    after: Id = 0

    @property
    def request(self) -> ReleaseRequest:
        words = wording.words(self.jobs)
        if len(words) > _MOST_JOBS or not all(re.fullmatch("[0-9]{1,15}", each) for each in words):
            raise InputError(f"Jobs must be up to {_MOST_JOBS:,} numbers, such as 12, 14")
        loss = None if self.max_loss is None else self.max_loss / 100
        same = self.model_dump(include={"note", "newest", "allow_slower"})
        return ReleaseRequest(jobs=tuple(map(int, words)), max_loss=loss, **same)


def line(database: Database, project: str, before: int | None) -> Json:
    found = Releases(database, project=project)
    return {
        "proposal": Proposal(project=project),
        "projects": list(dict.fromkeys([*(each.name for each in projects.every(database)), project])),
        "releases": found.page(Filter(before=before)),
        "revocations": found.revocations(),
    }


def preview(database: Database, proposal: Proposal, page: int = 1) -> Json:
    try:
        compared = Releases(database, project=proposal.project).preview(proposal.request)
    except (Conflict, InputError, NotFound) as error:
        return {"proposal": proposal, "refusal": str(error), "compared": None}
    setbacks = [each for each in compared.setbacks if not (proposal.newest and each.verdict == "incomparable")]
    return {"proposal": proposal, "refusal": None, "setbacks": len(setbacks), **_changes(compared, page)}


def make(database: Database, caller: Caller, proposal: Proposal) -> int | Json:
    """Makes the release and returns its number, or else a new preview with the reason."""
    with database.read() as connection:
        latest = releases.last_number(connection, proposal.project) or 0
    try:
        if latest != proposal.after:
            raise Conflict(f"{release_name(proposal.project, latest)} was made after the preview. Nothing more was")
        return Releases(database, caller, proposal.project).create(proposal.request).number
    except Conflict as error:
        return preview(database, proposal) | {"refusal": str(error)}


def details(database: Database, project: str, number: int, page: int) -> Json:
    found = Releases(database, project=project)
    release = found.get(number)
    tables = unpack(release_name(project, number), found.archive(number)).tables
    rows = [(table, row) for table in tables for row in table.rows]
    with database.read() as connection:
        latest = releases.last_number(connection, project)
    return {
        "release": release,
        "latest": latest,
        "environments": sorted({table.environment.name for table in tables}),
        **paged(rows, page),
    }


def comparison(database: Database, project: str, one: int, other: int, page: int) -> Json:
    return _changes(Releases(database, project=project).compare(*sorted((one, other))), page)


def revocation_form(database: Database, kernel: str) -> Json:
    with database.read() as connection:
        if not (found := revocations.kernels_starting(connection, kernel)):
            raise NotFound(f"no race and no release has a kernel {kernel}")
        return {"kernel": kernel, "holders": revocations.releases_with(connection, found[0])}


def _changes(compared: Comparison, page: int) -> Json:
    """Lists the setbacks first, and among the slower the worst."""
    order = get_args(Verdict)
    changes = sorted(
        compared.changes, key=lambda each: (order.index(each.verdict), (each.old_ns or 1) / (each.new_ns or 1))
    )
    return {
        "compared": compared.model_copy(update={"changes": []}),
        "counts": Counter(each.verdict for each in changes),
        **paged(changes, page),
    }
