"""The products of a transformers model, found from its config alone: with no weights, and none of its own code."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from kernelfarm.torch.layers import matrix_bytes, obstacle
from kernelfarm.torch.products import call_behind
from kernelfarm.torch.recording import Listener
from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.workloads.calls import Ignored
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
        self._ran: set[torch.nn.Module] = set()
        self._counted: set[torch.nn.Module] = set()

    @property
    def uncounted(self) -> set[str]:
        """The classes of the layers that ran with weight matrices, and whose arithmetic on them was not seen."""
        return {type(each).__name__ for each in self._ran - self._counted if matrix_bytes(each)}

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._ran.update(layer for layer, _ in self.layers[-1:])
        if operator is not torch.ops.aten._grouped_mm.default:
            return super().__torch_dispatch__(operator, types, args, kwargs)
        # On `meta` it takes only bfloat16, though a card takes other types too.
        x, weights, *others = args
        result = operator(x.bfloat16(), weights.bfloat16(), *others, **kwargs or {}).to(x.dtype)
        self._count(2 * result.numel() * x.shape[-1])
        return result

    def hear(self, operator: str, arguments: dict[str, Any], result: Any) -> None:
        super().hear(operator, arguments, result)
        try:
            call = call_behind(operator, arguments, result)
        except Ignored:
            if operator == "convolution":
                self._count(2 * result.numel() * arguments["weight"][0].numel())
            return
        if operator == "_to_copy" and _storage(arguments["self"]) in self._weights:
            # A router may convert its weight first. The copy is kept, so that no other tensor gets its identity.
            self._weights[_storage(result)] = result
        # Any other product, as in attention or a rotary embedding, is of two activations.
        on_weights = any(_storage(each) in self._weights for each in arguments.values() if torch.is_tensor(each))
        if call is not None and on_weights and self._count(call.problem_type.operations(*call.size[:4])):
            self.takeable.add(call)

    def _count(self, operations: int) -> bool:
        """Returns whether the running layer can be taken."""
        layer, _ = self.layers[-1]
        self._counted.add(layer)
        found = obstacle(layer)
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
            with torch.no_grad(), listener.listening():
                model(**inputs)
        except Exception as error:
            # The model's code may raise anything where it needs values, or other inputs than tokens.
            cause = f"{type(model).__name__} does not run on tokens without its weights ({_first_line(error)})"
            raise InputError(Mistake(f"{cause}. Run it under kernelfarm.torch.record instead", name)) from None
    workload, total = listener.takeable, listener.operations.total()
    share = listener.operations.pop(None, 0) / max(total, 1)
    workload.note(f"accelerate can take {share:.1%} of the arithmetic on {type(model).__name__}'s weights")
    for found, operations in listener.operations.most_common():
        assert found is not None
        workload.note(f"{found[0]}, with {operations / total:.1%}, stays with PyTorch: {found[1]}")
    for each in sorted(listener.uncounted):
        workload.note(f"{each} stays with PyTorch, and is not in these shares: no product of its weights was seen")
    return workload


def _empty_model(name: str, type_name: str | None) -> torch.nn.Module:
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        # The hub, JSON and each model's checks of its config all have errors of their own.
        message = f"cannot read its config ({_first_line(error)}). Give a model's name, or its folder with config.json"
        raise InputError(Mistake(message, name)) from None
    if getattr(config, "quantization_config", None):
        raise InputError(Mistake("its weights are quantised, and kernelfarm has no kernels for those", name))
    if (layers := getattr(config.get_text_config(), "num_hidden_layers", 0)) > _MOST_LAYERS:
        raise InputError(Mistake(f"it has {layers:,} layers, and the limit is {_MOST_LAYERS:,}", name))
    classes = (getattr(transformers, str(each), None) for each in config.architectures or ())
    if (known := next((each for each in classes if getattr(each, "config_class", None) is type(config)), None)) is None:
        raise InputError(Mistake("its config's 'architectures' names no model that transformers has for it", name))
    if type_name is not None and in_letters(type_name).upper() not in _DTYPES:
        raise InputError(f"a model's --type is bf16, fp16 or fp32, not '{shortened(type_name)}'")
    dtype = _DTYPES[in_letters(type_name).upper()] if type_name else config.dtype or torch.float32
    # A config may name kernels on the hub for these, which transformers would fetch and run.
    config._attn_implementation = config._experts_implementation = None
    try:
        with torch.device("meta"):
            return known._from_config(config, dtype=dtype).eval()
    except Exception as error:
        raise InputError(Mistake(f"it cannot be built from its config ({_first_line(error)})", name)) from None


def _storage(tensor: torch.Tensor) -> int:
    """Identifies the memory that a tensor is a view of. On `meta` there are no addresses."""
    return int(tensor.untyped_storage()._cdata)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
