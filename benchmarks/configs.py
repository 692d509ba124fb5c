"""Sends configs through the REST API, Redis and a Celery worker with cold caches, each of them twice.

    python benchmarks/configs.py CONFIG... [--device gpu] [--sizes MxNxK,...] [--against-config] [--json]

The servers are real, on loopback, with SQLite. `--against-config` then runs each config again with
`--protocol config`, and races both sets of winners against each other.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from arena import Inputs, OurKernel, cold_caches, exported_kernel, problem_type_named, race

from kernelfarm import Client
from kernelfarm.export_folder import write_export
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.views import JobView

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests import servers


def run(client: Client, config: str, sizes: str | None, options: JobOptions | None = None) -> tuple[JobView, float]:
    started = time.monotonic()
    job = client.wait(client.submit(config, options, sizes=sizes).id)
    return job, time.monotonic() - started


def slowdowns(client: Client, ours: JobView, theirs: JobView, folder: Path) -> list[float]:
    """For each size, the time of our winner over that of theirs."""
    for job in (ours, theirs):
        write_export(client.export([job.id]), folder)
    others = {(each.problem_type, each.size): each for each in theirs.winners}
    ratios = []
    for winner in ours.winners:
        other = others[winner.problem_type, winner.size]
        if other.kernel_hash == winner.kernel_hash:
            ratios.append(1.0)
            continue
        inputs = Inputs(problem_type_named(winner.problem_type), winner.size)
        pair = (OurKernel(exported_kernel(folder, each.model_dump()), inputs) for each in (winner, other))
        times = race(dict(enumerate(pair)), seconds=0.4)
        ratios.append(round(times[0] / times[1], 4))
    return ratios


def measure(client: Client, config: str, arguments: argparse.Namespace, folder: Path) -> dict[str, Any]:
    job, seconds = run(client, config, arguments.sizes)
    again, seconds_again = run(client, config, arguments.sizes)
    files = client.export([job.id]).files if job.winners else {}
    row = {
        "config": Path(config).name,
        "state": job.state,
        "failure": job.failure,
        "outcomes": {name.value: count for name, count in job.outcomes.items() if count},
        "winners_by_path": dict(Counter(each.solution["Path"] for each in job.winners)),
        "best_gflops": round(max((each.gflops for each in job.winners), default=0)),
        "logic_files": sum(name.endswith(".yaml") for name in files),
        "seconds": round(seconds, 1),
        "spent": {name: round(each, 1) for name, each in job.spent},
        "seconds_again": round(seconds_again, 1),
        "reused_again": again.reused,
    }
    if arguments.against_config:
        theirs, seconds = run(client, config, arguments.sizes, JobOptions(protocol="config", fresh=True))
        row |= {"config_protocol_seconds": round(seconds, 1), "slowdowns": slowdowns(client, job, theirs, folder)}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--sizes")
    parser.add_argument("--against-config", action="store_true")
    parser.add_argument("--json", action="store_true", help="one line for each config")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, servers.Redis() as redis:
        os.environ |= cold_caches(Path(folder))
        with (
            servers.Api(broker_url=redis.url) as api,
            servers.Worker(api, api.token("worker", "worker"), arguments.device, broker_url=redis.url, baseline="on"),
            Client(api.url, api.token("benchmark", "submitter")) as client,
        ):
            device = next(client.devices()).details.device_model
            for config in arguments.configs:
                row = {"device": device} | measure(client, config, arguments, Path(folder))
                text = "".join(f"{name:24}{value}\n" for name, value in row.items())
                print(json.dumps(row) if arguments.json else text, flush=True)


if __name__ == "__main__":
    main()
