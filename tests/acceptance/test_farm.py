"""Jobs through real Postgres, Redis, Celery and OpenCL."""

import io
import zipfile

import httpx
import yaml
from celery import Celery

from kernelfarm import Client
from tests import servers
from tests.acceptance.commands import counted, kernelfarm


def test_a_posted_config_comes_back_as_library_logic(postgres_url, redis_url, config_file):
    with (
        servers.Api(database_url=postgres_url, broker_url=redis_url) as api,
        servers.Worker(api, api.token("host", "worker"), broker_url=redis_url) as worker,
        Client(api.url, token := api.token("user", "submitter")) as client,
        httpx.Client(base_url=f"{api.url}/api/v1", headers={"Authorization": f"Bearer {token}"}) as http,
        Celery(broker=redis_url, set_as_current=False) as celery,
    ):
        servers.wait_until(lambda: celery.control.ping(limit=1), "Celery")
        posted = http.post("/jobs", content=config_file([4, 8]).read_bytes())
        assert posted.status_code == 201
        job = client.wait(posted.json()["id"])
        assert (job.state, job.outcomes["ok"], len(job.winners)) == ("done", 4, 2)
        [statistics] = celery.control.inspect(limit=1, timeout=20).stats().values()
        assert statistics["total"]["kernelfarm.wake"] > 0

        archive = zipfile.ZipFile(io.BytesIO(http.get(f"/jobs/{job.id}/exports/logic").content))
        [logic] = (yaml.safe_load(archive.read(name)) for name in archive.namelist() if name.endswith(".yaml"))
        assert sorted(size[:4] for size, _ in logic[7]) == [[64, 64, 1, 64], [96, 32, 1, 16]]

        worker.stop()
        assert (worker.process.returncode, next(client.devices()).state) == (0, "offline")


def test_the_commands_drive_a_farm_that_has_no_broker(config_file, tmp_path):
    with servers.Api() as api:
        user = {"url": api.url, "token": api.token("user", "submitter")}
        configs = config_file([4], "a.yaml"), config_file([4], "b.yaml", data_type="d")
        waiting, _ = kernelfarm("submit", configs[0], "--on", "abacus", **user)
        assert "'abacus'" in waiting["waiting_for"]
        states = [kernelfarm(action, waiting["id"], **user)[0]["state"] for action in ("pause", "resume", "cancel")]
        assert states == ["paused", "queued", "cancelled"]
        assert "403" in kernelfarm("worker", status=1, data=tmp_path, **user)[1]

        with servers.Worker(api, api.token("host", "worker")):
            jobs, _ = kernelfarm("submit", *configs, "--budget", "4m", "--sizes", "67x35x18:2", "--wait", **user)
            assert [(counted(job), job["options"]["budget_seconds"]) for job in jobs] == [({"ok": 1}, 120)] * 2
            retimed, _ = kernelfarm("retime", jobs[0]["id"], "--wait", **user)
            assert retimed["winners"][0]["size"] == [67, 35, 2, 18]

        kernelfarm("export", *(job["id"] for job in jobs), "--out", tmp_path / "out", **user)
        assert len(list(tmp_path.glob("out/*/*.yaml"))) == 2
        assert "no job 99" in kernelfarm("status", 99, status=2, **user)[1]
