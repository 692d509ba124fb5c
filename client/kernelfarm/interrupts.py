"""Makes Ctrl-C stop the work wherever it lands.

Python raises KeyboardInterrupt in whatever code is running. If that is a finalizer, or an extension module that clears
errors, the exception is dropped and the program runs on. So a press is repeated until the work has ended.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_REPEAT_SECONDS = 0.1


class _Interrupt(KeyboardInterrupt):
    """Once a plain KeyboardInterrupt has passed through `exec`, Python ends by the signal, even if it is caught."""


class _Handler:
    """Raises KeyboardInterrupt for each press, and for a repeat only if no exception is on its way out."""

    def __init__(self) -> None:
        self.pressed = False
        self._is_repeat = False
        self._callers_exception = sys.exception()
        self._ended = threading.Event()
        self._repeater = threading.Thread(target=self._repeat, args=[threading.get_ident()], daemon=True)

    def __call__(self, _number: int, _frame: FrameType | None) -> None:
        is_repeat, self._is_repeat = self._is_repeat, False
        if not self.pressed:
            self.pressed = True
            self._repeater.start()
        is_cleaning_up = self._ended.is_set() or sys.exception() is not self._callers_exception
        if not (is_repeat and is_cleaning_up):
            raise _Interrupt

    def stop_repeating(self) -> None:
        self._ended.set()
        if self._repeater.is_alive():
            self._repeater.join()

    def _repeat(self, thread: int) -> None:
        while not self._ended.wait(_REPEAT_SECONDS):
            self._is_repeat = True
            signal.pthread_kill(thread, signal.SIGINT)


@contextmanager
def heeding_ctrl_c() -> Iterator[None]:
    """Ends the block with KeyboardInterrupt after Ctrl-C, unless the program handles that signal itself."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    handler = _Handler()
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        handler.stop_repeating()
        if signal.getsignal(signal.SIGINT) is handler:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        # A library may have turned the exception into one of its own, such as ImportError.
        if handler.pressed:
            raise KeyboardInterrupt
