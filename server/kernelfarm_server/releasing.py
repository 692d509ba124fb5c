"""Makes releases out of winners, and compares them."""

import hashlib
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError

from kernelfarm_kinds.gemm.problem_type import KIND
from kernelfarm_kinds.registry import problem_text, size_text
from kernelfarm_kinds.releases.archive import Release, pack, unpack
from kernelfarm_kinds.releases.tables import Table, tuned_tables, with_general_kernels
from kernelfarm_kinds.releases.views import (
    Comparison,
    ReleaseRequest,
    ReleaseView,
    Revocation,
    RevocationRequest,
    differences,
    release_name,
)
from kernelfarm_server import revoking, shipping
from kernelfarm_server.access import LOCAL_USER, Caller
from kernelfarm_server.errors import Conflict
from kernelfarm_server.exports import WinnerReader
from kernelfarm_server.store import jobs, releases, revocations, winners
from kernelfarm_server.store.conditions import conditions_of
from kernelfarm_server.store.database import Database, Row
from kernelfarm_server.store.paging import page_of
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import DEFAULT_PROJECT
from kernelfarm_shared.views import Filter, Page


class Releases:
    """One project's line of releases. With no project it is the default's, but a release of named jobs goes to theirs.

    Revocations hold for the whole farm.
    """

    def __init__(self, database: Database, caller: Caller = LOCAL_USER, project: str | None = None) -> None:
        self._database = database
        self._caller = caller
        self._names_project = project is not None
        self._project = project or DEFAULT_PROJECT

    def of(self, project: str) -> "Releases":
        return Releases(self._database, self._caller, project)

    def preview(self, asked: ReleaseRequest) -> Comparison:
        """Says how the release would differ from the last, and makes nothing."""
        return self._line_for(asked)._drafted(asked)[1]

    def create(self, asked: ReleaseRequest) -> ReleaseView:
        line = self._line_for(asked)
        tables, comparison = line._drafted(asked)
        number = (comparison.old or 0) + 1
        setbacks = [each for each in comparison.setbacks if not (asked.newest and each.verdict == "incomparable")]
        if setbacks and not asked.allow_slower:
            first = f"{problem_text(KIND, setbacks[0].problem_type)} {size_text(KIND, setbacks[0].size)}"
            raise Conflict(
                f"it would be slower than {release_name(comparison.project, number - 1)} on {len(setbacks)} of its "
                f"sizes, lack them, or have times under other conditions, such as {first}. Nothing was made. "
                "Name more jobs, or give --allow-slower. Work that is released apart needs a project of its own"
            )
        archive = pack(Release(number=number, note=asked.note, tables=tuple(tables)))
        rows = [row for table in tables for row in table.rows]
        try:
            with self._database.write() as connection:
                releases.add(
                    connection,
                    comparison.project,
                    number,
                    {key for table in tables for key in table.kernels},
                    owner=self._caller.name,
                    note=asked.note,
                    jobs=sorted({row.job for row in rows}),
                    sizes=len(rows),
                    kernels=len({row.kernel for row in rows}),
                    sha256=hashlib.sha256(archive).hexdigest(),
                    archive=archive,
                )
        except IntegrityError:
            raise Conflict(f"someone else has just made release {number}. Try again, to compare with that") from None
        return line.get(number)

    def get(self, number: int) -> ReleaseView:
        with self._database.read() as connection:
            return _view(connection, releases.get(connection, self._project, number))

    def page(self, wanted: Filter) -> Page[ReleaseView]:
        with self._database.read() as connection:
            return page_of(releases.page(connection, self._project, wanted), wanted, lambda row: _view(connection, row))

    def archive(self, number: int) -> bytes:
        with self._database.read() as connection:
            return releases.archive(connection, self._project, number)

    def compare(self, old: int, new: int) -> Comparison:
        unchanged, changes = differences(self._tables(old), self._tables(new))
        return Comparison(project=self._project, old=old, new=new, unchanged=unchanged, changes=changes)

    def revoke(self, asked: RevocationRequest) -> Revocation:
        return revoking.revoke(self._database, self._caller, asked)

    def revocations(self) -> list[Revocation]:
        return revoking.every(self._database)

    def restore(self, kernel: str) -> Revocation:
        return revoking.restore(self._database, self._caller, kernel)

    def _tables(self, number: int) -> Sequence[Table]:
        """Returns a release's tables. Where 0.1.0 did not record a row's conditions, its job gives them."""
        tables = unpack(f"release {number}", self.archive(number)).tables
        if not (job_ids := {row.job for table in tables for row in table.rows if row.conditions is None}):
            return tables
        with self._database.read() as connection:
            results = winners.first_settings_of_jobs(connection, job_ids)
        known = {(row.job_id, *shipping.place_of(row)): conditions_of(row) for row in results}

        def completed(table: Table) -> Table:
            place = table.environment.name, table.problem.name
            rows = (x.model_copy(update={"conditions": known.get((x.job, *place, x.size))}) for x in table.rows)
            return table.model_copy(update={"rows": tuple(rows)})

        return list(map(completed, tables))

    def _line_for(self, asked: ReleaseRequest) -> "Releases":
        """Returns the line of releases that the request's jobs belong to. Refuses jobs that cannot be in it."""
        with self._database.read() as connection:
            named = [jobs.get(connection, each) for each in asked.jobs]
        project = named[0].project if named and not self._names_project else self._project
        for job in named:
            if job.kind != KIND:
                raise InputError(f"job {job.id} is no GEMM job, and only those go into releases. Export it instead")
            if job.project != project:
                raise InputError(
                    f"job {job.id} is in the project {job.project}, and this release in {project}. "
                    f"Leave it out, or move it with 'kernelfarm edit {job.id} --project {project}'"
                )
        return self.of(project)

    def _drafted(self, asked: ReleaseRequest) -> tuple[list[Table], Comparison]:
        with self._database.read() as connection:
            last = releases.last_number(connection, self._project)
        released = () if last is None else self._tables(last)
        with self._database.read() as connection:
            if asked.jobs:
                shipment = shipping.of_jobs(connection, asked.jobs, unraced=False)
            else:
                shipment = shipping.latest(connection, KIND, self._project, released, asked)
            if shipment.question:
                raise Conflict(shipment.question)
            chosen = list(map(WinnerReader(connection).winner, shipment.results))
            jobs.check_present(connection, asked.jobs)
            revoked = revocations.hashes(connection)
        if not chosen:
            cause = f"there is nothing to release: no size has a trusted winner in the project {self._project}"
            raise Conflict(". ".join([cause, *shipment.notes]))
        tables = with_general_kernels(tuned_tables(chosen), revoked)
        if asked.max_loss is not None:
            from kernelfarm_kinds.releases.shrinking import shrunk

            tables = [shrunk(each, asked.max_loss) for each in tables]
        unchanged, changes = differences(released, tables)
        return tables, Comparison(
            project=self._project, old=last, new=None, unchanged=unchanged, changes=changes, notes=shipment.notes
        )


def _view(connection: sa.Connection, row: Row) -> ReleaseView:
    return ReleaseView(number=row.id, revoked=revocations.in_release(connection, row.project, row.id), **row._asdict())
