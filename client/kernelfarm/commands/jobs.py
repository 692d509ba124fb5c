"""Commands that submit, follow and export a farm's jobs."""

import json
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelfarm.commands import options as o
from kernelfarm.commands import releases
from kernelfarm.commands.tune import refuse_beside_kernel
from kernelfarm.errors import FarmError
from kernelfarm.terminal import say
from kernelfarm_shared.errors import InputError

if TYPE_CHECKING:
    from kernelfarm.client import Client
    from kernelfarm.records import Records
    from kernelfarm_kinds.user_kernels.draft import KernelFile
    from kernelfarm_shared.jobs import JobOptions
    from kernelfarm_shared.views import JobView

    # A kernel's file as it has been read, or a config's name and content.
    _File = KernelFile | tuple[str, bytes]

_REFUSALS_OF_ONE_JOB = (403, 404, 409)


def submit(
    configs: Annotated[list[str] | None, typer.Argument(metavar="[CONFIG]...", help="Each becomes a job.")] = None,
    wait: o.Wait = False,
    on: o.On = None,
    priority: o.Priority = 0,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Wait, then export the logic here.")] = None,
    logs: o.Logs = None,
    model: o.ModelName = None,
    tokens: o.Tokens = None,
    letters: o.Letters = None,
    transposes: o.Transposes = None,
    sizes: o.Sizes = None,
    budget: o.Budget = None,
    search: o.Search = None,
    seed: o.Seed = 0,
    protocol: o.Protocol = None,
    cache: o.Cache = None,
    fresh: o.Fresh = False,
    project: o.Project = None,
    name: o.JobName = None,
    labels: o.Labels = None,
    idempotency_key: o.IdempotencyKey = None,
    timeout: o.Timeout = None,
    as_json: o.AsJson = False,
) -> None:
    """Send configs, or kernels' YAML or T1 files, to the farm. They share one budget."""
    from kernelfarm.client import Client
    from kernelfarm.files import make_folder
    from kernelfarm.model_workloads import project_of
    from kernelfarm_kinds.gemm_kind.request import gemm_submission

    o.check_model(model, tokens, configs, logs, sizes, transposes)
    if model is not None:
        budget, project = budget or o.MODEL_BUDGET, project or project_of(model)
    chosen = {"search": search, "seed": seed, "protocol": protocol, "cache": cache, "fresh": fresh}
    filed = {"project": project, "name": name, "labels": labels or ()}
    timeout_seconds = o.seconds_of(timeout)
    options = o.job_options(budget, shared_by=len(configs or [""]), on=on or (), priority=priority, **chosen, **filed)
    if logs:
        o.refuse_beside_workload(configs, sizes)
    # A mistake in the last config must not leave the first ones running.
    contents = [_checked_file(path, letters, transposes, sizes) for path in configs or ()]
    if not (contents or logs or model is not None):
        gemm_submission("", None, letters, transposes, sizes)
    if out:
        make_folder(out)
    with Client() as client:
        if model is not None:
            submitted = [client.submit_model(model, tokens, options, letters=letters, idempotency_key=idempotency_key)]
        elif logs:
            submitted = [
                client.submit_workload(
                    logs, options, letters=letters, transposes=transposes, idempotency_key=idempotency_key
                )
            ]
        elif letters and sizes:
            submitted = [
                client.submit_type(letters, transposes or "NN", sizes, options, idempotency_key=idempotency_key)
            ]
        else:
            submitted = _submit_all(client, contents, options, sizes, idempotency_key)
        show_jobs(client, submitted, wait=wait, out=out, as_json=as_json, timeout_seconds=timeout_seconds)
    if model is not None and out:
        releases.create(out=out / "release.zip", project=project, as_json=as_json)


def status(
    job_ids: o.JobIds,
    wait: o.Wait = False,
    timeout: o.Timeout = None,
    local: o.Local = False,
    data: o.LocalData = None,
    as_json: o.AsJson = False,
) -> None:
    """Show how far jobs have got, and their winners."""
    from kernelfarm.records import opened_records

    with opened_records(local, data) as records:
        shown = [records.job(each) for each in job_ids]
        show_jobs(records, shown, wait=wait, out=None, as_json=as_json, timeout_seconds=o.seconds_of(timeout))


