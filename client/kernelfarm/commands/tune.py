"""`kernelfarm tune`: a whole farm in one command."""

from pathlib import Path
from typing import Annotated

import typer

from kernelfarm.commands import options as o


def tune(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the library logic is written.")],
    config: Annotated[str | None, typer.Argument(metavar="[CONFIG]", help="A Tensile benchmark config.")] = None,
    logs: o.Logs = None,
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
    as_json: o.AsJson = False,
) -> None:
    """Tune on this machine, with no server. If it is interrupted, the same command goes on where it stopped."""
    from kernelfarm.files import config_name, read_config, read_workload, workload_name
    from kernelfarm_kinds.gemm_kind.request import gemm_submission
    from kernelfarm_kinds.workloads.submission import workload_submission

    options = o.job_options(budget, search=search, seed=seed, protocol=protocol, cache=cache, fresh=fresh)
    if logs:
        o.refuse_beside_workload(config, sizes)
        submission = workload_submission(workload_name(logs), read_workload(logs, letters, transposes))
    else:
        content = None if config is None else read_config(config)
        submission = gemm_submission(config_name(config or ""), content, letters, transposes, sizes)

    from kernelfarm.tuning import tune_here

    if not tune_here(submission, options, out, data, device, as_json=as_json):
        raise typer.Exit(1)
