"""Fills a database for fleet.py with a month of finished jobs, and lists the queries to time on it."""

import itertools
import random
import time
from collections.abc import Iterator
from datetime import UTC, datetime

import sqlalchemy as sa
from fleet_workers import ENVIRONMENT

from kernelfarm_server.store import devices, jobs, runs, schema
from kernelfarm_server.store.database import Database
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.jobs import JobState

_MODELS = [ENVIRONMENT.model_copy(update={"device_model": f"Retired card {number}"}) for number in range(4)]
_DEVICES_OF_MODEL = 50
_PROBLEM_TYPES = 7
_SIZES, _SIZES_IN_JOB, _KERNELS_IN_JOB = 1000, 200, 100
_MONTH = 30 * 86400

_TARGETS = f"""
INSERT INTO targets (run_id, problem_id, size, operations, settings, experiment, state, entrants, outsiders,
                     best_solution_id, best_kernel_hash, best_time_ns, best_score_ns)
SELECT r.id, md5((r.id % {_PROBLEM_TYPES})::text), concat(16 * (1 + (r.id * 37 + n) % {_SIZES}), ',512,1,512'), 1e9,
       '{{}}', md5(concat(r.id, ' ', n)), 'won', '[]', '[]', md5('1'), md5('1'), 100000, 100000
FROM runs r, generate_series(1, {_SIZES_IN_JOB}) n ORDER BY r.id, n
"""
_DEVICE = f"1 + (r.job_id - 1) % {len(_MODELS)} * {_DEVICES_OF_MODEL} + t.id % {_DEVICES_OF_MODEL}"
_MEASUREMENTS = f"""
INSERT INTO measurements (uuid, target_id, job_id, environment_id, problem_id, size, solution_id, purpose, device_id,
    batch_id, report, task, position, kernel_hash, outcome, detail, time_ns, score_ns, samples_ns, build_log,
    created_at)
SELECT gen_random_uuid(), t.id, r.job_id, r.environment_id, t.problem_id, t.size, s.id, 'screen', {_DEVICE},
    -t.id, 1, 0, s.n, s.id,
    CASE WHEN s.n % 20 = 0 THEN 'skipped' WHEN s.n = 7 AND t.id % 50 = 0 THEN 'crash' ELSE 'ok' END,
    '', 100000 + s.n, 100000 + s.n, '[100001, 100002, 100003, 100004, 100005]', '', :start + t.id * :step + s.n / 100.0
FROM (SELECT * FROM targets ORDER BY id) t JOIN runs r ON r.id = t.run_id,
    LATERAL (SELECT row_number() OVER () AS n, id FROM solutions) s
"""
_WINNERS = f"""
INSERT INTO winners (target_id, job_id, environment_id, problem_id, size, solution_id, kernel_hash, device_id,
    time_ns, low_ns, high_ns, ties, fastest_ns, incumbent, reused, created_at)
SELECT t.id, r.job_id, r.environment_id, t.problem_id, t.size, md5('1'), md5('1'), {_DEVICE},
    100000, 99000, 101000, 0, 100000, false, false, :start + t.id * :step
FROM targets t JOIN runs r ON r.id = t.run_id ORDER BY t.id
"""


def job_count(measurements: int) -> int:
    return max(1, measurements // (_SIZES_IN_JOB * _KERNELS_IN_JOB))


def fill(database: Database, measurements: int) -> None:
    with database.write() as connection:
        _add_fleet_and_jobs(connection, job_count(measurements))
        run = connection.exec_driver_sql
        run(
            "INSERT INTO problems SELECT md5(n::text), 'gemm', concat('type-', n), '{}' "
            f"FROM generate_series(0, {_PROBLEM_TYPES - 1}) n"
        )
        run(
            "INSERT INTO solutions SELECT md5(n::text), (SELECT jsonb_object_agg(concat('Parameter', p), n) "
            "|| jsonb_build_object('Path', 'vector', 'MacroTile', ARRAY[64, 64], 'DepthU', n) "
            f"FROM generate_series(1, 17) p) FROM generate_series(1, {_KERNELS_IN_JOB}) n"
        )
        run("INSERT INTO kernels VALUES (md5('1'), '{}')")
        connection.execute(sa.text(_TARGETS))
        # Building the indexes afterwards takes a fraction of the time.
        table = schema.measurements
        constraints = [each for each in table.constraints if not isinstance(each, sa.PrimaryKeyConstraint)]
        for constraint in constraints:
            connection.execute(sa.schema.DropConstraint(constraint))
        for index in table.indexes:
            index.drop(connection)
        times = {"start": time.time() - _MONTH, "step": _MONTH / (job_count(measurements) * _SIZES_IN_JOB + 1)}
        connection.execute(sa.text(_MEASUREMENTS), times)
        connection.execute(sa.text(_WINNERS), times)
        run("SET LOCAL maintenance_work_mem = '256MB'")
        for constraint in constraints:
            connection.execute(sa.schema.AddConstraint(constraint))
        for index in table.indexes:
            index.create(connection)
    # Over a month, Postgres does both by itself.
    with database.read() as connection:
        connection.exec_driver_sql("VACUUM ANALYZE")
        connection.exec_driver_sql("CHECKPOINT")


def _add_fleet_and_jobs(connection: sa.Connection, count: int) -> None:
    for environment in _MODELS:
        devices.add_environment(connection, environment)
        device = {"owner": "past", "host": environment.name, "environment_id": environment.id, "memory_bytes": 0}
        device |= {"state": "offline", "reason": "", "seen_at": 0}
        connection.execute(schema.devices.insert(), [device | {"slot": str(n)} for n in range(_DEVICES_OF_MODEL)])
    connection.exec_driver_sql("INSERT INTO device_environments SELECT id, environment_id FROM devices")
    for number in range(count):
        described = {"owner": f"user-{number % 5}", "name": "past.yaml", "kind": "gemm", "request_digest": ""}
        job_id = jobs.add(connection, **described, submission={}, options={}, priority=0)
        runs.add(connection, job_id, _MODELS[number % len(_MODELS)].id)
        runs.stop_all(connection, job_id, "done")
        jobs.finish(connection, job_id, JobState.DONE, None)


def queries(measurements: int, choose: random.Random) -> Iterator[tuple[str, Json]]:
    """Every list with no filter, with each filter and with each pair of them. Many pairs match nothing."""
    moment = datetime.fromtimestamp(time.time() - choose.uniform(0, _MONTH), UTC).isoformat()
    job = choose.randint(1, job_count(measurements))
    winners = {
        "job": job,
        "problem_type": f"type-{choose.randrange(_PROBLEM_TYPES)}",
        "size": f"{16 * choose.randint(1, _SIZES)},512,1,512",
        "environment": choose.choice(_MODELS).name,
        "device": choose.randint(1, len(_MODELS) * _DEVICES_OF_MODEL),
        "since": moment,
        "until": moment,
    }
    outcome, before = choose.choice(["ok", "skipped", "crash", "timeout"]), choose.randint(1, measurements)
    lists: dict[str, Json] = {
        "measurements": winners | {"outcome": outcome, "before": before},
        "winners": winners | {"before": before // _KERNELS_IN_JOB},
        "jobs": {"state": "done", "owner": "user-1", "outcome": outcome}
        | {name: winners[name] for name in ("problem_type", "size", "device")},
        "devices": {"state": "ready", "model": "card"},
        f"jobs/{job}": {},
    }
    for path, filters in lists.items():
        for count in range(3):
            for chosen in itertools.combinations(filters.items(), count):
                yield path, dict(chosen)
