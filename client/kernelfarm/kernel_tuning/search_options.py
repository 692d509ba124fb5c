"""Translates Kernel Tuner's strategies and their options into the options of a job."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

from kernelfarm.kernel_tuning.parameters import Parameters
from kernelfarm_kinds.user_kernels.space import MOST_EXHAUSTIVE_CONFIGURATIONS
from kernelfarm_kinds.user_kernels.strategies import SEARCH_OF_STRATEGY
from kernelfarm_shared.errors import InputError

SEARCH_OF = SEARCH_OF_STRATEGY | {each: each for each in ("exhaustive", "random", "model")}
_DEFAULT_FRACTION = 0.1
_DEFAULT_GUIDED_KERNELS = 200


def search_options(strategy: Any, strategy_options: Any, parameters: Parameters) -> dict[str, Any]:
    """Returns the fields of `JobOptions` that choose the search and end it."""
    if strategy is not None and not (isinstance(strategy, str) and strategy in SEARCH_OF):
        raise InputError(f"strategy={strategy!r:.60} is not supported. There are {', '.join(SEARCH_OF)}")
    if not isinstance(strategy_options or {}, Mapping):
        raise InputError("strategy_options must be a dict, such as {'max_fevals': 100}")
    given = {name: value for name, value in (strategy_options or {}).items() if value is not None}
    search = SEARCH_OF[strategy] if strategy else "model" if given else "exhaustive"
    known = ["max_fevals", "time_limit", *(["fraction"] if search == "random" else [])]
    for name, value in given.items():
        if name not in known:
            raise InputError(f"strategy_options: {name} is not supported. This search takes {', '.join(known)}")
        most = 1 if name == "fraction" else math.inf
        if not (isinstance(value, numbers.Real) and math.isfinite(value) and 0 < float(value) <= most):
            limit = " and at most 1" if name == "fraction" else ""
            raise InputError(f"strategy_options: {name} must be a number above 0{limit}, not {value!r:.40}")
    seconds = float(given["time_limit"]) if "time_limit" in given else None
    return {"search": search, "budget_seconds": seconds, "max_kernels": _max_kernels(search, given, parameters)}


def _max_kernels(search: str, given: Mapping[str, Any], parameters: Parameters) -> int | None:
    if "max_fevals" in given:
        return min(math.ceil(given["max_fevals"]), parameters.count)
    if "fraction" in given or (search == "random" and not given):
        return max(1, math.ceil(given.get("fraction", _DEFAULT_FRACTION) * parameters.allowed_count))
    if given:
        return None
    if search == "model":
        return _DEFAULT_GUIDED_KERNELS
    # Without a count, so large a space would get a budget.
    return parameters.count if parameters.count > MOST_EXHAUSTIVE_CONFIGURATIONS else None
