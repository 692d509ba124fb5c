"""What `tune_kernel` prints when its job has ended."""

import numbers
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

from kernelfarm.kernel_tuning.metrics import Result
from kernelfarm.kernel_tuning.results import Env
from kernelfarm.terminal import say
from kernelfarm_shared.phrases import figure

_DETAIL_WIDTH = 200


def print_results(
    results: Sequence[Result], env: Env, parameters: Sequence[str], metrics: Sequence[str], *, verbose: bool
) -> None:
    """Prints a line for each configuration, and the best. With `verbose`, a failure gets its whole detail."""
    for device in env["devices"]:
        own = [each for each in results if each["environment"] == device["environment"]]
        lines = [_line(each, parameters, metrics, verbose=verbose) for each in own]
        counts = ", ".join(f"{count:,} {name}" for name, count in Counter(each["outcome"] for each in own).items())
        best = _line(device["best_config"], parameters, metrics, verbose=verbose)
        if device["ties"]:
            best += f" (tied with {device['ties']} more: the race could not tell them apart)"
        validation = "" if env["validated"] else ", not validated"
        say("\n".join([*lines, f"Best on {device['device_name']} ({counts}{validation}):", best]), stderr=False)
    for note in env["notes"]:
        say(f"note: {note}", stderr=False)


def _line(result: Result, parameters: Sequence[str], metrics: Sequence[str], *, verbose: bool) -> str:
    parts = [f"{name}={result[name]}" for name in parameters]
    if "time" in result:
        parts += [f"time={figure(result['time'])}ms", *(f"{name}={_metric(result[name])}" for name in metrics)]
    else:
        detail = result["detail"] if verbose else textwrap.shorten(result["detail"], _DETAIL_WIDTH)
        parts.append(f"{result['outcome']}: {detail}")
    return ", ".join(parts)


def _metric(value: Any) -> str:
    is_figure = isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral) and float(value) > 0
    return figure(float(value)) if is_figure else str(value)
