"""Runs a job on this machine: the server's code on SQLite, and the worker's loop in a thread."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from kernelfarm import display
from kernelfarm.errors import FarmError
from kernelfarm.export_folder import write_export
from kernelfarm.files import make_folder
from kernelfarm.settings import read_settings
from kernelfarm.terminal import say
from kernelfarm_shared.jobs import JobOptions, JobState
from kernelfarm_shared.spaces import Export, Submission
from kernelfarm_worker.processes import start_spares

if TYPE_CHECKING:
    from kernelfarm_worker.host.devices import Device

_LOOK_SECONDS = 0.1


def tune_here(
    submission: Submission, options: JobOptions, out: Path, data: Path | None, device_text: str | None, *, as_json: bool
) -> bool:
    """Runs a job on this machine, writes its exports and report, and returns whether it is done."""
    settings = read_settings(data)
    make_folder(out)
    make_folder(settings.data)
    start_spares()
    from kernelfarm_worker.host.serving import run_worker

    # The probe runs in a child process, so the server's imports can take their second meanwhile.
    with ThreadPoolExecutor(1) as pool:
        probing = pool.submit(devices_of_one_model, device_text, submission.kind)
        from kernelfarm.database import database_folder, opened_database
        from kernelfarm.local_records import LocalRecords
        from kernelfarm.records import failure_examples, save_results
        from kernelfarm_server.dashboard.report import REPORT_FILE, report
        from kernelfarm_server.local import local_job

        if options.budget_seconds and options.search in (None, "model"):
            # Later, this import would take seconds out of the budget.
            import_module("kernelfarm_server.search.guide")

    devices = probing.result()
    environment = devices[0].environment_for(submission.kind)

    def on_wait() -> None:
        say("The same command is running in another process. Waiting for it to end.")

    with (
        opened_database(settings, local=True) as database,
        local_job(
            database, database_folder(settings), submission, options, environment, len(devices), on_wait
        ) as local,
    ):
        say(f"{'Resuming' if local.resumed else 'Starting'} job {local.id} on {environment.device_model}")
        records = LocalRecords(database)
        stop = threading.Event()
        worker: Future[None] = Future()

        def work() -> None:
            try:
                run_worker(devices, local.coordinator, data_folder=settings.data, stop=stop)
            except BaseException as error:
                worker.set_exception(error)
            else:
                worker.set_result(None)

        # A daemon, so that a second Ctrl-C ends the process without waiting for the kernel that is running.
        threading.Thread(target=work, name="worker", daemon=True).start()
        try:
            with _explaining_interrupt(), display.Watch() as watch:
                while not (progress := records.progress(local.id)).state.is_final:
                    watch.show([progress])
                    if wait([worker], _LOOK_SECONDS).done:
                        raise FarmError(f"the worker stopped: {worker.exception() or 'it has no device left'}")
                    if reason := local.coordinator.quarantine_of_all():
                        raise FarmError(f"{environment.device_model} cannot be trusted: {reason}")
        finally:
            stop.set()
            local.farm.bell.close()
            wait([worker])
        job = records.job(local.id)
        display.show_job(job, failure_examples(records, job), as_json=as_json)
        if job.winners:
            save_results(records, [job], out, as_json=as_json)
        for note in write_export(Export({REPORT_FILE: report(database, job.id).encode()}, ()), out).notes:
            say(f"note: {note}", stderr=as_json)
        say(f"The report is {out / REPORT_FILE}", stderr=as_json)
    return job.state is JobState.DONE


def devices_of_one_model(text: str | None, kind: str) -> Sequence["Device"]:
    from kernelfarm_worker.host.devices import NoDeviceError, devices_to_tune_on

    try:
        devices = devices_to_tune_on(text)
        devices[0].environment_for(kind)
    except NoDeviceError as error:
        raise FarmError(str(error)) from None
    # Cards of one model may still differ in the paths that they proved.
    return [device for device in devices if device.environment == devices[0].environment]


@contextmanager
def _explaining_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say("Stopping. Nothing measured is lost: the same command goes on from here.")
        raise
