"""Runs a job on this machine: the server's code on SQLite, and the worker's loop in a thread."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from kernelfarm import display
from kernelfarm.errors import FarmError
from kernelfarm.export_folder import write_export
from kernelfarm.files import make_folder
from kernelfarm.settings import read_settings
from kernelfarm.terminal import say
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.jobs import JobOptions, JobState
from kernelfarm_shared.spaces import Export, Submission
from kernelfarm_shared.views import JobProgress
from kernelfarm_worker.processes import spares

if TYPE_CHECKING:
    from kernelfarm.local_records import LocalRecords
    from kernelfarm_server.local import LocalJob
    from kernelfarm_server.store.database import Database
    from kernelfarm_worker.host.devices import Device

_LOOK_SECONDS = 0.1


@dataclass(frozen=True)
class LocalRun:
    """A job that has ended, and the open database that holds its results."""

    job_id: int
    records: "LocalRecords"
    environment: Environment
    database: "Database"


def tune_here(
    submission: Submission,
    options: JobOptions,
    out: Path,
    data: Path | None,
    device_text: str | None,
    *,
    as_json: bool,
    files: Sequence[bytes] = (),
) -> bool:
    """Runs a job on this machine, writes its exports and report, and returns whether it is done."""
    make_folder(out)
    with ExitStack() as stack:
        with ExitStack() as watching:
            watch: display.Watch | None = None

            def show(progress: JobProgress) -> None:
                nonlocal watch
                watch = watch or watching.enter_context(display.Watch())
                watch.show([progress])

            running = local_run(
                submission, options, files=files, data=data, device_text=device_text, on_progress=show, on_news=say
            )
            run = stack.enter_context(running)
        from kernelfarm.records import failure_examples, save_results
        from kernelfarm_server.dashboard.report import REPORT_FILE, report

        job = run.records.job(run.job_id)
        display.show_job(job, failure_examples(run.records, job), as_json=as_json)
        if job.winners:
            save_results(run.records, [job], out, as_json=as_json)
        for note in write_export(Export({REPORT_FILE: report(run.database, job.id).encode()}, ()), out).notes:
            say(f"note: {note}", stderr=as_json)
        say(f"Open {out / REPORT_FILE} in a browser for the charts, and to see which parameters matter", stderr=as_json)
    return job.state is JobState.DONE


@contextmanager
def local_run(
    submission: Submission,
    options: JobOptions,
    *,
    files: Sequence[bytes] = (),
    data: Path | None = None,
    device_text: str | None = None,
    on_progress: Callable[[JobProgress], None] | None = None,
    on_news: Callable[[str], None] = lambda line: None,
) -> Iterator[LocalRun]:
    """Stores the job's data files, runs it to its end on this machine, and yields it. Any thread may call this.

    The same call resumes a job that was interrupted. Both functions are called in the caller's thread, and an
    exception from either interrupts the job.
    """
    settings = read_settings(data)
    make_folder(settings.data)
    with ExitStack() as stack:
        stack.enter_context(spares())
        # Two threads must not import the same modules at once.
        import_module("kernelfarm_worker.host.serving")
        # The probe runs in a child process, so the server's imports can take their second meanwhile.
        with ThreadPoolExecutor(1) as pool:
            probing = pool.submit(devices_of_one_model, device_text, submission.kind)
            stack.callback(_close_devices, probing)
            from kernelfarm.database import database_folder, opened_database
            from kernelfarm.local_records import LocalRecords
            from kernelfarm_server import data_files
            from kernelfarm_server.local import local_job

            if options.budget_seconds and options.search in (None, "model"):
                # Later, this import would take seconds out of the budget.
                import_module("kernelfarm_server.search.guide")
            database = stack.enter_context(opened_database(settings, local=True))
            for content in files:
                data_files.put(database, content)

        devices = probing.result()
        environment = devices[0].environment_for(submission.kind)
        records = LocalRecords(database)

        def on_wait() -> None:
            on_news("The same command is running in another process. Waiting for it to end.")

        folder = database_folder(settings)
        with local_job(database, folder, submission, options, environment, len(devices), on_wait) as local:
            on_news(f"{'Resuming' if local.resumed else 'Starting'} job {local.id} on {environment.device_model}")
            with _working(local, devices, settings.data) as worker, _explaining_interrupt(on_news):
                while not (progress := records.progress(local.id)).state.is_final:
                    if on_progress:
                        on_progress(progress)
                    if wait([worker], _LOOK_SECONDS).done:
                        cause = worker.exception()
                        raise FarmError(f"the worker stopped: {cause or 'it has no device left'}") from cause
                    if reason := local.coordinator.quarantine_of_all():
                        raise FarmError(f"{environment.device_model} cannot be trusted: {reason}")
        yield LocalRun(local.id, records, environment, database)


@contextmanager
def _working(local: "LocalJob", devices: Sequence["Device"], data_folder: Path) -> Iterator[Future[None]]:
    """Runs the worker in a thread, and drains it at the end."""
    from kernelfarm_worker.host.serving import run_worker

    stop = threading.Event()
    worker: Future[None] = Future()

    def work() -> None:
        try:
            run_worker(devices, local.coordinator, data_folder=data_folder, stop=stop)
        except BaseException as error:
            worker.set_exception(error)
        else:
            worker.set_result(None)

    # A daemon, so that a second Ctrl-C ends the process without waiting for the kernel that is running.
    threading.Thread(target=work, name="worker", daemon=True).start()
    try:
        yield worker
    finally:
        stop.set()
        local.farm.bell.close()
        wait([worker])


def devices_of_one_model(text: str | None, kind: str) -> Sequence["Device"]:
    from kernelfarm_kinds.registry import kind_named
    from kernelfarm_worker.host.devices import NoDeviceError, devices_to_tune_on

    devices: list[Device] = []
    try:
        devices = devices_to_tune_on(text, for_users=kind_named(kind).runs_users_code)
        devices[0].environment_for(kind)
    except NoDeviceError as error:
        for device in devices:
            device.close()
        raise FarmError(str(error)) from None
    # Cards of one model may still differ in the paths that they proved.
    for device in devices:
        if device.environment != devices[0].environment:
            device.sandbox.close()
    return [device for device in devices if device.environment == devices[0].environment]


def _close_devices(probing: Future[Sequence["Device"]]) -> None:
    for device in () if probing.exception() else probing.result():
        device.close()


@contextmanager
def _explaining_interrupt(on_news: Callable[[str], None]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        on_news("Stopping. Nothing measured is lost: the same command goes on from here.")
        raise
