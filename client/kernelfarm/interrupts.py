"""Makes Ctrl-C stop a command wherever it lands.

Python raises KeyboardInterrupt in whatever code is running. If that is a finalizer, or an extension module that clears
errors, the exception is dropped and the program runs on.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

# This is time enough for the main thread to leave the code that dropped the exception.
_REPEAT_SECONDS = 0.05


@contextmanager
def heeding_ctrl_c() -> Iterator[None]:
    """Ends the block with KeyboardInterrupt after Ctrl-C, unless the program handles that signal itself."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed = ended = False

    class Interrupt(KeyboardInterrupt):
        def __del__(self) -> None:
            # An exception that is on its way out of the block lives until the block has ended.
            if not ended:
                threading.Timer(_REPEAT_SECONDS, repeat, [threading.main_thread().ident]).start()

    def repeat(thread: int) -> None:
        if not ended:
            signal.pthread_kill(thread, signal.SIGINT)

    def interrupt(_number: int, _frame: FrameType | None) -> NoReturn:
        nonlocal pressed
        pressed = True
        raise Interrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        ended = True
        if signal.getsignal(signal.SIGINT) is interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        # A library may have turned the exception into one of its own, such as ImportError.
        if pressed:
            raise KeyboardInterrupt from None
