"""Descriptors for NVIDIA's tensor memory accelerator, which only the CUDA driver can encode."""

import ctypes
from collections.abc import Mapping
from functools import cache

import numpy as np
import pyopencl as cl

from kernelfarm_shared.kernel import TensorMap, evaluate

_MAP_BYTES = 128
# CUDA's enums. Elements only travel, so unsigned integers of their size stand for every type.
_UNSIGNED_OF_SIZE = {1: 0, 2: 1, 4: 2, 8: 4}
_NO_INTERLEAVE, _SWIZZLE_128_BYTES, _PROMOTE_128_BYTES, _FILL_WITH_ZEROS = 0, 3, 2, 0

_ADDRESS_OF = "kernel void address_of(global uchar *buffer, global ulong *address) { *address = (ulong)buffer; }"


class TensorMapError(RuntimeError):
    pass


def tensor_map_buffer(
    queue: cl.CommandQueue, tensor_map: TensorMap, variables: Mapping[str, int], matrix: cl.Buffer
) -> cl.Buffer:
    rank = len(tensor_map.extents)
    extents = [evaluate(each, variables) for each in tensor_map.extents]
    strides = [evaluate(each, variables) * tensor_map.element_bytes for each in tensor_map.strides]
    room = np.zeros(2 * _MAP_BYTES, np.uint8)
    encoded = room[-room.ctypes.data % _MAP_BYTES :][:_MAP_BYTES]
    cuda, context = _cuda(queue.device)
    # Encoding needs a current CUDA context, though it does no work there.
    _check(cuda.cuCtxPushCurrent_v2(context), "cuCtxPushCurrent")
    status = cuda.cuTensorMapEncodeTiled(
        ctypes.c_void_p(encoded.ctypes.data),
        _UNSIGNED_OF_SIZE[tensor_map.element_bytes],
        rank,
        ctypes.c_void_p(_device_address(queue, matrix)),
        (ctypes.c_uint64 * rank)(*extents),
        (ctypes.c_uint64 * (rank - 1))(*strides),
        (ctypes.c_uint32 * rank)(*tensor_map.box),
        (ctypes.c_uint32 * rank)(*[1] * rank),
        _NO_INTERLEAVE,
        _SWIZZLE_128_BYTES,
        _PROMOTE_128_BYTES,
        _FILL_WITH_ZEROS,
    )
    cuda.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
    _check(status, f"cuTensorMapEncodeTiled for extents {extents} and strides {strides}")
    return cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=encoded)


def _device_address(queue: cl.CommandQueue, buffer: cl.Buffer) -> int:
    """OpenCL hides it from the host, but not from a kernel."""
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


@cache
def _cuda(device: cl.Device) -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    """The driver, and its primary context on the same card."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise TensorMapError(f"wgmma kernels need NVIDIA's CUDA driver: {error}") from error
    ordinal, context = ctypes.c_int(), ctypes.c_void_p()
    bus_id = f"{device.pci_domain_id_nv:04x}:{device.pci_bus_id_nv:02x}:{device.pci_slot_id_nv:02x}.0"
    _check(cuda.cuInit(0), "cuInit")
    _check(cuda.cuDeviceGetByPCIBusId(ctypes.byref(ordinal), bus_id.encode()), f"cuDeviceGetByPCIBusId({bus_id})")
    _check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), ordinal), "cuDevicePrimaryCtxRetain")
    return cuda, context


def _check(status: int, call: str) -> None:
    if status:
        raise TensorMapError(f"{call} failed with CUDA error {status}")
