"""`kernelfarm tune`: a whole farm in one command."""

from pathlib import Path
from typing import Annotated

import typer

from kernelfarm.commands import options as o
from kernelfarm.commands import releases
from kernelfarm_shared.errors import InputError


def tune(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the exports and the report are written.")],
    config: Annotated[
        str | None, typer.Argument(metavar="[CONFIG]", help="A Tensile config, or a kernel's YAML or T1 file.")
    ] = None,
    logs: o.Logs = None,
    model: o.ModelName = None,
    tokens: o.Tokens = None,
    letters: o.Letters = None,
    transposes: o.Transposes = None,
    sizes: o.Sizes = None,
    budget: o.Budget = None,
    device: o.DeviceText = None,
    data: o.Data = None,
    search: o.Search = None,
    seed: o.Seed = 0,
    protocol: o.Protocol = None,
    cache: o.Cache = None,
    fresh: o.Fresh = False,
    project: o.Project = None,
    name: o.JobName = None,
    labels: o.Labels = None,
    as_json: o.AsJson = False,
) -> None:
    """Tune on this machine, with no server. If it is interrupted, the same command goes on where it stopped."""
    from kernelfarm.files import config_name, read_config, read_kernel, read_workload, workload_name
    from kernelfarm.model_workloads import project_of, read_model
    from kernelfarm_kinds.gemm_kind.request import gemm_submission
    from kernelfarm_kinds.workloads.submission import workload_submission

    o.check_model(model, tokens, config, logs, sizes, transposes)
    if model is not None:
        budget, project = budget or o.MODEL_BUDGET, project or project_of(model)
    chosen = {"search": search, "seed": seed, "protocol": protocol, "cache": cache, "fresh": fresh}
    options = o.job_options(budget, shared_by=1, project=project, name=name, labels=labels or (), **chosen)
    files: list[bytes] = []
    if model is not None:
        submission = workload_submission(workload_name([model]), read_model(model, tokens, letters))
    elif logs:
        o.refuse_beside_workload(config, sizes)
        submission = workload_submission(workload_name(logs), read_workload(logs, letters, transposes))
    elif config is None:
        submission = gemm_submission("", None, letters, transposes, sizes)
    elif kernel := read_kernel(config, content := read_config(config), sizes):
        refuse_beside_kernel(letters, transposes)
        submission, files, options = kernel.submission, list(kernel.files.values()), kernel.job_options(options)
        # Here, the device that a T1 file names stands for --device.
        device, options = device or next(iter(options.on), None), options.model_copy(update={"on": ()})
    else:
        submission = gemm_submission(config_name(config), content, letters, transposes, sizes)

    from kernelfarm.tuning import tune_here

    if not tune_here(submission, options, out, data, device, as_json=as_json, files=files):
        raise typer.Exit(1)
    if model is not None:
        releases.create(out=out / "release.zip", project=project, local=True, data=data, as_json=as_json)


def refuse_beside_kernel(letters: str | None, transposes: str | None) -> None:
    if letters or transposes:
        raise InputError("--type and --trans are for matrix products. Leave them out with a kernel's file")
