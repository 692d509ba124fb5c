"""Runs a call's job on this machine or on a farm, and fetches all that it measured."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kernelfarm import display
from kernelfarm.errors import FarmError
from kernelfarm.interrupts import heeding_ctrl_c
from kernelfarm.kernel_tuning.verifying import Verifier
from kernelfarm.terminal import say
from kernelfarm.tuning import local_run
from kernelfarm_kinds.user_kernels.definition import KernelJob
from kernelfarm_kinds.user_kernels.draft import KernelFile
from kernelfarm_kinds.user_kernels.submission import checked_submission
from kernelfarm_shared.canonical import canonical_json
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import MAX_CONFIG_BYTES, MAX_DATA_BYTES, JobOptions
from kernelfarm_shared.views import JobProgress, JobView, MeasurementFilter, MeasurementView

if TYPE_CHECKING:
    from kernelfarm.client import Client
    from kernelfarm.records import Records

_PAGE = 1000


@dataclass(frozen=True)
class EndedJob:
    job: JobView
    # By their names. One in which no device measured anything is left out.
    environments: Mapping[str, Environment]
    # The oldest first. A reused one has its original's samples and build log.
    measurements: list[MeasurementView]


@heeding_ctrl_c()
def run_here(
    job: KernelJob,
    files: Mapping[str, bytes],
    options: JobOptions,
    device_text: str | None,
    verifier: Verifier | None,
    *,
    quiet: bool,
) -> EndedJob:
    submission = checked_submission(job.code.function, job)
    with verifier.listening() if verifier else nullcontext(), _showing_progress(quiet) as show:

        def on_progress(progress: JobProgress) -> None:
            if verifier:
                verifier.raise_its_error()
            show(progress)

        with local_run(
            submission,
            options,
            files=list(files.values()),
            device_text=device_text,
            on_progress=on_progress,
            on_news=lambda line: None if quiet else say(line),
        ) as run:
            environments = {run.environment.name: run.environment}
            return EndedJob(run.records.job(run.job_id), environments, _measurements(run.records, run.job_id))


def run_on_farm(
    farm: "Client", job: KernelJob, files: Mapping[str, bytes], options: JobOptions, *, quiet: bool
) -> EndedJob:
    submission = checked_submission(job.code.function, job)
    if len(canonical_json(submission.definition)) > MAX_CONFIG_BYTES:
        raise InputError(f"farm: the source and its headers are over the limit of {MAX_CONFIG_BYTES >> 20} MiB")
    if (largest := max(map(len, files.values()), default=0)) > MAX_DATA_BYTES:
        raise InputError(f"farm: an array of {largest:,} bytes is over the limit of {MAX_DATA_BYTES >> 20} MiB")
    job_id = farm.submit_kernel(KernelFile(submission, files), options).id
    try:
        if not quiet:
            say(f"Submitted job {job_id}: {farm.url}/jobs/{job_id}")
        with heeding_ctrl_c(), _showing_progress(quiet) as show:
            for progress in farm.follow(job_id):
                show(progress)
    except KeyboardInterrupt:
        # Nobody is left to take the results. The same call reuses what was measured.
        with suppress(FarmError):
            farm.cancel(job_id)
        raise
    measurements = _measurements(farm, job_id)
    devices = {each.environment: each.device for each in measurements if each.device is not None}
    environments = {name: farm.device(device).details for name, device in devices.items()}
    return EndedJob(farm.job(job_id), environments, measurements)


@contextmanager
def _showing_progress(quiet: bool) -> Iterator[Callable[[JobProgress], None]]:
    """The display starts with the job, so that it does not run into the lines before."""
    with ExitStack() as stack:
        watch: display.Watch | None = None

        def show(progress: JobProgress) -> None:
            nonlocal watch
            if not quiet:
                watch = watch or stack.enter_context(display.Watch())
                watch.show([progress])

        yield show


def _measurements(records: "Records", job_id: int) -> list[MeasurementView]:
    listed = records.measurements(MeasurementFilter(job=job_id, limit=_PAGE))
    measurements = [each for each in listed if not each.void][::-1]
    reused = {each.reused_from: at for at, each in enumerate(measurements) if each.reused_from}
    if reused:
        size = ",".join(map(str, measurements[0].size))
        alike = MeasurementFilter(problem_type=measurements[0].problem_type, size=size, limit=_PAGE)
        for original in records.measurements(alike):
            if (at := reused.pop(original.id, None)) is not None:
                left_out = {"samples_ns": original.samples_ns, "build_log": original.build_log}
                measurements[at] = measurements[at].model_copy(update=left_out)
            if not reused:
                break
    return measurements
