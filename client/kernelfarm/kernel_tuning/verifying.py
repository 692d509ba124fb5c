"""Lets the bench ask the user's `verify` function, which stays in the user's process."""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

import numpy as np

from kernelfarm.kernel_tuning.arguments import Arguments
from kernelfarm.kernel_tuning.arrays import array_like, on_host
from kernelfarm_shared.errors import InputError
from kernelfarm_worker.processes import answering


class Verifier:
    """Calls `verify(answer, outputs, atol=)`. With an answer, `outputs` has None wherever the answer has."""

    def __init__(
        self, verify: Callable[..., Any], arguments: Arguments, answer: Sequence[Any] | None, atol: Any
    ) -> None:
        if not callable(verify):
            raise InputError("verify must be a function of the answer and the outputs")
        # No other job has this name, so none takes over the verdicts of a function that may have changed since.
        self.name = f"verify-{uuid4().hex}"
        self._verify, self._arguments, self._answer = verify, arguments, answer
        self._keywords = {"atol": atol} if "atol" in inspect.signature(verify).parameters else {}
        self._shown = [at for at in arguments.arrays if answer is None or answer[at] is not None]
        if not self._shown:
            raise InputError("verify would see no output. Give an answer for an array, or leave answer out to see all")
        self.array_names = tuple(arguments.names[at] for at in self._shown)
        # Each card has a thread, and the user's function does not expect to run twice at once.
        self._lock = threading.Lock()
        self._error: BaseException | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Answers the bench. An exception in the user's function stops the worker, and is raised from here."""
        try:
            with answering(self.name, self._complaint):
                yield
        except Exception:
            if self._error is None:
                raise
        self.raise_its_error()

    def raise_its_error(self) -> None:
        if self._error:
            raise self._error

    def _complaint(self, parts: Sequence[bytes]) -> str:
        outputs: list[Any] = [None] * len(self._arguments.given)
        for at, content in zip(self._shown, parts, strict=True):
            outputs[at] = array_like(self._arguments.arrays[at], content)
        with self._lock:
            try:
                # The function may change its copies.
                answer = None if self._answer is None else list(map(_copied, self._answer))
                verdict = self._verify(answer, outputs, **self._keywords)
                if verdict is None:
                    raise InputError("verify returned None. It must return True for a right result, and else False")
                return "" if verdict else "verify returned False"
            except BaseException as error:
                self._error = self._error or error
                raise


def _copied(expected: Any) -> Any:
    array = on_host(expected)
    return None if expected is None else np.array(expected if array is None else array)
