"""What recording changes for the whole process. The first recording to begin sets it, and the last to end restores it.

Recordings on two threads may end in any order. If each restored what it found, torch.compile would stay off for good.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from kernelfarm.torch import meta_attention

_lock, _changes = threading.Lock(), ExitStack()
_recordings = 0


@contextmanager
def prepared(is_listening: Callable[[], bool]) -> Iterator[None]:
    global _recordings
    try:
        with _lock:
            _recordings += 1
            if _recordings == 1:
                # Compiled code would hide its products.
                _changes.enter_context(torch.compiler.set_stance("force_eager"))
                _changes.enter_context(meta_attention.registered(is_listening))
                _changes.enter_context(_flags_of_a_dispatch_mode())
                _changes.enter_context(_no_warning_of_our_hooks())
        yield
    finally:
        with _lock:
            _recordings -= 1
            if not _recordings:
                _changes.close()


@contextmanager
def _flags_of_a_dispatch_mode() -> Iterator[None]:
    """Entering a mode sets global flags, and puts it on the thread's stack. This does only the first."""
    with TorchDispatchMode() as mode:
        _pop_mode()
        try:
            yield
        finally:
            _push_mode(mode)


@contextmanager
def _no_warning_of_our_hooks() -> Iterator[None]:
    """`catch_warnings` would also drop the filters that the recorded code adds."""
    warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global hooks")
    ours = warnings.filters[0]
    try:
        yield
    finally:
        if ours in warnings.filters:
            warnings.filters.remove(ours)  # type: ignore[attr-defined]