def retime(
    job_id: Annotated[int, typer.Argument(metavar="JOB", min=0, max=o.LARGEST_ID)],
    wait: o.Wait = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Wait, then export the logic here.")] = None,
    local: o.Local = False,
    data: o.LocalData = None,
    device: o.DeviceText = None,
    labels: o.Labels = None,
    idempotency_key: o.IdempotencyKey = None,
    timeout: o.Timeout = None,
    as_json: o.AsJson = False,
) -> None:
    """Race a job's finalists again, as after a change of driver. Nothing new is searched for."""
    new_labels, timeout_seconds = o.job_options(None, labels=labels or ()).labels, o.seconds_of(timeout)
    if not (local or data or device):
        from kernelfarm.client import Client

        with Client() as client:
            job = client.retime(job_id, labels=new_labels, idempotency_key=idempotency_key)
            return show_jobs(client, [job], wait=wait, out=out, as_json=as_json, timeout_seconds=timeout_seconds)
    if timeout or idempotency_key:
        raise InputError("--timeout and --idempotency-key are for a job on a farm, not one on this machine")
    if out is None:
        raise InputError("a job that is timed again on this machine needs --out DIR")

    from kernelfarm.database import opened_results
    from kernelfarm.tuning import tune_here
    from kernelfarm_server.farm import Farm
    from kernelfarm_server.submitting import retiming_of

    with opened_results(data) as database:
        submission, options = retiming_of(Farm(database), job_id, new_labels)
    if not tune_here(submission, options, out, data, device, as_json=as_json):
        raise typer.Exit(1)
    return None


def _export_formats() -> list[str]:
    from kernelfarm_kinds.registry import KINDS

    return list(dict.fromkeys(each for kind in KINDS.values() for each in kind.export_formats))


def export(
    job_ids: o.JobIds,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files are written.")],
    export_format: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="logic (the default) or c; clblast; header, t4 or kernel-tuner.",
            autocompletion=_export_formats,
        ),
    ] = None,
    local: o.Local = False,
    data: o.LocalData = None,
    as_json: o.AsJson = False,
) -> None:
    """Download the winners of one or more jobs, joined. An unfinished job gives its best so far."""
    from kernelfarm import display
    from kernelfarm.records import export_into, opened_records

    with opened_records(local, data) as records:
        first = records.job(job_ids[0])
        export_format = export_format or next(iter(first.export_formats), "logic")
        paths, notes = export_into(out, records, first, job_ids, [export_format])
    if as_json:
        typer.echo(json.dumps({"files": list(map(str, paths)), "notes": notes}))
    else:
        display.show_export(paths, notes, out)


def pause(job_ids: o.JobIds, as_json: o.AsJson = False) -> None:
    """Free the devices that jobs hold, and keep their progress."""
    _steer(lambda client, job: client.pause(job), job_ids, as_json)


def resume(job_ids: o.JobIds, as_json: o.AsJson = False) -> None:
    """Let paused jobs go on."""
    _steer(lambda client, job: client.resume(job), job_ids, as_json)


def cancel(job_ids: o.JobIds, as_json: o.AsJson = False) -> None:
    """End jobs for good. What they have measured is kept."""
    _steer(lambda client, job: client.cancel(job), job_ids, as_json)


def edit(
    job_ids: o.JobIds,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="The new name.")] = None,
    project: Annotated[str | None, typer.Option(metavar="NAME", help="The project to move to.")] = None,
    add_labels: Annotated[list[str] | None, typer.Option("--add-label", metavar="LABEL", help="May repeat.")] = None,
    remove_labels: Annotated[
        list[str] | None, typer.Option("--remove-label", metavar="LABEL", help="commit also removes commit=3f2a9c1.")
    ] = None,
    local: o.Local = False,
    data: o.LocalData = None,
    as_json: o.AsJson = False,
) -> None:
    """Change the name, the labels or the project of jobs."""
    from kernelfarm import display
    from kernelfarm.records import opened_records
    from kernelfarm_shared.views import JobChange

    asked = o.checked(
        JobChange, name=name, project=project, add_labels=add_labels or (), remove_labels=remove_labels or ()
    )
    if asked == JobChange():
        raise InputError("say what to change: --name, --project, --add-label or --remove-label")
    with opened_records(local, data) as records:
        for job in (records.change_job(each, asked) for each in job_ids):
            if as_json:
                display.show_json(job)
            else:
                say(
                    f"job {job.id} ({job.name}) is in {job.project}; labels: {' '.join(job.labels) or 'none'}",
                    stderr=False,
                )


