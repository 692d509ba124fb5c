"""Answers the Client's queries straight from a database, for `tune` and for `--local`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from kernelfarm_server import exports, queries
from kernelfarm_server.store.database import Database
from kernelfarm_shared.distrust import Distrust
from kernelfarm_shared.spaces import Export
from kernelfarm_shared.views import (
    Filter,
    JobFilter,
    JobProgress,
    JobSummary,
    JobView,
    MeasurementFilter,
    MeasurementView,
    Page,
    WinnerFilter,
    WinnerView,
)

Item = TypeVar("Item")
Wanted = TypeVar("Wanted", bound=Filter)

_TABLES: dict[type[Filter], tuple[Callable[..., Page[Any]], type[BaseModel]]] = {
    JobFilter: (queries.job_page, JobSummary),
    MeasurementFilter: (queries.measurement_page, MeasurementView),
    WinnerFilter: (queries.winner_page, WinnerView),
}


class LocalRecords:
    def __init__(self, database: Database) -> None:
        self._database = database

    def job(self, job: int) -> JobView:
        return queries.job(self._database, job)

    def progress(self, job: int) -> JobProgress:
        return queries.job_progress(self._database, job)

    def export(self, jobs: Sequence[int], export_format: str) -> Export:
        return exports.export(self._database, jobs, export_format)

    def distrust(self, kind: str, environment: str | None = None) -> Distrust:
        return queries.untrusted_kernels(self._database, kind, environment)

    def jobs(self, wanted: JobFilter) -> Iterator[JobSummary]:
        return self._items(queries.job_page, wanted)

    def measurements(self, wanted: MeasurementFilter) -> Iterator[MeasurementView]:
        return self._items(queries.measurement_page, wanted)

    def winners(self, wanted: WinnerFilter) -> Iterator[WinnerView]:
        return self._items(queries.winner_page, wanted)

    def table(self, wanted: JobFilter | WinnerFilter, table_format: Literal["csv", "jsonl"] = "csv") -> Iterator[str]:
        # This brings in FastAPI, which `tune` does without.
        from kernelfarm_server.api.tables import table_text

        fetch, model = _TABLES[type(wanted)]
        return table_text(partial(fetch, self._database), wanted, model, table_format)

    def _items(self, fetch: Callable[[Database, Wanted], Page[Item]], wanted: Wanted) -> Iterator[Item]:
        while True:
            page = fetch(self._database, wanted)
            yield from page.items
            if page.next is None:
                return
            wanted = wanted.model_copy(update={"before": page.next})
