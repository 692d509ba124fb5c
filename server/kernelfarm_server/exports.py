"""Hands the winners of some jobs to their kind's exporter, and packs the result."""

import io
import zipfile
from collections.abc import Sequence
from functools import cache

from kernelfarm_server.errors import Conflict, NotFound
from kernelfarm_server.store import devices, jobs, measurements, winners
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.kinds import kind_named
from kernelfarm_shared.spaces import Export, Problem, Winner
from kernelfarm_shared.views import EXPORT_NOTES_FILE


def export(database: Database, job_ids: Sequence[int], export_format: str) -> Export:
    """A size with no winner yet gets its fastest kernel so far. Where jobs overlap, the exporter chooses."""
    with database.read() as connection:
        kinds = {jobs.get(connection, job_id).kind for job_id in job_ids}
        if len(kinds) > 1:
            raise InputError(f"jobs of different kinds ({', '.join(sorted(kinds))}) cannot share an export")
        kind = kind_named(kinds.pop())
        if export_format not in kind.export_formats:
            raise NotFound(f"this job has no format {export_format!r}. Choose from {', '.join(kind.export_formats)}")
        rows = winners.to_export(connection, job_ids)
        won = {_place(row) for row in rows if row.gflops is not None}
        chosen = [row for row in rows if row.gflops is not None or _place(row) not in won]
        if not chosen:
            raise Conflict("there is nothing to export: no kernel has passed validation yet")
        submission = cache(lambda job_id: jobs.submission(connection, job_id))
        environment = cache(lambda environment_id: devices.environment(connection, environment_id))
        kernels: dict[str, Kernel] = {}

        def winner(row: Row) -> Winner:
            problem = Problem(kind=row.kind, name=row.name, definition=row.definition)
            if row.best_kernel_hash not in kernels:
                kernel = winners.stored_kernel(connection, row.best_kernel_hash) or kind.kernel(
                    problem, row.solution, environment(row.environment_id).architecture
                )
                if kernel.hash != row.best_kernel_hash:
                    raise Conflict(f"job {row.job_id} timed a kernel that this server does not generate. Run it again")
                kernels[row.best_kernel_hash] = kernel
            return Winner(
                job=row.job_id,
                submission=submission(row.job_id),
                problem=problem,
                size=row.size,
                environment=environment(row.environment_id),
                solution=row.solution,
                kernel=kernels[row.best_kernel_hash],
                gflops=row.operations / row.best_time_ns,
                raced=row.gflops is not None,
                timings=measurements.timings(connection, row.id) if kind.exports_timings else (),
            )

        exported = kind.export(export_format, [winner(row) for row in chosen])
    doubts = {
        "hold the best kernel so far, which has not been through the final race and its full validation": sum(
            row.gflops is None for row in chosen
        ),
        "were raced on a device that was quarantined afterwards; 'kernelfarm retime' races them again": sum(
            bool(row.distrusted) for row in chosen
        ),
    }
    notes = [f"{count} of {len(chosen)} sizes {doubt}" for doubt, count in doubts.items() if count]
    return Export(exported.files, [*exported.notes, *notes])


def _place(row: Row) -> tuple[object, ...]:
    return row.environment_id, row.problem_id, row.size


def as_zip(exported: Export) -> bytes:
    """The same export always gives the same bytes."""
    notes = "".join(f"{' '.join(note.split())}\n" for note in exported.notes).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in sorted({**exported.files, EXPORT_NOTES_FILE: notes}.items()):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
