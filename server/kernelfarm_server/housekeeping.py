"""Deletes jobs, retires devices and prunes old samples. None of it changes a release.

Measurements and data are dealt with a piece at a time, so that other writers get their turns. If the server stops
meanwhile, the next pruning does the rest.
"""

from collections.abc import Iterator
from datetime import UTC, datetime

import sqlalchemy as sa

from kernelfarm_server.access import LOCAL_USER, Caller
from kernelfarm_server.errors import Conflict
from kernelfarm_server.store import data_pieces, deletion, devices, jobs, releases
from kernelfarm_server.store.database import Database, Now, Row, now
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import JobState, parse_duration
from kernelfarm_shared.removals import HoldingRelease, JobDeletion, Pruning, Retirement

_PIECE_MEASUREMENTS = 1000


class Housekeeping:
    """With `dry_run`, each method only says what it would do."""

    def __init__(self, database: Database, caller: Caller = LOCAL_USER) -> None:
        self._database = database
        self._caller = caller

    def delete_job(self, job_id: int, *, dry_run: bool) -> JobDeletion:
        with self._database.read() as connection:
            job = jobs.get(connection, job_id)
            self._check_deletable(connection, job)
            own_data = data_pieces.only_of_job(connection, job_id)
            total, reused = deletion.measurement_count(connection, job_id), deletion.reused_count(connection, job_id)
            told = JobDeletion(
                done=not dry_run,
                job=job_id,
                name=job.name,
                winners=deletion.winner_count(connection, job_id),
                measurements=total,
                reused_by_others=reused,
                kept_as_evidence=total - reused - deletion.needless_count(connection, [job_id]),
                data_bytes=sum(each.bytes for each in own_data),
                releases=_releases_holding(connection, job_id),
            )
        if not dry_run:
            with self._database.write() as connection:
                self._check_deletable(connection, jobs.lock(connection, job_id))
                deletion.empty_job(connection, job_id)
            self._remove_needless_measurements(job_id)
            for each in own_data:
                self._remove_data(each.sha256)
        return told

    def retire_device(self, device_id: int, *, dry_run: bool) -> Retirement:
        """Takes a device out of the fleet's lists and counts, until its worker is heard from again."""
        self._caller.require()
        with self._database.read() as connection:
            if devices.is_present(connection, device_id):
                raise Conflict(
                    f"device {device_id} has been heard from within {devices.SILENCE_SECONDS} s, so it would come "
                    "straight back. Stop its worker, and try again after that time"
                )
        if not dry_run:
            with self._database.write() as connection:
                devices.update(connection, device_id, retired_at=Now())
        with self._database.read() as connection:
            return Retirement(
                done=not dry_run,
                device=devices.view(devices.get(connection, device_id)),
                measurements=deletion.device_measurement_count(connection, device_id),
                stranded_jobs=devices.jobs_that_only_it_serves(connection, device_id),
            )

    def prune(self, older_than: str, *, dry_run: bool) -> Pruning:
        """Removes the raw samples of jobs that ended this long ago, such as `90d`, and uploads that no job needs."""
        self._caller.require()
        with self._database.read() as connection:
            before = now(connection) - _age_seconds(older_than)
            samples = deletion.Samples({job for each in releases.every(connection) for job in each.jobs}, before)
            old_jobs, deleted_jobs = deletion.jobs_to_prune(connection, before), deletion.deleted_jobs(connection)
            prunable = [samples.prunable(connection, job_id) for job_id in old_jobs]
            unused = data_pieces.unused(connection, before)
            leftovers = deletion.needless_count(connection, jobs.DELETED)
        if not dry_run:
            for job_id in old_jobs:
                self._remove_samples(job_id, samples)
            for job_id in deleted_jobs:
                self._remove_needless_measurements(job_id)
            for each in unused:
                self._remove_data(each.sha256)
        return Pruning(
            done=not dry_run,
            before=datetime.fromtimestamp(before, UTC),
            jobs=sum(each.measurements > 0 for each in prunable),
            measurements=sum(each.measurements for each in prunable),
            sample_bytes=sum(each.bytes for each in prunable),
            data_files=len(unused),
            data_bytes=sum(each.bytes for each in unused),
            leftovers=leftovers,
        )

    def _check_deletable(self, connection: sa.Connection, job: Row) -> None:
        self._caller.require_owner_of(job)
        # A job of `kernelfarm tune` cannot be cancelled. Once its command is gone, no scheduler holds it.
        is_abandoned = job.local_environment_id is not None and job.scheduler_until < now(connection)
        if job.finished_at is None and not is_abandoned:
            remedy = (
                "Its devices are letting go, so try again shortly"
                if job.state == JobState.CANCELLED
                else "Cancel it first"
            )
            raise Conflict(f"job {job.id} has not ended. {remedy}")
        if retimings := jobs.unfinished_retimings(connection, job.id):
            raise Conflict(f"job {retimings[0]} is timing the finalists of job {job.id} again. Let it end first")

    def _remove_needless_measurements(self, job_id: int) -> None:
        for piece in self._pieces(job_id):
            with self._database.write() as connection:
                deletion.remove_needless(connection, piece)

    def _remove_samples(self, job_id: int, samples: deletion.Samples) -> None:
        for piece in self._pieces(job_id):
            with self._database.write() as connection:
                samples.remove(connection, piece)
        with self._database.read() as connection:
            if samples.any_wait(connection, job_id):
                return
        with self._database.write() as connection:
            jobs.update(connection, job_id, samples_pruned=True)

    def _remove_data(self, sha256: str) -> None:
        more = True
        while more:
            with self._database.write() as connection:
                more = data_pieces.remove_a_piece(connection, sha256)

    def _pieces(self, job_id: int) -> Iterator[deletion.Clause]:
        after = 0
        while True:
            with self._database.read() as connection:
                last = deletion.end_of_next_piece(connection, job_id, after, _PIECE_MEASUREMENTS)
            if last is None:
                return
            yield deletion.piece(job_id, after, last)
            after = last


def _age_seconds(age: str) -> float:
    seconds = parse_duration(age)
    # Whoever writes 90 or 6m for an age means days or months, and would lose every sample.
    if not age.strip().lower().endswith(("d", "h", "s")):
        raise InputError(f"an age of {age!r} would be only {seconds:g} seconds. Write it in days, such as 90d")
    return seconds


def _releases_holding(connection: sa.Connection, job_id: int) -> list[HoldingRelease]:
    every = releases.every(connection)
    latest = {each.project: each.id for each in every}
    return [
        HoldingRelease(project=each.project, number=each.id, is_latest=each.id == latest[each.project])
        for each in every
        if job_id in each.jobs
    ]
