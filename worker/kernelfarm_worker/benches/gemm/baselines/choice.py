"""Finds the library that can compute a product, and believes its time only if it gives the right answer."""

import logging
import os
from collections.abc import Mapping
from functools import cache
from typing import Any, Protocol

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from kernelfarm_runtime.cuda.driver import CudaError
from kernelfarm_worker.benches.bench import Baseline
from kernelfarm_worker.benches.clblast.library import LibraryMissing, StatusError
from kernelfarm_worker.benches.gemm.baselines.call import Call, Unavailable
from kernelfarm_worker.benches.gemm.baselines.clblast import ClblastGemm
from kernelfarm_worker.benches.gemm.baselines.cublas import CublasGemm

log = logging.getLogger(__name__)

SETTING = "KERNELFARM_BASELINE"
# It only has to tell a misunderstood call from rounding, which is coarse where sums are halves.
_LARGEST_DIFFERENCE = 0.1


class VendorGemm(Baseline, Protocol):
    def first_column(self) -> NDArray[Any]:
        """Of D, after one product."""


def baselines_are_wanted() -> bool:
    return os.environ.get(SETTING, "").lower() not in ("off", "none", "false", "0")


def vendor_gemm(call: Call, first_column: NDArray[Any]) -> Baseline | None:
    """`first_column` is what a validated kernel gives."""
    makers: Mapping[str, Any] = {"cuBLAS": CublasGemm, "CLBlast": ClblastGemm}
    for name, make in makers.items():
        try:
            gemm: VendorGemm = make(call)
            if agrees(first_column, gemm.first_column()):
                return gemm
            _warn_once(f"{name} is no baseline for {call.product.problem_type.name}: it gives another result")
        except (Unavailable, LibraryMissing):
            continue
        except (CudaError, StatusError, cl.Error) as error:
            _warn_once(f"{name} is no baseline for {call.product.problem_type.name}: {error}")
    return None


def agrees(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    ours, theirs = ours.astype(np.complex128), theirs.astype(np.complex128)
    finite = np.isfinite(ours)
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm((ours - theirs)[finite]) <= _LARGEST_DIFFERENCE * np.linalg.norm(ours[finite]))


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
