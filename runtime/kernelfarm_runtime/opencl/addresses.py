"""Where a buffer lies on its device. OpenCL hides that from the host, but not from a kernel."""

from functools import cache

import numpy as np
import pyopencl as cl

_ADDRESS_OF = "kernel void address_of(global uchar *buffer, global ulong *address) { *address = (ulong)buffer; }"


def device_address(queue: cl.CommandQueue, buffer: cl.Buffer) -> int:
    function, cell = _address_reader(queue.context)
    function.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(queue, function, (1,), (1,))
    address = np.zeros(1, np.uint64)
    cl.enqueue_copy(queue, address, cell)
    return int(address[0])


@cache
def _address_reader(context: cl.Context) -> tuple[cl.Kernel, cl.Buffer]:
    function = cl.Kernel(cl.Program(context, _ADDRESS_OF).build(), "address_of")
    cell = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, 8)
    function.set_arg(1, cell)
    return function, cell
