"""Hands the winners of some jobs to their kind's exporter, and packs the result."""

from collections.abc import Collection, Sequence
from functools import cache, partial

import sqlalchemy as sa

from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.releases.archive import zipped
from kernelfarm_server.errors import Conflict, NotFound
from kernelfarm_server.store import devices, jobs, measurements, releases, winners
from kernelfarm_server.store.conditions import conditions_of
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.spaces import Export, Problem, Winner
from kernelfarm_shared.views import EXPORT_NOTES_FILE


def export(database: Database, job_ids: Sequence[int], export_format: str) -> Export:
    """Exports the jobs' winners. A size with no winner yet gets its fastest kernel so far.

    Where jobs overlap, the kind's exporter chooses.
    """
    with database.read() as connection:
        kinds = {jobs.get(connection, job_id).kind for job_id in job_ids}
        if len(kinds) > 1:
            raise InputError(f"jobs of different kinds ({', '.join(sorted(kinds))}) cannot share an export")
        kind = kind_named(kinds.pop())
        if export_format not in kind.export_formats:
            choices = f"Choose from {', '.join(kind.export_formats)}" if kind.export_formats else "It has no export"
            raise NotFound(f"this job has no format {export_format!r}. {choices}")
        rows = winners.to_export(connection, job_ids)
        won = {_place(row) for row in rows if row.raced}
        chosen = [row for row in rows if row.raced or _place(row) not in won]
        if not chosen:
            raise Conflict("there is nothing to export: no kernel has passed validation yet")
        revoked = releases.revoked(connection)
        exported = kind.export(export_format, list(map(WinnerReader(connection).winner, chosen)))
    doubts = {
        "hold the best kernel so far, which has not been through the final race and its full validation": sum(
            not row.raced for row in chosen
        ),
        "were raced on a device that was quarantined afterwards; 'kernelfarm retime' races them again": sum(
            bool(row.distrusted) for row in chosen
        ),
        "hold a kernel that has been revoked; a release leaves it out": sum(
            row.best_kernel_hash in revoked for row in chosen
        ),
    }
    notes = [f"{count} of {len(chosen)} sizes {doubt}" for doubt, count in doubts.items() if count]
    return Export(exported.files, [*exported.notes, *notes])


class WinnerReader:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._submission = cache(partial(jobs.submission, connection))
        self._environment = cache(partial(devices.environment, connection))
        self._kernels: dict[str, Kernel] = {}

    def winner(self, row: Row) -> Winner:
        return self._described(row, row.solution, row.best_kernel_hash, row.best_time_ns, row.high_ns)

    def runner_up(self, row: Row, revoked: Collection[str]) -> Winner | None:
        """Returns the race's fastest kernel that is not revoked. All that finish a race are fully validated."""
        for each in winners.finishers(self._connection, row.id):
            if each.kernel_hash not in revoked:
                high_ns = each.standing["high_ns"] if each.standing else each.time_ns
                return self._described(row, each.solution, each.kernel_hash, each.time_ns, high_ns)
        return None

    def _described(self, row: Row, solution: Json, kernel_hash: str, time_ns: int, high_ns: int | None) -> Winner:
        kind, environment = kind_named(row.kind), self._environment(row.environment_id)
        problem = Problem(kind=row.kind, name=row.name, definition=row.definition)
        if kernel_hash not in self._kernels:
            stored = winners.stored_kernel(self._connection, kernel_hash)
            kernel = stored or kind.kernel(problem, solution, environment.architecture)
            if kernel.hash != kernel_hash:
                raise Conflict(f"job {row.job_id} timed a kernel that this server does not generate. Run it again")
            self._kernels[kernel_hash] = kernel
        return Winner(
            job=row.job_id,
            submission=self._submission(row.job_id),
            problem=problem,
            size=row.size,
            environment=environment,
            solution=solution,
            kernel=self._kernels[kernel_hash],
            time_ns=time_ns,
            raced=row.raced,
            conditions=conditions_of(row),
            timings=measurements.timings(self._connection, row.id) if kind.exports_timings else (),
            high_ns=high_ns,
            baseline=row.baseline,
            baseline_ns=row.baseline_ns,
            first_choice_ns=row.first_choice_ns,
            others_ns=self._others_ns(row.id, kernel_hash, time_ns),
        )

    def _others_ns(self, target_id: int, kernel_hash: str, time_ns: int) -> dict[str, int]:
        """Returns the times on this size of kernels that won anywhere.

        A screen runs at another clock than a race, so its time is scaled by the winner's race over the winner's screen.
        """
        rows = winners.times_of_winning_kernels(self._connection, target_id)
        failed = {each.kernel_hash for each in rows if each.outcome != Outcome.OK}
        passed = [each for each in rows if each.kernel_hash not in failed]
        own = (each.score_ns for each in passed if (each.kernel_hash, each.purpose) == (kernel_hash, "screen"))
        scale = time_ns / (next(own, None) or time_ns)
        times = {x.kernel_hash: x.time_ns if x.purpose == "race" else (x.score_ns or x.time_ns) * scale for x in passed}
        return {key: max(round(time), time_ns) for key, time in times.items()}


def _place(row: Row) -> tuple[object, ...]:
    return row.environment_id, row.problem_id, row.size


def as_zip(exported: Export) -> bytes:
    """Packs an export with its notes. The same export always gives the same bytes."""
    notes = "".join(f"{' '.join(note.split())}\n" for note in exported.notes).encode()
    return zipped({**exported.files, EXPORT_NOTES_FILE: notes})
