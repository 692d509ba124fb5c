"""What `tune_kernel` and `run_kernel` raise and warn of, apart from InputError."""

import inspect
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelfarm.errors import FarmError


class KernelError(FarmError, RuntimeError):
    """No configuration of the kernel is valid. `results` has those that were tried."""

    def __init__(self, message: str, results: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


class KernelWarning(UserWarning):
    """The call goes on, but may not do what was meant."""


def warn(text: str) -> None:
    """The warning names the user's line, so that Python shows it for each call in a script."""
    level, frame = 1, inspect.currentframe()
    while frame and Path(frame.f_code.co_filename).parent == Path(__file__).parent:
        level, frame = level + 1, frame.f_back
    warnings.warn(text, KernelWarning, stacklevel=level)
