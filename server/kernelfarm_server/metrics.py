"""Prometheus metrics: counters of this process, and gauges that are read from the database at each scrape."""

from collections import Counter as Totals
from collections.abc import Iterator

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kernelfarm_server.store import batches, devices, jobs
from kernelfarm_server.store.database import Database

MEASUREMENTS = Counter("kernelfarm_measurements", "Measurements that workers reported", ["outcome"])
CLAIMS = Counter("kernelfarm_claims", "Batches that were leased")
STALE_REPORTS = Counter("kernelfarm_stale_reports", "Reports that were refused because their lease was lost")
REQUEST_SECONDS = Histogram("kernelfarm_request_seconds", "The time to answer a request", ["route", "status"])

# These are counted in the scheduler's process.
_SCHEDULER = CollectorRegistry()
LEASES_LOST = Counter("kernelfarm_leases_lost", "Leases that ran out", registry=_SCHEDULER)
TICK_SECONDS = Histogram("kernelfarm_scheduler_tick_seconds", "The time of one pass", registry=_SCHEDULER)


class _Gauges(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        job_counts, device_counts, batch_counts = (Totals[tuple[str, ...]]() for _ in range(3))
        with self._database.read() as connection:
            for state, count in jobs.count_by_state(connection):
                job_counts[(state,)] += count
            for row in devices.count_by_model_and_state(connection):
                device_counts[row.device_model, row.state] += row.devices
            for row in batches.count_open(connection):
                batch_counts[(row.state,)] += row.batches
        yield _gauge("jobs", ["state"], job_counts)
        yield _gauge("devices", ["model", "state"], device_counts)
        yield _gauge("batches", ["state"], batch_counts)


def _gauge(name: str, labels: list[str], counts: Totals[tuple[str, ...]]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"kernelfarm_{name}", f"The farm's {name} by {' and '.join(labels)}", labels=labels)
    for values, count in counts.items():
        gauge.add_metric(values, count)
    return gauge


def exposition(database: Database) -> bytes:
    gauges = CollectorRegistry()
    gauges.register(_Gauges(database))
    return generate_latest(REGISTRY) + generate_latest(gauges)


def scheduler_exposition() -> bytes:
    return generate_latest(_SCHEDULER)
