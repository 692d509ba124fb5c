"""The Explore page's selection as CSV."""

from collections.abc import Iterator
from itertools import chain

from kernelfarm_kinds.registry import size_text, speed_unit
from kernelfarm_server.api.tables import csv_text
from kernelfarm_server.dashboard.explore import Selection, choose, meets
from kernelfarm_server.errors import NotFound
from kernelfarm_server.store import jobs, speeds
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared import phrases
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import gflops

_COLUMNS = (
    *("job", "environment", "problem_type", "size", "device", "purpose", "outcome", "time_ns", "gflops", "detail"),
    # A screen as the page's charts have it: scaled by the yardstick that was timed beside it.
    *("scaled_time_ns", "scaled_gflops"),
    "speed_unit",
)


def table(database: Database, wanted: Selection) -> Iterator[str]:
    """Streams every measurement that the filters let through, with a column for each parameter."""
    if wanted.job is None:
        raise InputError("name a job, as in job=12")
    conditions = wanted.conditions
    with database.read() as connection:
        jobs.get(connection, wanted.job)
        if not (targets := speeds.targets_of_job(connection, wanted.job)):
            raise NotFound(f"job {wanted.job} has timed no kernel yet")
        _, chosen = choose(targets, wanted)
        first = chosen[0]
        found = {
            "environment": first.environment,
            "problem_type": first.problem_type,
            "size": size_text(first.kind, first.size),
        }
        for name, value in found.items():
            if getattr(wanted, name) not in ("", value):
                raise NotFound(f"job {wanted.job} has no such {name.replace('_', ' ')}")
        names = sorted(speeds.parameter_names(connection, [each.id for each in chosen]))

    def rows_of(target: Row) -> str:
        with database.read() as connection:
            rows = speeds.table_rows(connection, target.id)
        place = wanted.job, target.environment, target.problem_type, size_text(target.kind, target.size)
        return csv_text(
            (
                *(*place, row.device_id, row.purpose, row.outcome, row.time_ns),
                *(gflops(target.operations, row.time_ns), row.detail),
                *(row.score_ns, gflops(target.operations, row.score_ns)),
                speed_unit(target.kind, target.problem_type, target.operations),
                *(
                    phrases.spelled(value) if isinstance(value, list) else value
                    for value in map(row.definition.get, names)
                ),
            )
            for row in rows
            if meets(row.definition, conditions)
        )

    return chain([csv_text([(*_COLUMNS, *names)])], map(rows_of, chosen))
