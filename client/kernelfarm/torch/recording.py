"""`kernelfarm.torch.record`."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch._C import DispatchKey
from torch._ops import HigherOrderOperator
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack, _pop_mode, _push_mode

from kernelfarm.torch import meta_attention, process_state
from kernelfarm.torch.layers import is_experts, obstacle, weights_of
from kernelfarm.torch.linear import LINEAR
from kernelfarm.torch.products import call_behind
from kernelfarm.torch.routes import Form
from kernelfarm.torch.weights import Obstacle, PlainWeight
from kernelfarm.writing import write_file
from kernelfarm_kinds.workloads.calls import Call, Ignored, problem_type_of
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_shared.errors import Mistake

# The operators of these namespaces only ask about tensors, mark time or move data.
_WITHOUT_PRODUCTS = re.compile("prims?|profiler|_?c10d.*|_dtensor")
_NAMES_OF_MULTIPLYING_LAYERS = re.compile("Linear|Conv1D|Experts")


class Recording(Workload):
    def save(self, path: str | Path) -> None:
        """Writes a table that `tune --workload` takes. What was ignored stands in comments below it."""
        write_file(Path(path), (self.table() + "".join(f"# {each}\n" for each in self.remarks)).encode())


class Listener(TorchDispatchMode):
    """Hears PyTorch's operators. It watches layers too, to name those whose work passes it by."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.recording = Recording()
        self._lock = threading.Lock()
        self._heard = 0
        # The layers that are running, outermost first, each with how much had been heard when it began.
        self.layers: list[tuple[torch.nn.Module, int]] = []
        # The quantised or expert layer that is running. It counts as a product of each form, whatever it runs inside.
        self._whole: tuple[torch.nn.Module, list[Form]] | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        with (
            process_state.prepared(_is_listening),
            register_module_forward_pre_hook(self._layer_begins),
            register_module_forward_hook(self._layer_ends, always_call=True),
            self,
        ):
            yield

    def __enter__(self) -> Self:
        """Leaves PyTorch's global flags to `process_state`, because threads would restore them out of order."""
        _push_mode(self)
        return self

    def __exit__(self, *_: object) -> None:
        _pop_mode()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(operator, HigherOrderOperator):
            self._ignore(f"the inside of {operator.name()}")
            return operator(*args, **kwargs)
        if any(map(_is_wrapper, types)):
            # A wrapper, such as a jagged tensor, goes first. We then hear what it does with its plain tensors.
            return NotImplemented
        namespace, _, name = operator._schema.name.partition("::")
        with self:
            if operator is LINEAR:
                return torch.nn.functional.linear(*args[:3])
            if operator is meta_attention.ATTENTION and args[0].is_meta:
                return meta_attention.fused_on_meta(*args, **kwargs)
            # In inference mode, operators such as linear arrive whole. Python's own decompositions round otherwise.
            if namespace == "aten" and _is_composite(operator, args):
                return operator._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        result = _run(operator, args, kwargs)
        arguments = dict(zip((each.name for each in operator._schema.arguments), args, strict=False)) | kwargs
        if self._whole:
            return result
        if namespace == "aten":
            self.hear(name, arguments, result)
        elif not _WITHOUT_PRODUCTS.fullmatch(namespace):
            self._ignore(f"the inside of {namespace}::{name}")
        return result

    def hear(self, operator: str, arguments: dict[str, Any], result: Any) -> None:
        """Takes note of one of PyTorch's own operators."""
        try:
            if call := call_behind(operator, arguments, result):
                self._add(call)
        except Ignored as reason:
            self._ignore(str(reason))

    def _add(self, call: Call) -> None:
        with self._lock:
            self._heard += 1
            self.recording.add(call)

    def _ignore(self, reason: str, *, heard: bool = True) -> None:
        with self._lock:
            self._heard += heard
            self.recording.ignore(Mistake(reason))

    def _layer_begins(self, layer: torch.nn.Module, inputs: tuple[Any, ...]) -> None:
        if self in _get_current_dispatch_mode_stack():
            self.layers.append((layer, self._heard))
            if not self._whole and (isinstance(layer, torch.nn.Linear) or is_experts(layer)):
                self._note_forms(layer, next((each.dtype for each in inputs if torch.is_tensor(each)), None))
        elif _multiplies(layer):
            self._ignore(f"{type(layer).__name__} on another thread", heard=False)

    def _note_forms(self, layer: torch.nn.Module, dtype: torch.dtype | None) -> None:
        try:
            weights = weights_of(layer, dtype or torch.bfloat16).values()
            if forms := [each.form for each in weights if not isinstance(each, PlainWeight)]:
                self._whole = layer, forms
        except Obstacle as found:
            # Many wrapped weights are converted, and then multiplied as plain tensors.
            if _is_wrapper(kind := type(layer._parameters.get("weight"))):
                self.recording.note(f"accelerate cannot take a layer with a {kind.__name__}: {found.args[1]}")
            elif is_experts(layer):
                self.recording.note(f"accelerate cannot take {found.args[0]}: {found.args[1]}")

    def hear_whole(self, call: Call) -> None:
        """Takes note of a product of the quantised or expert layer that is running."""
        self._add(call)

    def _add_whole(self, forms: list[Form], result: torch.Tensor) -> None:
        try:
            if not result.numel():
                raise Ignored("an empty product")
            for form in forms:
                size = form.size(result.numel() // forms[-1].outputs * form.chosen)
                self.hear_whole(Call(problem_type_of(form.type, form.transposes), size, reads_c=False))
        except Ignored as reason:
            self._ignore(str(reason))

    def _layer_ends(self, layer: torch.nn.Module, inputs: Any, result: Any) -> None:
        """The result is None if the layer raised an exception, as checkpointing does to end a recomputation."""
        if self.layers and self.layers[-1][0] is layer and self in _get_current_dispatch_mode_stack():
            if self._whole and self._whole[0] is layer:
                (_, forms), self._whole = self._whole, None
                if result is not None:
                    self._add_whole(forms, result)
            _, heard_before = self.layers.pop()
            # Kernels in Triton, or behind ctypes, go round PyTorch's dispatcher. A plain layer is silent only where
            # selective checkpointing has kept its result.
            if self._heard == heard_before and result is not None and _multiplies(layer) and obstacle(layer):
                self._ignore(f"the inside of {type(layer).__name__}")


def _run(operator: Any, args: Any, kwargs: Any) -> Any:
    if (
        operator is torch.ops.aten._grouped_mm.default
        and args[0].is_meta
        and args[0].dtype in (torch.half, torch.float)
    ):
        # On `meta` it takes only bfloat16, though a card takes other types too.
        x, weights, *others = args
        return x.new_empty(operator(_as_bfloat16(x), _as_bfloat16(weights), *others, **kwargs).shape)
    return operator(*args, **kwargs)


def _as_bfloat16(tensor: torch.Tensor) -> torch.Tensor:
    """Keeps the strides in bytes, whose alignment PyTorch checks."""
    strides = [each if each == 1 else each * tensor.element_size() // 2 for each in tensor.stride()]
    return tensor.new_empty_strided(tensor.shape, strides, dtype=torch.bfloat16)


def _is_listening() -> bool:
    return any(isinstance(each, Listener) for each in _get_current_dispatch_mode_stack())


def _is_wrapper(tensor_class: type) -> bool:
    return hasattr(tensor_class, "__tensor_flatten__")


def _multiplies(layer: torch.nn.Module) -> bool:
    """Says whether the layer's class is named as those are that multiply by weights."""
    return any(_NAMES_OF_MULTIPLYING_LAYERS.search(each.__name__) for each in type(layer).__mro__)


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
    listener = Listener()
    recording = listener.recording
    try:
        with listener.listening():
            yield recording
    except BaseException as error:
        # A run that fails at once must not replace the last file with an empty one.
        if path is not None and recording.products:
            recording.note(f"the recording was cut short by {type(error).__name__}")
            recording.save(path)
        raise
    if not recording.products:
        recording.note("no product was seen. record hears only PyTorch's operators, and only on its own thread")
    if path is not None:
        recording.save(path)
