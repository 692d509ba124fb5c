"""Invert's kernel, built from the source inside the library. No routine of CLBlast ever launches it."""

from collections.abc import Mapping

import numpy as np
import pyopencl as cl

from kernelfarm_kinds.clblast.families import FAMILIES
from kernelfarm_kinds.clblast.precisions import Precision
from kernelfarm_kinds.clblast.rules import Parameters
from kernelfarm_worker.benches.bench import Unfit
from kernelfarm_worker.benches.clblast.library import Clblast
from kernelfarm_worker.benches.clblast.routines import Routine

_KERNEL = FAMILIES["invert"].kernel
_PARTS = b"#define SetToZero", b"void TripleMatMulPart1(", f"void {_KERNEL}(".encode()


def invert_kernel(clblast: Clblast, precision: Precision, parameters: Parameters) -> cl.Kernel:
    texts = clblast.path.read_bytes().split(b"\0")
    defined = {"PRECISION": precision.bits, "ROUTINE_INVERT": 1, **parameters}
    source = "".join(f"#define {name} {value}\n" for name, value in defined.items()).encode()
    for part in _PARTS:
        if part not in source:
            if not (holders := [text for text in texts if part in text]):
                raise Unfit(f"{clblast.path.name} does not hold the source of {_KERNEL}")
            source += min(holders, key=len) + b"\n"
    return cl.Kernel(clblast.backend.build(source.decode(errors="replace")), _KERNEL)


def launch(queue: cl.CommandQueue, kernel: cl.Kernel, routine: Routine, buffers: Mapping[str, cl.Buffer]) -> cl.Event:
    for position, each in enumerate(routine.arguments):
        kernel.set_arg(position, buffers[each] if isinstance(each, str) else np.array(each, np.int32))
    pages = routine.shapes["a"][0] // (2 * routine.terms)
    return cl.enqueue_nd_range_kernel(queue, kernel, (4, 4 * pages), (4, 4))
