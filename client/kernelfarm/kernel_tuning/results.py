"""A job's measurements, as the `results` and the `env` that Kernel Tuner returns."""

from collections.abc import Sequence
from typing import Any

from kernelfarm.kernel_tuning.errors import KernelError
from kernelfarm.kernel_tuning.metrics import Metrics, Objective, Result
from kernelfarm.kernel_tuning.parameters import Parameters
from kernelfarm.kernel_tuning.running import EndedJob
from kernelfarm_kinds.user_kernels.definition import KernelJob
from kernelfarm_kinds.user_kernels.kind import NOT_VALIDATED
from kernelfarm_kinds.user_kernels.recordings import kernel_tuner_error
from kernelfarm_shared.canonical import canonical_json
from kernelfarm_shared.jobs import JobState
from kernelfarm_shared.phrases import counted
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.spaces import as_if_raced
from kernelfarm_shared.views import MeasurementView

Env = dict[str, Any]


def results_of(
    ended: EndedJob, job: KernelJob, parameters: Parameters, metrics: Metrics, objective: Objective
) -> tuple[list[Result], Env]:
    """Returns the results of every card model, and the `env` of the best. Raises KernelError if none has a winner."""
    verdicts = _verdicts(ended.measurements, parameters)
    totals = _total_timings(ended)
    measured = sum(not each.reused_from for each in verdicts)
    shares = {name: total / max(measured, 1) for name, total in totals.items()}
    winners = {(each.environment, each.kernel_hash) for each in ended.job.winners}
    won = {
        (x.environment, x.purpose): x.time_ns for x in ended.measurements if (x.environment, x.kernel_hash) in winners
    }
    results = []
    for each in verdicts:
        winners_times = won.get((each.environment, "screen")), won.get((each.environment, "race"))
        result = parameters.configuration(each.solution) | _measured(each, *winners_times)
        result |= dict.fromkeys(shares, 0.0) if each.reused_from else shares
        if each.outcome is Outcome.OK:
            metrics.add_to(result)
        result |= {"timestamp": str(each.created_at), "outcome": each.outcome.value, "detail": _detail(each)}
        results.append(result | {"environment": each.environment})
    if ended.job.state is not JobState.DONE or not ended.job.winners:
        raise KernelError(_why_no_winner(ended, verdicts), results)

    notes = [each for each in ended.job.notes if each != NOT_VALIDATED]
    notes += [f"{run.environment}: {run.failure}" for run in ended.job.runs if run.failure]
    devices: list[Env] = []
    for winner in ended.job.winners:
        own = [pair for pair in zip(verdicts, results, strict=True) if pair[0].environment == winner.environment]
        valid = [result for verdict, result in own if verdict.outcome is Outcome.OK]
        best = next(result for verdict, result in own if _key(verdict) == canonical_json(winner.solution))
        ties = winner.ties
        if not objective.ranks_as_time_does(valid):
            best, ties = objective.best_of(valid), 0
            notes.append(
                f"{objective.name} does not rank as time does, so best_config is the result with the best "
                f"{objective.name}. The search and the final race went by time"
            )
        devices.append(_described(ended, winner.environment) | {"best_config": best, "ties": ties})
    best = objective.best_of([each["best_config"] for each in devices])
    env = next(each for each in devices if each["best_config"] is best).copy()
    env |= {"devices": devices, "job": ended.job.id, "validated": job.data.is_validated}
    env |= {"notes": list(dict.fromkeys(notes)), "compiler_options": list(job.code.options)}
    return results, env | {f"total_{name}": total for name, total in totals.items()}


def _verdicts(measurements: Sequence[MeasurementView], parameters: Parameters) -> list[MeasurementView]:
    """Returns one measurement for each environment and configuration, in the order of the space.

    A finalist's race comes after its screen, and so it counts.
    """
    latest = {(each.environment, _key(each)): each for each in measurements}
    return sorted(latest.values(), key=lambda each: (each.environment, parameters.position(each.solution)))


def _key(measurement: MeasurementView) -> str:
    return canonical_json(measurement.solution)


def _measured(measurement: MeasurementView, winners_screen_ns: int | None, winners_race_ns: int | None) -> Result:
    if measurement.outcome is not Outcome.OK or measurement.time_ns is None:
        return {"__error__": kernel_tuner_error(measurement.outcome)}
    # Old samples may have been pruned.
    samples = measurement.samples_ns or [measurement.time_ns]
    time_ns: float = measurement.time_ns
    if measurement.purpose == "screen" and winners_race_ns:
        time_ns = as_if_raced(time_ns, winners_screen_ns, winners_race_ns)
    return {"time": time_ns / 1e6, "times": [each / 1e6 for each in samples]}


def _total_timings(ended: EndedJob) -> dict[str, float]:
    """Returns where the devices' time went, in milliseconds. The search runs beside them, and takes none of it."""
    spent = ended.job.spent
    return {
        "compile_time": 1000 * spent.compiling,
        "verification_time": 1000 * spent.validating,
        "benchmark_time": 1000 * spent.timing,
        "strategy_time": 0.0,
        "framework_time": 1000 * spent.idle,
    }


def _detail(measurement: MeasurementView) -> str:
    if measurement.outcome is Outcome.COMPILE_ERROR:
        return max(measurement.detail, measurement.build_log, key=len)
    return measurement.detail


def _described(ended: EndedJob, name: str) -> Env:
    environment = ended.environments[name]
    return {
        "device_name": environment.device_model,
        "driver_version": environment.driver,
        "compiler": environment.compiler,
        "environment": name,
    }


def _why_no_winner(ended: EndedJob, verdicts: Sequence[MeasurementView]) -> str:
    job = ended.job
    if job.state is JobState.CANCELLED:
        return f"job {job.id} was cancelled"
    if not verdicts or any(each.outcome is Outcome.OK for each in verdicts):
        return f"job {job.id} failed: {job.failure}"
    by_outcome: dict[Outcome, list[MeasurementView]] = {}
    for each in verdicts:
        by_outcome.setdefault(each.outcome, []).append(each)
    lines = [f"{job.name} has no valid configuration."]
    for outcome, (first, *others) in by_outcome.items():
        count = counted(1 + len(others), "configuration")
        lines += [f"{count} ended in {outcome}. The first is {first.solution_text}:", _detail(first)]
    return "\n".join(lines)
