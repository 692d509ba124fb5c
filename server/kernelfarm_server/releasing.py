"""Makes releases out of winners, compares them, and revokes kernels."""

import hashlib
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError

from kernelfarm_kinds.gemm.problem_type import KIND
from kernelfarm_kinds.releases.archive import Release, pack, unpack
from kernelfarm_kinds.releases.tables import Table, tuned_tables, with_general_kernels
from kernelfarm_kinds.releases.views import (
    Comparison,
    ReleaseRequest,
    ReleaseView,
    Revocation,
    RevocationRequest,
    differences,
)
from kernelfarm_server.errors import Conflict, NotFound
from kernelfarm_server.exports import WinnerReader
from kernelfarm_server.store import jobs, releases, winners
from kernelfarm_server.store.database import Database, Row, now
from kernelfarm_server.store.paging import page_of
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.views import Filter, Page


class Releases:
    def __init__(self, database: Database, owner: str = "local") -> None:
        self._database = database
        self._owner = owner

    def preview(self, asked: ReleaseRequest) -> Comparison:
        """Says how the release would differ from the last, and makes nothing."""
        return self._drafted(asked)[1]

    def create(self, asked: ReleaseRequest) -> ReleaseView:
        tables, comparison = self._drafted(asked)
        if (setbacks := comparison.setbacks) and not asked.allow_slower:
            first = f"{setbacks[0].problem_type} {list(setbacks[0].size)}"
            raise Conflict(
                f"it would be slower than release {comparison.old} on {len(setbacks)} of its sizes, lack them, or have "
                f"times under other conditions, such as {first}. Nothing was made. "
                "Name more jobs, or give --allow-slower"
            )
        number = (comparison.old or 0) + 1
        archive = pack(Release(number=number, note=asked.note, tables=tuple(tables)))
        rows = [row for table in tables for row in table.rows]
        try:
            with self._database.write() as connection:
                releases.add(
                    connection,
                    number,
                    {key for table in tables for key in table.kernels},
                    owner=self._owner,
                    note=asked.note,
                    jobs=sorted({row.job for row in rows}),
                    sizes=len(rows),
                    kernels=len({row.kernel for row in rows}),
                    sha256=hashlib.sha256(archive).hexdigest(),
                    archive=archive,
                )
        except IntegrityError:
            raise Conflict(f"someone else has just made release {number}. Try again, to compare with that") from None
        return self.get(number)

    def get(self, number: int) -> ReleaseView:
        with self._database.read() as connection:
            return _view(connection, releases.get(connection, number))

    def page(self, wanted: Filter) -> Page[ReleaseView]:
        with self._database.read() as connection:
            return page_of(releases.page(connection, wanted), wanted, lambda row: _view(connection, row))

    def archive(self, number: int) -> bytes:
        with self._database.read() as connection:
            return releases.archive(connection, number)

    def compare(self, old: int, new: int) -> Comparison:
        unchanged, changes = differences(self._tables(old), self._tables(new))
        return Comparison(old=old, new=new, unchanged=unchanged, changes=changes)

    def revoke(self, asked: RevocationRequest) -> Revocation:
        with self._database.write() as connection:
            found = releases.kernels_starting(connection, asked.kernel)
            if not found:
                raise NotFound(f"no winner and no release has a kernel {asked.kernel}")
            if len(found) > 1:
                raise InputError(f"{len(found)} kernels begin with {asked.kernel}. Give the whole hash")
            values = {"reason": asked.reason, "owner": self._owner, "created_at": now(connection)}
            row = releases.revoke(connection, kernel_hash=found[0], **values)
            holding = releases.holding(connection, found[0])
        return Revocation(kernel=found[0], reason=row.reason, owner=row.owner, releases=holding)

    def _tables(self, number: int) -> Sequence[Table]:
        return unpack(f"release {number}", self.archive(number)).tables

    def _drafted(self, asked: ReleaseRequest) -> tuple[list[Table], Comparison]:
        with self._database.read() as connection:
            for job in (jobs.get(connection, each) for each in asked.jobs):
                if job.kind != KIND:
                    raise InputError(f"job {job.id} tuned {job.kind}, and only GEMM goes into releases. Export it")
            last, revoked = releases.last_number(connection), releases.revoked(connection)
            rows = winners.to_export(connection, asked.jobs) if asked.jobs else winners.newest(connection, KIND)
            trusted = [row for row in rows if row.raced and not row.distrusted]
            reader = WinnerReader(connection)
            replaced = [reader.runner_up(row, revoked) for row in trusted if row.best_kernel_hash in revoked]
            chosen = [reader.winner(row) for row in trusted if row.best_kernel_hash not in revoked]
        chosen += filter(None, replaced)
        if not chosen:
            raise Conflict("there is nothing to release: no size has a winner that is trusted and not revoked")
        counts = {
            "left out, as their races are not over": sum(not row.raced for row in rows),
            "left out, as their device was quarantined after the race": sum(bool(row.distrusted) for row in rows),
            "left out, as every kernel of their race is revoked": replaced.count(None),
            "given to the next in their race, as the winner is revoked": len(replaced) - replaced.count(None),
        }
        notes = [f"Sizes {what}: {count}" for what, count in counts.items() if count]
        tables = with_general_kernels(tuned_tables(chosen), revoked)
        if asked.max_loss is not None:
            from kernelfarm_kinds.releases.shrinking import shrunk

            tables = [shrunk(each, asked.max_loss) for each in tables]
        unchanged, changes = differences(() if last is None else self._tables(last), tables)
        return tables, Comparison(old=last, new=None, unchanged=unchanged, changes=changes, notes=notes)


def _view(connection: sa.Connection, row: Row) -> ReleaseView:
    return ReleaseView(number=row.id, revoked=releases.revoked_in(connection, row.id), **row._asdict())
