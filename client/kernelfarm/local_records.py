"""Answers the Client's queries straight from a database, for `tune` and for `--local`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel

from kernelfarm_server import exports, projects, queries
from kernelfarm_server.access import LOCAL_USER
from kernelfarm_server.housekeeping import Housekeeping
from kernelfarm_server.store.database import Database
from kernelfarm_shared.distrust import Distrust
from kernelfarm_shared.spaces import Export
from kernelfarm_shared.views import (
    Filter,
    JobChange,
    JobFilter,
    JobProgress,
    JobSummary,
    JobView,
    MeasurementFilter,
    MeasurementView,
    Page,
    ProjectView,
    ResultFilter,
    WinnerFilter,
    WinnerView,
)

_TABLES: dict[type[Filter], tuple[Callable[..., Page[Any]], type[BaseModel]]] = {
    JobFilter: (queries.job_page, JobSummary),
    MeasurementFilter: (queries.measurement_page, MeasurementView),
    WinnerFilter: (queries.winner_page, WinnerView),
}


class LocalRecords:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.housekeeping = Housekeeping(database)

    def job(self, job: int) -> JobView:
        return queries.job(self._database, job)

    def change_job(self, job: int, asked: JobChange) -> JobView:
        projects.change_job(self._database, LOCAL_USER, job, asked)
        return self.job(job)

    def projects(self) -> list[ProjectView]:
        return projects.every(self._database)

    def progress(self, job: int, *, deadline: float | None = None) -> JobProgress:
        """Takes a `deadline` as the Client does. There is no outage here to wait out."""
        return queries.job_progress(self._database, job)

    def export(self, jobs: Sequence[int], export_format: str) -> Export:
        return exports.export(self._database, jobs, export_format)

    def distrust(self, kind: str, environment: str | None = None) -> Distrust:
        return queries.untrusted_kernels(self._database, kind, environment)

    def jobs(self, wanted: JobFilter) -> Iterator[JobSummary]:
        return queries.every_job(self._database, wanted)

    def measurements(self, wanted: MeasurementFilter) -> Iterator[MeasurementView]:
        return queries.every_item(queries.measurement_page, self._database, wanted)

    def winners(self, wanted: WinnerFilter) -> Iterator[WinnerView]:
        return queries.every_winner(self._database, wanted)

    def table(self, wanted: JobFilter | ResultFilter, table_format: Literal["csv", "jsonl"] = "csv") -> Iterator[str]:
        # This brings in FastAPI, which `tune` does without.
        from kernelfarm_server.api.tables import table_text

        fetch, model = _TABLES[type(wanted)]
        return table_text(partial(fetch, self._database), wanted, model, table_format)
