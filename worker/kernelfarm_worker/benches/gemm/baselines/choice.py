"""Finds the library that can compute a product, and believes its time only if it gives the right answer."""

import logging
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelfarm_runtime.backends import DEVICE_ERRORS, Backends
from kernelfarm_worker.benches.bench import BaselineFailed
from kernelfarm_worker.benches.clblast.library import ClblastMissing, StatusError, clblast_on
from kernelfarm_worker.benches.gemm.baselines.call import Algorithm, Call, Unavailable, VendorGemm
from kernelfarm_worker.benches.gemm.baselines.clblast import ClblastGemm
from kernelfarm_worker.benches.gemm.baselines.cublas import CublasGemm, cublas_version

log = logging.getLogger(__name__)

SETTING = "KERNELFARM_BASELINE"
# It only has to tell a misunderstood call from rounding, which is coarse where sums are halves.
_LARGEST_DIFFERENCE = 0.1


def baselines_are_wanted() -> bool:
    return os.environ.get(SETTING, "").lower() not in ("off", "none", "false", "0")


def vendor_version(backends: Backends) -> str | None:
    """Returns the version of the device's library, if the host has it."""
    try:
        if backends.listing.compute_capability:
            return cublas_version()
        return ".".join(map(str, clblast_on(backends).version)) or "unknown"
    except (Unavailable, ClblastMissing):
        return None


def vendor_gemm(call: Call, validated: Algorithm, load_data: Callable[[], None]) -> VendorGemm | None:
    """Returns the device's library, with those of its algorithms that agree with a validated kernel."""
    make = CublasGemm if call.backend.listing.compute_capability else ClblastGemm
    subject = f"{make.name} is no baseline for {call.product.problem_type.name}"

    def first_column(algorithm: Algorithm, *, in_place: bool) -> NDArray[Any]:
        size, buffers, backend = call.product.size, call.buffers, call.backend
        column = np.empty(size.m, call.product.dtype(call.product.problem_type.scalars.dest))
        load_data()
        if in_place:
            backend.read(buffers["c"], column, size.c.offset * column.itemsize)
            backend.write(buffers["d"], np.nan_to_num(column), size.d.offset * column.itemsize)
        algorithm(buffers)
        backend.read(buffers["d"], column, size.d.offset * column.itemsize)
        return column

    def is_right(algorithm: Algorithm) -> bool:
        try:
            return agrees(ours, first_column(algorithm, in_place=gemm.works_in_place))
        except (Unavailable, *DEVICE_ERRORS):
            if algorithm is gemm.algorithms[0]:
                raise
            return False

    try:
        gemm: VendorGemm = make(call)
        ours = first_column(validated, in_place=False)
        right = list(filter(is_right, gemm.algorithms))
    except (Unavailable, ClblastMissing):
        return None
    except (*DEVICE_ERRORS, StatusError) as error:
        # If the failure has spoiled the context, this raises, and the race starts again without the baseline.
        call.backend.finish()
        _warn_once(f"{subject}: {error}")
        raise BaselineFailed from error
    if gemm.algorithms[0] not in right:
        _warn_once(f"{subject}: it gives another result")
        return None
    gemm.algorithms = right
    return gemm


def agrees(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    ours, theirs = ours.astype(np.complex128), theirs.astype(np.complex128)
    finite = np.isfinite(ours)
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm((ours - theirs)[finite]) <= _LARGEST_DIFFERENCE * np.linalg.norm(ours[finite]))


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
