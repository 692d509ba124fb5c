"""The two functions that users call. Their arguments have Kernel Tuner's names and order."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kernelfarm.kernel_tuning import devices, running
from kernelfarm.kernel_tuning.arrays import array_like, in_form_of
from kernelfarm.kernel_tuning.cache_file import cache_path, write_cache
from kernelfarm.kernel_tuning.call import KernelCall, naming_mistakes, refuse_unsupported
from kernelfarm.kernel_tuning.errors import KernelError, warn
from kernelfarm.kernel_tuning.metrics import Metrics, Objective, Result, configuration_in
from kernelfarm.kernel_tuning.parameters import Parameters, solution_of
from kernelfarm.kernel_tuning.printing import print_results
from kernelfarm.kernel_tuning.results import Env, results_of
from kernelfarm.kernel_tuning.search_options import search_options
from kernelfarm.kernel_tuning.verifying import Verifier
from kernelfarm_kinds.user_kernels.submission import checked_submission
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import JobOptions

if TYPE_CHECKING:
    from kernelfarm.client import Client


def tune_kernel(
    kernel_name: str,
    kernel_source: Any,
    problem_size: Any,
    arguments: Sequence[Any],
    tune_params: Mapping[str, Iterable[Any]],
    grid_div_x: Any = None,
    grid_div_y: Any = None,
    grid_div_z: Any = None,
    restrictions: Any = None,
    answer: Sequence[Any] | None = None,
    atol: float = 1e-6,
    verify: Callable[..., Any] | None = None,
    verbose: bool = False,
    lang: str | None = None,
    device: int | str | None = None,
    platform: int | None = None,
    smem_args: Mapping[str, Any] | None = None,
    cmem_args: Mapping[str, Any] | None = None,
    texmem_args: None = None,
    compiler: None = None,
    compiler_options: Sequence[str] | None = None,
    defines: Mapping[str, Any] | None = None,
    log: None = None,
    iterations: int = 7,
    block_size_names: Sequence[str] | None = None,
    quiet: bool = False,
    strategy: str | None = None,
    strategy_options: Mapping[str, Any] | None = None,
    cache: Any = None,
    metrics: Mapping[str, Any] | None = None,
    simulation_mode: None = None,
    parallel: bool | None = None,
    observers: None = None,
    objective: str | None = None,
    objective_higher_is_better: bool | None = None,
    objectives: Mapping[str, bool] | None = None,
    seed: int | None = None,
    *,
    farm: "Client | None" = None,
    options: JobOptions | None = None,
) -> tuple[list[Result], Env]:
    """Finds the fastest correct configuration of a CUDA or OpenCL kernel, and returns `(results, env)`.

    There is a result for each configuration that was tried, and `env["best_config"]` is that of the winner. With
    `farm`, the job runs on each card model of a fleet. `options` gives it a project, labels, a priority and the like.

    Raises InputError for a mistake or an unsupported argument, and KernelError if no configuration is valid.
    """
    refuse_unsupported(
        texmem_args=texmem_args, compiler=compiler, log=log, simulation_mode=simulation_mode, observers=observers
    )
    parameters = Parameters(tune_params, restrictions)
    if not parameters.names:
        raise InputError("tune_params is empty. Give at least one parameter, if only with one value")
    own_metrics = Metrics(metrics, parameters)
    own_objective = Objective(objective, objective_higher_is_better, objectives, own_metrics)
    cache_file = cache_path(cache) if cache else None
    chosen = search_options(strategy, strategy_options, parameters) | {"seed": seed}
    if farm:
        chosen |= _farm_options(farm, verify, device, platform, parallel)
    options = _joined(options or JobOptions(), chosen, on_farm=farm is not None)
    call = KernelCall(
        kernel_name,
        kernel_source,
        problem_size,
        arguments,
        parameters,
        divisors=(grid_div_x, grid_div_y, grid_div_z),
        lang=lang,
        smem_args=smem_args,
        cmem_args=cmem_args,
        compiler_options=compiler_options,
        defines=defines,
        block_size_names=block_size_names,
    )
    if answer is not None and not (isinstance(answer, list | tuple) and len(answer) == len(arguments)):
        raise InputError(f"answer must be a list of {len(arguments)}, like arguments, with None for what is unchecked")
    verifier = None if verify is None else Verifier(verify, call.arguments, answer, atol)
    if verifier:
        job = call.job(iterations, verifier=verifier.name, verified=verifier.array_names)
    else:
        if not isinstance(atol, numbers.Real):
            raise InputError("atol must be one number. For a tolerance of each element's own, give a verify function")
        with naming_mistakes():
            job = call.job(iterations, checks=call.arguments.checks(answer or (), float(atol)))
    if not job.data.is_validated:
        warn("there is no answer and no verify, so nothing is validated: the fastest configuration may be wrong")

    if farm:
        ended = running.run_on_farm(farm, job, call.arguments.files, options, quiet=quiet)
    else:
        text = devices.device_text(call.language, device, platform, parallel)
        ended = running.run_here(job, call.arguments.files, options, text, verifier, quiet=quiet)

    results, env = results_of(ended, job, parameters, own_metrics, own_objective)
    if not quiet:
        print_results(results, env, parameters.names, own_metrics.names, verbose=verbose)
    if cache_file:
        write_cache(cache_file, job, results, ended.environments, own_objective.name)
    return results, env | {"iterations": iterations}


def run_kernel(
    kernel_name: str,
    kernel_source: Any,
    problem_size: Any,
    arguments: Sequence[Any],
    params: Mapping[str, Any],
    grid_div_x: Any = None,
    grid_div_y: Any = None,
    grid_div_z: Any = None,
    lang: str | None = None,
    device: int | str | None = None,
    platform: int | None = None,
    smem_args: Mapping[str, Any] | None = None,
    cmem_args: Mapping[str, Any] | None = None,
    texmem_args: None = None,
    compiler: None = None,
    compiler_options: Sequence[str] | None = None,
    defines: Mapping[str, Any] | None = None,
    block_size_names: Sequence[str] | None = None,
    quiet: bool = False,
    log: None = None,
) -> list[Any]:
    """Launches one configuration once on this machine, and returns copies of the arguments as the kernel left them.

    `params` may be a `best_config`. It prints nothing, whatever `quiet` is. Raises InputError or KernelError.
    """
    from kernelfarm_worker.benches.user_kernel.single_run import RunFailed, run_once

    refuse_unsupported(texmem_args=texmem_args, compiler=compiler, log=log)
    configuration = configuration_in(params)
    call = KernelCall(
        kernel_name,
        kernel_source,
        problem_size,
        arguments,
        Parameters({name: [value] for name, value in configuration.items()}),
        divisors=(grid_div_x, grid_div_y, grid_div_z),
        lang=lang,
        smem_args=smem_args,
        cmem_args=cmem_args,
        compiler_options=compiler_options,
        defines=defines,
        block_size_names=block_size_names,
    )
    submission, own = checked_submission(kernel_name, call.job()), call.arguments
    listing = devices.chosen_listing(call.language, device, platform)
    try:
        contents = run_once(submission, solution_of(configuration), own.files, listing)
    except RunFailed as error:
        raise KernelError(f"{kernel_name} did not run: {error}") from None
    return [
        in_form_of(given, array_like(own.arrays[at], contents[own.names[at]])) if at in own.arrays else given
        for at, given in enumerate(own.given)
    ]


def _farm_options(farm: Any, verify: Any, device: Any, platform: Any, parallel: Any) -> dict[str, Any]:
    if not hasattr(farm, "submit_kernel"):
        raise InputError("farm must be a kernelfarm.Client")
    if verify is not None:
        raise InputError("verify is not supported with farm, as it can run only in this process. Give answer and atol")
    if platform is not None or not isinstance(device, str | None):
        raise InputError("with farm, platform is not supported, and device must be a part of a card model's name")
    if not (parallel is None or parallel is True):
        raise InputError("parallel is not supported with farm, which shares the work among its cards by itself")
    return {"on": (device,) if device else None}


def _joined(options: JobOptions, chosen: Mapping[str, Any], *, on_farm: bool) -> JobOptions:
    """Joins the caller's `options` with those that the other arguments chose."""
    own = options.model_dump(exclude_defaults=True)
    other_ways = dict.fromkeys(("budget_seconds", "max_kernels"), "strategy_options") | {"search": "strategy"}
    other_ways |= {"retime_of": "Client.retime"} | ({} if on_farm else {"on": "device"})
    for name, way in other_ways.items():
        if name in own:
            raise InputError(f"options: {name} is not supported here. Use {way}")
    with naming_mistakes():
        return JobOptions(**own | {name: value for name, value in chosen.items() if value is not None})
