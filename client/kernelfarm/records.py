"""Where a command reads jobs and results: from a farm, or from what `tune` keeps on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from kernelfarm import display
from kernelfarm.export_folder import Written, add_export, formats_in
from kernelfarm_kinds.clblast.export import SECTIONS_FORMAT
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.spaces import Export
from kernelfarm_shared.views import JobSummary, JobView, MeasurementFilter, MeasurementView

if TYPE_CHECKING:
    from kernelfarm.client import Client
    from kernelfarm.local_records import LocalRecords

Records: TypeAlias = "Client | LocalRecords"


@contextmanager
def opened_records(local: bool, data: Path | None) -> Iterator[Records]:
    if local or data:
        from kernelfarm.database import opened_results
        from kernelfarm.local_records import LocalRecords

        with opened_results(data) as database:
            yield LocalRecords(database)
    else:
        from kernelfarm.client import Client

        with Client() as client:
            yield client


def failure_examples(records: Records, job: JobSummary) -> list[MeasurementView]:
    """Returns the latest measurement of each outcome but `ok`."""
    failures = (outcome for outcome, count in job.outcomes.items() if count and outcome is not Outcome.OK)
    filters = (MeasurementFilter(job=job.id, outcome=outcome, limit=1) for outcome in failures)
    return [example for wanted in filters for example in islice(records.measurements(wanted), 1)]


def save_results(records: Records, jobs: Sequence[JobView], out: Path, *, as_json: bool) -> None:
    """Writes the jobs' exports, in every format but those that must be asked for."""
    formats = [each for each in jobs[0].export_formats if each not in (SECTIONS_FORMAT, "c")]
    display.show_export(*export_into(out, records, jobs[0], [job.id for job in jobs], formats), out, to_stderr=as_json)


def export_into(
    folder: Path, records: Records, first: JobView, job_ids: Sequence[int], formats: Sequence[str]
) -> Written:
    """Exports jobs in these formats, and in any other that the folder holds, so that all name the same winners."""
    held = formats_in(folder).difference(formats)
    exports = [records.export(job_ids, each) for each in (*formats, *filter(held.__contains__, first.export_formats))]
    files = {name: content for exported in exports for name, content in exported.files.items()}
    notes = dict.fromkeys(note for exported in exports for note in exported.notes)
    return add_export(Export(files, list(notes)), folder, records.distrust)
