"""Finds where a buffer lies on its device. OpenCL hides that from the host, but not from a kernel."""

import numpy as np
import pyopencl as cl

_ADDRESS_OF = "kernel void address_of(global uchar *buffer, global ulong *address) { *address = (ulong)buffer; }"


class AddressReader:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._function = cl.Kernel(cl.Program(queue.context, _ADDRESS_OF).build(), "address_of")
        self._cell = cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, 8)
        self._function.set_arg(1, self._cell)

    def address(self, buffer: cl.Buffer) -> int:
        # Asking waits for the device. Kept on the buffer, the answer lives exactly as long as it holds.
        if "_kernelfarm_address" not in vars(buffer):
            self._function.set_arg(0, buffer)
            cl.enqueue_nd_range_kernel(self._queue, self._function, (1,), (1,))
            address = np.zeros(1, np.uint64)
            cl.enqueue_copy(self._queue, address, self._cell)
            vars(buffer)["_kernelfarm_address"] = int(address[0])
        return int(vars(buffer)["_kernelfarm_address"])
