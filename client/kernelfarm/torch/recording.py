"""`kernelfarm.torch.record`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import HigherOrderOperator
from torch.utils._python_dispatch import TorchDispatchMode

from kernelfarm.torch.products import call_behind
from kernelfarm.writing import write_file
from kernelfarm_kinds.workloads.calls import Ignored
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_shared.errors import Mistake


class Recording(Workload):
    def save(self, path: str | Path) -> None:
        """As a table that `tune --workload` takes. What was ignored stands in comments below it."""
        write_file(Path(path), (self.table() + "".join(f"# {each}\n" for each in self.remarks)).encode())


class _Listener(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(operator, HigherOrderOperator):
            self._recording.ignore(Mistake(f"the inside of {operator.name()}"))
            return operator(*args, **kwargs)
        if any(hasattr(each, "__tensor_flatten__") for each in types):
            # A wrapper, such as a jagged tensor, goes first. We then hear what it does with its plain tensors.
            return NotImplemented
        namespace, _, name = operator._schema.name.partition("::")
        with self:
            if namespace == "kernelfarm":
                return torch.nn.functional.linear(*args[:3])
            # In inference mode, operators such as linear arrive whole. Python's own decompositions round otherwise.
            if namespace == "aten" and _is_composite(operator, args):
                return operator._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        result = operator(*args, **kwargs)
        arguments = dict(zip((each.name for each in operator._schema.arguments), args, strict=False)) | kwargs
        try:
            if namespace == "aten" and (call := call_behind(name, arguments, result)):
                self._recording.add(call)
        except Ignored as reason:
            self._recording.ignore(Mistake(str(reason)))
        return result


def _is_composite(operator: Any, args: Any) -> bool:
    """Whether PyTorch would run it on these tensors by calling other operators."""
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    if not torch._C._dispatch_has_kernel(operator.name()) or not has_kernel(DispatchKey.CompositeImplicitAutograd):
        return False
    tensors = [each for each in args if isinstance(each, torch.Tensor)]
    if any(each.is_nested or each.layout is not torch.strided for each in tensors):
        return False
    return not any(
        has_kernel(torch._C._dispatch_key_for_device(each.device.type)) for each in tensors if not each.is_meta
    )


@contextmanager
def record(path: str | Path | None = None) -> Iterator[Recording]:
    """Notes the matrix products that this thread runs, on any device. With a `path`, it saves them at the end."""
    recording = Recording()
    # Compiled code would hide its products.
    with torch.compiler.set_stance("force_eager"), _Listener(recording):
        yield recording
    if path is not None:
        recording.save(path)
