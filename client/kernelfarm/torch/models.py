"""The products of a transformers model, found from its config alone: with no weights, and none of its own code."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers

from kernelfarm.torch.layers import matrix_bytes, obstacle
from kernelfarm.torch.model_configs import offline, read_config
from kernelfarm.torch.products import call_behind
from kernelfarm.torch.recording import Listener
from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.workloads.calls import Call, Ignored
from kernelfarm_kinds.workloads.type_names import in_letters
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_shared.errors import InputError, Mistake

_DTYPES = {"BBS": torch.bfloat16, "HHS": torch.float16, "SSS": torch.float32}
_MOST_LAYERS = 1000


class _WeightListener(Listener):
    """Keeps the products of the layers that `accelerate` can take, and counts the arithmetic of all on weights."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self._weights = {_storage(each): each for each in model.parameters() if each.dim() > 1}
        self.takeable = Workload()
        # By the obstacle to taking a layer, which is None if there is none.
        self.operations: Counter[tuple[str, str] | None] = Counter()
        # The part of the takeable ones that needs the backend for `torch.compile`, by the class of layer.
        self.compiled_only: Counter[str] = Counter()
        self._ran: set[torch.nn.Module] = set()
        self._counted: set[torch.nn.Module] = set()
        self._read: set[int] = set()

    @property
    def uncounted(self) -> set[str]:
        """The classes of the layers that ran with weight matrices, and whose arithmetic on them was not seen."""
        return {type(each).__name__ for each in self._ran - self._counted if matrix_bytes(each)}

    def idle(self, part: torch.nn.Module) -> Iterator[str]:
        """Gives the classes of the largest parts that have weight matrices and did not run, such as a vision tower."""
        if not self._read.isdisjoint(map(_storage, part.parameters())):
            for child in part.children():
                yield from self.idle(child)
        elif any(map(matrix_bytes, part.modules())):
            yield type(part).__name__

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._ran.update(layer for layer, _ in self.layers[-1:])
        self._read.update(_storage(each) for each in args if isinstance(each, torch.nn.Parameter))
        if operator is torch.ops.aten._local_scalar_dense.default and args[0].is_meta and args[0].dtype is torch.bool:
            # Models ask whether tokens are padding, or float16 has overflowed. Either answer gives the same products.
            return False
        return super().__torch_dispatch__(operator, types, args, kwargs)

    def hear_whole(self, call: Call) -> None:
        super().hear_whole(call)
        if self._count(call.problem_type.operations(*call.size[:4])):
            self.takeable.add(call)

    def hear(self, operator: str, arguments: dict[str, Any], result: Any) -> None:
        super().hear(operator, arguments, result)
        try:
            call = call_behind(operator, arguments, result)
        except Ignored:
            if operator == "convolution":
                self._count(2 * result.numel() * arguments["weight"][0].numel())
            elif operator == "_grouped_mm":
                self._count(2 * result.numel() * arguments["self"].shape[-1])
            return
        if operator == "_to_copy" and _storage(arguments["self"]) in self._weights:
            # A router may convert its weight first. The copy is kept, so that no other tensor gets its identity.
            self._weights[_storage(result)] = result
        # Any other product, as in attention or a rotary embedding, is of two activations.
        on_weights = any(_storage(each) in self._weights for each in arguments.values() if torch.is_tensor(each))
        if call is not None and on_weights:
            operations = call.problem_type.operations(*call.size[:4])
            if self._count(operations, can_be_rewritten=self._is_on_whole_matrix(operator, arguments, call)):
                self.takeable.add(call)

    def _is_on_whole_matrix(self, operator: str, arguments: dict[str, Any], call: Call) -> bool:
        """Says whether the product is one that the backend for `torch.compile` takes."""
        if operator not in ("mm", "addmm") or call.reads_c:
            return False
        weight = self._weights.get(_storage(factor := arguments["mat2"]))
        return isinstance(weight, torch.nn.Parameter) and weight.dim() == 2 and weight.numel() == factor.numel()

    def _count(self, operations: int, *, can_be_rewritten: bool = False) -> bool:
        """Returns whether the running layer can be taken."""
        # transformers wraps some functions in layers with no parameters, whose names say nothing.
        layer = next(each for each, _ in reversed(self.layers) if next(each.parameters(), None) is not None)
        self._counted.add(layer)
        found = obstacle(layer)
        if found and can_be_rewritten:
            self.compiled_only[type(layer).__name__] += operations
            found = None
        self.operations[found] += operations
        return found is None


