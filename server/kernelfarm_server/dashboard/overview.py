"""The Overview page: is the farm healthy, and when is my turn?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import sqlalchemy as sa

from kernelfarm_server import queries
from kernelfarm_server.calibration import DRIFT_LIMIT
from kernelfarm_server.dashboard import charts
from kernelfarm_server.dashboard.turns import turns
from kernelfarm_server.store import activity, devices
from kernelfarm_server.store.database import Database, now
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.jobs import JobState
from kernelfarm_shared.views import CalibrationView, DeviceFilter, DeviceView, Filter, JobFilter

_CALIBRATIONS = Filter(limit=24)
_MINUTES = 60
_RECENT = 8
_MOST_DEVICES_SHOWN = 200
_MOST_JOBS_SHOWN = 200
_TROUBLE_FIRST = ("quarantined", "busy", "ready", "offline")


@dataclass(frozen=True)
class Health:
    device: DeviceView
    # Oldest first.
    calibrations: Sequence[CalibrationView]

    @property
    def clock_mhz(self) -> int | None:
        return self.calibrations[-1].clock_mhz if self.calibrations else None

    @property
    def times_ns(self) -> list[int]:
        return [each.time_ns for each in self.calibrations if each.time_ns]

    @property
    def trend(self) -> list[float]:
        """Scales each calibration from -1 to 1, where 1 is as far above the median as the limit for quarantine."""
        usual = median(self.times_ns)
        return [max(-1.0, min(1.0, (each / usual - 1) / (DRIFT_LIMIT - 1))) for each in self.times_ns]


def overview(database: Database) -> Json:
    enrolled = queries.device_page(database, DeviceFilter(limit=1000)).items
    fleet = [each for each in enrolled if not each.is_of_an_ended_tune]
    fleet.sort(key=lambda each: (_TROUBLE_FIRST.index(each.state), each.host, each.slot))
    waiting = (JobState.RUNNING, JobState.QUEUED, JobState.PAUSED)
    queue = [job for state in waiting for job in queries.every_job(database, JobFilter(state=state, limit=250))]
    queue.sort(key=lambda job: (waiting.index(job.state), -job.options.priority, job.id))
    final = (JobFilter(state=state, limit=_RECENT) for state in JobState if state.is_final)
    ended = [job for wanted in final for job in queries.job_page(database, wanted).items]
    with database.read() as connection:
        return {
            "devices": [
                Health(each, devices.calibration_page(connection, each.id, _CALIBRATIONS).items[::-1])
                for each in fleet[:_MOST_DEVICES_SHOWN]
            ],
            "device_states": Counter(each.state for each in fleet),
            "queue": queue[:_MOST_JOBS_SHOWN],
            "queue_length": len(queue),
            "turns": turns(queue),
            "ended": sorted(ended, key=lambda job: -job.id)[:_RECENT],
            "failures": activity.latest_failures(connection, _RECENT),
            "throughput": _throughput(connection),
        }


def _throughput(connection: sa.Connection) -> Json | None:
    """Charts the measurements of the last hour, or else of the last hour in which there was work."""
    if (latest := activity.latest_measurement_time(connection)) is None:
        return None
    present = now(connection)
    is_recent = present - latest < 60 * (_MINUTES - 1)
    start = ((present if is_recent else latest) // 60 + 1 - _MINUTES) * 60
    counts = activity.measurement_counts(connection, start, 60, _MINUTES)
    chart = charts.throughput(start, 60, counts)
    return {"chart": chart, "total": sum(counts), "is_recent": is_recent, "latest": latest}
