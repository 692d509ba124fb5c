"""Checks a kernel on a size that the farm may never have run it on, against the layer's own result."""

import torch

from kernelfarm.torch.candidates import Candidates
from kernelfarm.torch.routes import Form, Route
from kernelfarm.torch.weights import Weight
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_runtime.library.tensors import TensorGemm

# How far another order of sums may move an element, as a share of the largest. A wrong one is off by about a quarter.
_TOLERANCES = {"H": 2**-4, "BBS": 2**-5, "X": 2**-7, "HHS": 2**-8, "S": 2**-14, "C": 2**-14, "D": 2**-40, "Z": 2**-40}
_QUANTISED_TOLERANCE = 2**-5
# The result is followed by these, which a kernel that overruns the last token would write to.
_GUARD_ROWS = 8


def checked_route(
    card: TensorGemm, candidates: Candidates, kernel: str, weight: Weight, x: torch.Tensor, expected: torch.Tensor
) -> Route:
    """Raises DeviceError if the kernel cannot run on x, or gives another result than expected."""
    if (arrangement := candidates.arrangement(kernel, len(x))) is None:
        raise DeviceError(f"the kernel {kernel} was built for other sizes")
    route = Route(card, card.kernel(arrangement))
    check(route, f"the kernel {kernel}", weight, x, expected)
    return route


def check(route: Route, subject: str, weight: Weight, x: torch.Tensor, expected: torch.Tensor) -> None:
    """Raises DeviceError, which blames the `subject`, if the result is not the expected one."""
    if expected.dtype != weight.dtype:
        raise DeviceError(f"the layer gives {expected.dtype} for an input of {weight.dtype}, and our kernels do not")
    # Fresh memory may still hold another kernel's right answer.
    memory = expected.new_full((len(x) + _GUARD_ROWS, weight.form.outputs), torch.nan)
    out, guard = memory[: len(x)], memory[len(x) :]
    weight.ours(route, x, out)
    if not is_close(out, expected, weight.form) & guard.isnan().all():
        raise DeviceError(f"{subject} gave another result than PyTorch")


def is_close(out: torch.Tensor, expected: torch.Tensor, form: Form) -> torch.Tensor:
    """Says whether another order of sums explains the difference. It overwrites `out`."""
    tolerance = _TOLERANCES.get(form.letters.removesuffix("+grouped"), _QUANTISED_TOLERANCE)
    return out.sub_(expected).abs().max() <= tolerance * expected.abs().max()
