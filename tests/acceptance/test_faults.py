"""Everything that can fail does, in the middle of one job."""

import signal
from functools import partial

import httpx
import psycopg

from kernelfarm import Client
from tests import servers

DEPTHS = list(range(2, 22, 2))
SIZES = [(side, 35, 1, 18) for side in range(60, 72)]

# Each look opens a connection, for which Postgres starts a process.
wait_until = partial(servers.wait_until, pause=0.2)


def test_every_kernel_and_size_counts_once_and_no_stale_report_is_accepted(config_file, slow_compiler):
    with servers.Postgres() as postgres, servers.Redis() as redis:
        url = postgres.new_database()

        def rows(query, *values):
            with psycopg.connect(url) as connection:
                return connection.execute(query, values).fetchall()

        def batch_under_way(owner):
            query = "SELECT id FROM batches WHERE state = 'leased' AND owner = %s"
            return wait_until(lambda: rows(query, owner), f"{owner} to hold a batch")[0][0]

        def stored(batch):
            return rows("SELECT count(*) FROM measurements WHERE batch_id = %s", batch)[0][0]

        def wait_until_lost(batch):
            wait_until(lambda: rows("SELECT 1 FROM batches WHERE id = %s AND ending = 'lost'", batch), "the lease")

        with (
            servers.Api(database_url=url, broker_url=redis.url, lease_seconds=4) as api,
            servers.Worker(api, api.token("killed", "worker"), broker_url=redis.url) as killed,
            Client(api.url, token := api.token("user", "submitter")) as client,
        ):
            job_id = client.submit(config_file(DEPTHS, sizes=SIZES)).id
            first = batch_under_way("killed")
            wait_until(lambda: stored(first), "a first report")
            killed.kill()
            wait_until_lost(first)

            with servers.Worker(api, api.token("frozen", "worker"), broker_url=redis.url) as frozen:
                second = batch_under_way("frozen")
                frozen.process.send_signal(signal.SIGSTOP)
                try:
                    wait_until_lost(second)
                    before_thaw = stored(second)
                finally:
                    frozen.process.send_signal(signal.SIGCONT)
                with httpx.Client(base_url=api.url, headers={"Authorization": f"Bearer {token}"}) as http:
                    wait_until(lambda: "stale_reports_total 1.0" in http.get("/metrics").text, "the stale report")
                    assert "kernelfarm_leases_lost_total 2.0" in http.get("/metrics").text

                batch_under_way("frozen")
                for server in (redis, postgres, api):
                    server.kill()
                postgres.start()
                assert rows("SELECT state FROM jobs") == [("running",)]
                for server in (redis, api, killed):
                    server.start()
                job = client.wait(job_id)
                assert frozen.process.poll() is None

        pairs = len(DEPTHS) * len(SIZES)
        assert (job.state, len(job.winners)) == ("done", len(SIZES))
        assert sum(job.outcomes.values()) == job.outcomes["ok"] == pairs
        screens = "SELECT count(*), count(DISTINCT (target_id, solution_id)) FROM measurements WHERE purpose = 'screen'"
        assert rows(screens) == [(pairs, pairs)]
        assert stored(second) == before_thaw
