"""Descriptors for NVIDIA's tensor memory accelerator, which only the CUDA driver can encode."""

import ctypes
from collections.abc import Mapping

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from kernelfarm_runtime.cuda import driver as cuda
from kernelfarm_runtime.opencl.addresses import device_address
from kernelfarm_shared.kernel import TensorMap, evaluate

MAP_BYTES = 128
# CUDA's enums. Elements only travel, so unsigned integers of their size stand for every type.
_UNSIGNED_OF_SIZE = {1: 0, 2: 1, 4: 2, 8: 4}
_NO_INTERLEAVE, _SWIZZLE_128_BYTES, _PROMOTE_128_BYTES, _FILL_WITH_ZEROS = 0, 3, 2, 0


def tensor_map_buffer(
    queue: cl.CommandQueue, tensor_map: TensorMap, variables: Mapping[str, int], matrix: cl.Buffer
) -> cl.Buffer:
    address = device_address(queue, matrix)
    with cuda.context_on(queue.device):
        content = encoded(tensor_map, variables, address)
    return cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)


def encoded(tensor_map: TensorMap, variables: Mapping[str, int], buffer_address: int) -> NDArray[np.uint8]:
    """It needs a current CUDA context, though it does no work there."""
    rank, element_bytes = len(tensor_map.extents), tensor_map.element_bytes
    room = np.zeros(2 * MAP_BYTES, np.uint8)
    content = room[-room.ctypes.data % MAP_BYTES :][:MAP_BYTES]
    cuda.call(
        "cuTensorMapEncodeTiled",
        ctypes.c_void_p(content.ctypes.data),
        _UNSIGNED_OF_SIZE[element_bytes],
        rank,
        ctypes.c_void_p(buffer_address + evaluate(tensor_map.offset, variables) * element_bytes),
        (ctypes.c_uint64 * rank)(*(evaluate(each, variables) for each in tensor_map.extents)),
        (ctypes.c_uint64 * (rank - 1))(*(evaluate(each, variables) * element_bytes for each in tensor_map.strides)),
        (ctypes.c_uint32 * rank)(*tensor_map.box),
        (ctypes.c_uint32 * rank)(*[1] * rank),
        _NO_INTERLEAVE,
        _SWIZZLE_128_BYTES,
        _PROMOTE_128_BYTES,
        _FILL_WITH_ZEROS,
    )
    return content
