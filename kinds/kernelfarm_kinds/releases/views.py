"""What the API says about releases, and how two of them differ."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from kernelfarm_kinds.releases.tables import Row, Table
from kernelfarm_shared.canonical import Value
from kernelfarm_shared.conditions import Conditions
from kernelfarm_shared.jobs import DEFAULT_PROJECT
from kernelfarm_shared.spaces import SizeKey, beats_baseline
from kernelfarm_shared.views import Id

KernelDigits = Annotated[str, Field(pattern="^[0-9a-f]{12,32}$", description="A kernel's hash, or 12 digits or more")]
Note = Annotated[str, Field(max_length=1000)]
# The names of an environment and a problem type, and a size.
Place = tuple[str, str, SizeKey]
Verdict = Literal["slower", "dropped", "incomparable", "faster", "added", "replaced"]


class ReleaseRequest(Value, extra="forbid"):
    jobs: tuple[Id, ...] = Field(default=(), max_length=1000, description="With none, each size's latest winner")
    note: Note = ""
    allow_slower: bool = False
    newest: bool = Field(default=False, description="Takes each size's latest winner, whatever its conditions")
    max_loss: float | None = Field(default=None, ge=0, lt=1, description="Keeps the fewest kernels that lose no more")


class KernelRequest(Value, extra="forbid"):
    kernel: KernelDigits


class RevocationRequest(KernelRequest):
    reason: Note = Field(min_length=1)


class Revocation(Value):
    kernel: str
    reason: str
    owner: str
    created_at: float
    # The releases that hold the kernel: those of the default project, and those of every project.
    releases: list[int]
    releases_by_project: dict[str, list[int]]


class ReleaseView(Value):
    number: int
    note: str
    owner: str
    created_at: float
    jobs: list[int]
    sizes: int
    kernels: int
    sha256: str
    # The reason for each of its kernels that has been revoked since.
    revoked: dict[str, str]
    project: str

    @property
    def file_name(self) -> str:
        return f"{'' if self.project == DEFAULT_PROJECT else f'{self.project}-'}release-{self.number}.zip"


class Change(Value):
    verdict: Verdict
    environment: str
    problem_type: str
    size: SizeKey
    old_ns: int | None
    new_ns: int | None
    old_kernel: str | None
    new_kernel: str | None
    # In what the conditions of the two times differ, if they are incomparable.
    differences: list[str] = Field(default_factory=list)


class Comparison(Value):
    old: int | None
    # None for a release that is not made yet.
    new: int | None
    unchanged: int
    changes: list[Change]
    notes: list[str] = Field(default_factory=list)
    project: str

    @property
    def setbacks(self) -> list[Change]:
        return [each for each in self.changes if each.verdict in ("slower", "dropped", "incomparable")]


def release_name(project: str, number: int) -> str:
    return f"release {number}" if project == DEFAULT_PROJECT else f"release {number} of {project}"


def differences(old: Sequence[Table], new: Sequence[Table]) -> tuple[int, list[Change]]:
    """Returns the count of sizes that keep their kernel, and the changes on the others.

    Times of different environments are not compared.
    """
    before, after = rows_by_place(old), rows_by_place(new)
    old_conditions, new_conditions = conditions_by_place(old), conditions_by_place(new)
    places = sorted(before.keys() | after.keys())
    changes = []
    for place in places:
        was, now = before.get(place), after.get(place)
        if not (was and now and was.kernel == now.kernel):
            unlike = old_conditions[place].differences(new_conditions[place]) if was and now else []
            if was and now and now.noisy and not was.noisy:
                unlike.append("an idle device against one that was too busy to time on")
            changes.append(
                Change(
                    verdict="incomparable" if unlike else _verdict(was, now),
                    environment=place[0],
                    problem_type=place[1],
                    size=place[2],
                    old_ns=was.time_ns if was else None,
                    new_ns=now.time_ns if now else None,
                    old_kernel=was.kernel if was else None,
                    new_kernel=now.kernel if now else None,
                    differences=unlike,
                )
            )
    return len(places) - len(changes), changes


def conditions_by_place(tables: Sequence[Table]) -> dict[Place, Conditions]:
    return {_place(table, row): table.conditions_of(row) for table in tables for row in table.rows}


def rows_by_place(tables: Sequence[Table]) -> dict[Place, Row]:
    return {_place(table, row): row for table in tables for row in table.rows}


def _place(table: Table, row: Row) -> Place:
    return table.environment.name, table.problem.name, row.size


def _verdict(was: Row | None, now: Row | None) -> Verdict:
    if was is None or now is None:
        return "added" if now else "dropped"
    if was.noisy or now.noisy:
        return "replaced"
    if beats_baseline(was.time_ns, was.high_ns, now.time_ns):
        return "slower"
    return "faster" if beats_baseline(now.time_ns, now.high_ns, was.time_ns) else "replaced"
