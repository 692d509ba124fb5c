"""A user's own kernel through real Postgres, Redis and Celery, on a worker that confines it."""

import platform
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from celery import Celery

from kernelfarm import Client
from kernelfarm.tuning import local_run
from kernelfarm_kinds.user_kernels.draft import KernelFile
from kernelfarm_server.access import create_token
from kernelfarm_server.store.database import Database
from kernelfarm_server.store.schema import measurements
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.kernel_records import record_name
from kernelfarm_shared.views import MeasurementFilter, Role
from tests import servers
from tests.acceptance.commands import kernelfarm
from tests.integration.worker.own_kernels import FILES, INCLUDES, KNOWS, READS, adding_job

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernel's system calls are x86-64's")


class WillingWorker(servers.Worker):
    def _command(self):
        return [*super()._command(), "--own-kernels"]


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "number").write_text("42\n")
    return tmp_path / "number"


def screens(records, job_id):
    found = records.measurements(MeasurementFilter(job=job_id))
    return {each.solution["way"]: each for each in found if each.purpose == "screen"}


def children():
    return [pid for task in Path("/proc/self/task").glob("*/children") for pid in task.read_text().split()]


def test_a_local_job_is_not_confined_and_leaves_nothing_behind(secret, tmp_path, capfd):
    def outcomes():
        job = adding_job(INCLUDES, READS, secret=secret)
        with local_run(job, JobOptions(), files=list(FILES.values()), data=tmp_path / "data", device_text="cpu") as run:
            return {way: each.outcome for way, each in screens(run.records, run.job_id).items()}

    threads, processes = set(threading.enumerate()), set(children())
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(outcomes).result() == {INCLUDES: "ok", READS: "ok"}
    assert capfd.readouterr() == ("", "")
    servers.wait_until(lambda: set(threading.enumerate()) <= threads and set(children()) <= processes, "the end", 20)


def test_a_submitted_kernel_can_neither_include_nor_read_a_file_beside_the_token(postgres_url, redis_url, secret):
    token_file = secret.with_name("token")
    with (
        servers.Api(database_url=postgres_url, broker_url=redis_url) as api,
        closing(Database(postgres_url)) as database,
    ):
        token_file.write_text(create_token(database, "host", Role.WORKER))
        user = {"url": api.url, "token": create_token(database, "user", Role.SUBMITTER, own_kernels=True)}
        worker = {"token_file": token_file, "broker_url": redis_url}
        with Client(**user) as client, Celery(broker=redis_url, set_as_current=False) as celery:
            with servers.Worker(api, None, **worker):
                job = client.submit_kernel(KernelFile(adding_job(KNOWS, INCLUDES, READS, secret=secret), FILES))
                waiting_for = servers.wait_until(lambda: client.job(job.id).waiting_for, "the scheduler")
                assert "--own-kernels" in waiting_for
                assert (next(client.devices()).state, client.job(job.id).state) == ("ready", "queued")
            client.pause(job.id)

            with WillingWorker(api, None, **worker) as willing:
                assert "--own-kernels" not in willing.log
                servers.wait_until(lambda: celery.control.ping(limit=1), "Celery")
                client.resume(job.id)
                job = client.wait(job.id)
                [statistics] = celery.control.inspect(limit=1, timeout=20).stats().values()
                assert statistics["total"]["kernelfarm.wake"] > 0
                assert next(client.devices()).state == "ready"
                assert {each.name for each in (willing.folder / "data-files").iterdir()} == FILES.keys()
            measured = screens(client, job.id)

        assert (job.state, [each.solution for each in job.winners]) == ("done", [{"way": KNOWS}])
        assert (measured[INCLUDES].outcome, measured[READS].outcome) == ("compile_error", "wrong_result")
        assert "Permission denied" in measured[INCLUDES].detail
        with database.read() as connection:
            row = connection.execute(measurements.select().filter_by(uuid=measured[READS].id)).one()
        again, _ = kernelfarm("rerun", record_name(row.target_id, row.solution_id), status=1, **user)
        assert (again["outcome"], again["detail"]) == ("wrong_result", measured[READS].detail)