def _checked_file(path: str, letters: str | None, transposes: str | None, sizes: str | None) -> "_File":
    from kernelfarm.files import config_name, read_config, read_kernel
    from kernelfarm_kinds.gemm_kind.request import gemm_submission

    if kernel := read_kernel(path, content := read_config(path), sizes):
        refuse_beside_kernel(letters, transposes)
        return kernel
    gemm_submission(config_name(path), content, letters, transposes, sizes)
    return config_name(path), content


def _submit_all(
    client: "Client", configs: "Sequence[_File]", options: "JobOptions", sizes: str | None, key: str | None
) -> "list[JobView]":
    submitted: list[JobView] = []
    try:
        for number, config in enumerate(configs, 1):
            own_key = key if key is None or number == 1 else f"{key}#{number}"
            if isinstance(config, tuple):
                submitted.append(client.submit_content(*config, options, sizes=sizes, idempotency_key=own_key))
            else:
                submitted.append(client.submit_kernel(config, options, idempotency_key=own_key))
    except (InputError, FarmError) as error:
        for job in submitted:
            # With a key, the command takes these jobs up when it is run again.
            if isinstance(error, FarmError) or key:
                say(f"job {job.id} ({job.name}) was submitted, and goes on")
                continue
            with suppress(FarmError):  # A short job may have ended already.
                client.cancel(job.id)
                say(f"job {job.id} ({job.name}) is cancelled, because a later config was refused")
        raise
    return submitted


def _steer(action: "Callable[[Client, int], JobView]", job_ids: Sequence[int], as_json: bool) -> None:
    """Applies an action to each job. One that has ended, or is someone else's, does not stop the others."""
    from kernelfarm import display
    from kernelfarm.client import Client

    refusals: list[FarmError] = []
    with Client() as client:
        for job_id in job_ids:
            try:
                job = action(client, job_id)
            except FarmError as error:
                refusals.append(error)
                if error.status in _REFUSALS_OF_ONE_JOB:
                    continue
                break
            if as_json:
                display.show_json(job)
            else:
                say(display.headline(job), stderr=False)
    if refusals:
        raise FarmError("\n".join(dict.fromkeys(map(str, refusals))), refusals[0].status)


def show_jobs(
    records: "Records",
    shown: "Sequence[JobView]",
    *,
    wait: bool,
    out: Path | None,
    as_json: bool,
    timeout_seconds: float | None = None,
) -> None:
    from kernelfarm import display
    from kernelfarm.records import failure_examples, save_results

    waits = wait or out is not None or timeout_seconds is not None
    if waits and (unfinished := [job.id for job in shown if not job.state.is_final]):
        say(f"Waiting for job {', '.join(map(str, unfinished))}. Ctrl-C stops only the waiting.")
        _watch(records, unfinished, time.monotonic() + (timeout_seconds or math.inf))
        shown = [records.job(job.id) for job in shown]
    for job in shown:
        display.show_job(job, () if as_json else failure_examples(records, job), as_json=as_json)
    if out:
        with_winners = [job for job in shown if job.winners and job.state.is_final]
        for kind in dict.fromkeys(job.kind for job in with_winners):
            save_results(records, [job for job in with_winners if job.kind == kind], out, as_json=as_json)
    for job in (job for job in shown if waits and not job.state.is_final):
        say(f"The timeout has passed, and job {job.id} goes on. 'kernelfarm status {job.id} --wait' waits again")
    if waits and any(job.state != "done" for job in shown):
        raise typer.Exit(1)


def _watch(records: "Records", job_ids: Sequence[int], deadline: float) -> None:
    from kernelfarm import display

    latest = [records.progress(each) for each in job_ids]
    with display.Watch() as watch:
        while not all(job.state.is_final for job in latest) and time.monotonic() < deadline:
            watch.show(latest)
            time.sleep(0.25 + 0.05 * len(latest))
            latest = [job if job.state.is_final else records.progress(job.id, deadline=deadline) for job in latest]