def model_workload(name: str, token_counts: Sequence[int], type_name: str | None = None) -> Workload:
    """Returns the products that `accelerate` can take in one step of the model on each count of tokens."""
    model = _empty_model(name, type_name)
    listener = _WeightListener(model)
    for tokens in token_counts:
        # As in decoding, each sequence of the batch has one token, so the output layer sees them all.
        ids = torch.zeros(tokens, 1, dtype=torch.long, device="meta")
        inputs = {"input_ids": ids} | ({"decoder_input_ids": ids} if model.config.is_encoder_decoder else {})
        try:
            with torch.no_grad(), offline(), listener.listening():
                model(**inputs)
        except Exception as error:
            # The model's code may raise anything where it needs values, or other inputs than tokens.
            cause = f"{type(model).__name__} does not run on tokens without its weights ({_first_line(error)})"
            raise InputError(Mistake(f"{cause}. Run it under kernelfarm.torch.record instead", name)) from None
    workload, total = listener.takeable, listener.operations.total()
    share = listener.operations.pop(None, 0) / max(total, 1)
    workload.note(f"accelerate can take {share:.1%} of the arithmetic on {type(model).__name__}'s weights")
    for each, operations in listener.compiled_only.most_common():
        workload.note(f"{each}, with {operations / total:.1%}, is taken only under torch.compile with backend()")
    for found, operations in listener.operations.most_common():
        assert found is not None
        workload.note(f"{found[0]}, with {operations / total:.1%}, stays with PyTorch: {found[1]}")
    for each in sorted(listener.uncounted):
        workload.note(f"{each} stays with PyTorch, and is not in these shares: no product of its weights was seen")
    if idle := ", ".join(dict.fromkeys(listener.idle(model))):
        workload.note(f"these parts do not run on tokens alone, so they are not in the shares or the products: {idle}")
    return workload


def _empty_model(name: str, type_name: str | None) -> torch.nn.Module:
    try:
        config = read_config(name)
    except Exception as error:
        # The hub, JSON and each model's checks of its config all have errors of their own.
        message = f"cannot read its config ({_first_line(error)}). Give a model's name, or its folder with config.json"
        raise InputError(Mistake(message, name)) from None
    text = config.get_text_config()
    if any(getattr(each, "quantization_config", None) for each in (config, text)):
        raise InputError(Mistake("its weights are quantised. Load it, and run it under kernelfarm.torch.record", name))
    if (layers := getattr(text, "num_hidden_layers", 0)) > _MOST_LAYERS:
        raise InputError(Mistake(f"it has {layers:,} layers, and the limit is {_MOST_LAYERS:,}", name))
    classes = (getattr(transformers, str(each), None) for each in config.architectures or ())
    if (known := next((each for each in classes if getattr(each, "config_class", None) is type(config)), None)) is None:
        raise InputError(Mistake("its config's 'architectures' names no model that transformers has for it", name))
    if type_name is not None and in_letters(type_name).upper() not in _DTYPES:
        raise InputError(f"a model's --type is bf16, fp16 or fp32, not '{shortened(type_name)}'")
    dtype = _DTYPES[in_letters(type_name).upper()] if type_name else config.dtype or text.dtype or torch.float32
    try:
        with torch.device("meta"), offline():
            model = known._from_config(config, dtype=dtype).eval()
    except Exception as error:
        raise InputError(Mistake(f"it cannot be built from its config ({_first_line(error)})", name)) from None
    _keep_in_float(model, dtype)
    return model


def _keep_in_float(model: Any, dtype: torch.dtype) -> None:
    """Widens the weights that `from_pretrained` would load as float32, such as T5's `wo` in a float16 model."""
    kept = [*(model._keep_in_fp32_modules_strict or ())]
    if dtype is torch.float16:
        kept += model._keep_in_fp32_modules or ()
    for name, weight in model.named_parameters():
        if any(re.search(each.replace("*", ".*"), name) for each in kept):
            weight.data = weight.data.float()


def _storage(tensor: torch.Tensor) -> int:
    """Identifies the memory that a tensor is a view of. On `meta` there are no addresses."""
    return int(tensor.untyped_storage()._cdata)


def _first_line(error: Exception) -> str:
    # A KeyError's text is only the key, such as a misspelt activation.
    text = f"transformers does not know {error}" if isinstance(error, KeyError) else str(error)
    return text.strip().partition("\n")[0][:300]
