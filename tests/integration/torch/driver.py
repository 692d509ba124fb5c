"""Stands in for cuda-bindings: card memory is host memory, and a module is OpenCL source on the CPU."""

import ctypes
import itertools
import re
import threading

import numpy as np
import pyopencl as cl

from kernelfarm_runtime.cuda.driver import bindings

_BYTES = {"float": 4, "double": 8, "float2": 8, "double2": 16, "int": 4, "uint": 4, "long": 8, "ulong": 8}
_RELAXED = 2


def api(*, needs_context=True, unsafe_in_capture=False):
    def marked(method):
        method.rules = needs_context, unsafe_in_capture
        return method

    return marked


class _Thread(threading.local):
    contexts = mode = 0


class Graph:
    def __init__(self, run):
        self.run, self.launches, self.user_objects = run, [], []

    def __call__(self):
        for each in self.launches:
            self.run(*each)

    def destroy(self):
        for pointer, destructor in self.user_objects:
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(int(destructor))(pointer)


class Driver:
    def __init__(self, queue):
        self.queue, self.thread = queue, _Thread()
        # Handles and addresses that do not fit 32 bits.
        self.handles = itertools.count(1 << 40)
        self.objects, self.memory = {}, {}
        self.stream, self.launches, self.faults = next(self.handles), [], []
        self.graph = self.capture = None
        # What a race measures: PyTorch's time, and ours by the kernel's threads in a group and the count of tokens.
        self.pytorch_ns, self.kernel_ns = 10**9, lambda threads, tokens: 1000

    def function(self, name):
        method, status = getattr(self, name), bindings().CUresult
        needs_context, unsafe = method.rules

        def checked(*arguments):
            if needs_context and not self.thread.contexts:
                return (status.CUDA_ERROR_INVALID_CONTEXT,)
            if unsafe and self.capture and self.thread.mode != _RELAXED:
                return (status.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,)
            try:
                result = method(*arguments)
            except Exception as error:
                self.faults.append(error)
                return (status.CUDA_ERROR_INVALID_VALUE,)
            return status.CUDA_SUCCESS, *(result if isinstance(result, tuple) else [] if result is None else [result])

        return checked

    def begin_capture(self):
        self.graph, self.capture = Graph(self._run), next(self.handles)

    def end_capture(self):
        """Returns the graph, which replays when it is called."""
        self.capture = None
        return self.graph

    def _made(self, thing=None):
        self.objects[handle := next(self.handles)] = thing
        return handle

    def _run(self, kernel, groups, threads, values):
        for position, value in enumerate(values.values()):
            kernel.set_arg(position, value)
        cl.enqueue_nd_range_kernel(self.queue, kernel, (groups * threads,), (threads,)).wait()

    @api(needs_context=False)
    def cuDeviceGet(self, ordinal):
        return ordinal

    @api(needs_context=False)
    def cuDevicePrimaryCtxRetain(self, device):
        return 1

    @api(needs_context=False)
    def cuCtxPushCurrent(self, context):
        self.thread.contexts += context

    @api()
    def cuCtxPopCurrent(self):
        self.thread.contexts -= 1

    @api(needs_context=False)
    def cuThreadExchangeStreamCaptureMode(self, mode):
        before, self.thread.mode = self.thread.mode, int(mode)
        return before

    @api()
    def cuStreamCreate(self, flags):
        return self._made()

    @api(unsafe_in_capture=True)
    def cuStreamSynchronize(self, stream):
        assert stream in self.objects, "it waited for the caller's stream"

    @api(needs_context=False)
    def cuStreamGetCaptureInfo(self, stream):
        return (1, self.capture, self.graph, [], 0) if stream == self.stream and self.capture else (0, 0, None, [], 0)

    @api()
    def cuUserObjectCreate(self, pointer, destructor, references, flags):
        return [pointer, destructor]

    @api()
    def cuGraphRetainUserObject(self, graph, user_object, references, flags):
        graph.user_objects.append(user_object)

    @api(unsafe_in_capture=True)
    def cuMemAllocAsync(self, size, stream):
        memory = np.full(size + 256, 0x7F, np.uint8)
        self.memory[address := memory.ctypes.data + -memory.ctypes.data % 256] = memory
        return address

    @api(unsafe_in_capture=True)
    def cuMemFreeAsync(self, address, stream):
        self.memory.pop(address, None)

    @api()
    def cuMemsetD32Async(self, address, value, count, stream):
        self.cuMemcpyHtoDAsync(address, value.to_bytes(4, "little") * count, 4 * count, stream)

    @api()
    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        assert stream in self.objects, "it copied on the caller's stream"
        ctypes.memmove(to, source, size)

    cuMemcpyDtoHAsync = cuMemcpyHtoDAsync

    @api()
    def cuTensorMapEncodeTiled(self, element, rank, address, *shape):
        made = bindings().CUtensorMap()
        ctypes.memmove(made.getPtr(), address.to_bytes(8, "little"), 8)
        return made

    @api(unsafe_in_capture=True)
    def cuModuleLoadDataEx(self, image, *options):
        """Each pointer becomes a plain address."""
        source = image.decode().rstrip("\0")
        listed = re.search(r"#define PARAMETERS((?:.*\\\n)*.*)", source)[1].replace("\\", "").split(",")
        declared = [(each.strip(), each.split()[-1].lstrip("*")) for each in listed]
        plain = [f"ulong at_{name}" if "*" in whole else whole for whole, name in declared]
        casts = "".join(f"{whole} = (global void *)at_{name};" for whole, name in declared if "*" in whole)
        program = cl.Program(self.queue.context, source.replace("(PARAMETERS) {", f"({', '.join(plain)}) {{{casts}"))
        return self._made((program.build(), {each.split()[-1]: _BYTES[each.split()[0]] for each in plain}))

    @api(unsafe_in_capture=True)
    def cuModuleUnload(self, module):
        self.objects.pop(module, None)

    @api()
    def cuModuleGetFunction(self, module, name):
        program, sizes = self.objects[module]
        return self._made((cl.Kernel(program, name.decode()), sizes))

    @api()
    def cuFuncGetAttribute(self, attribute, function):
        assert attribute == bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_NUM_REGS
        return 32

    @api()
    def cuLaunchKernel(self, function, *arguments):
        groups, *grid, threads, y, z, shared, stream, cells, extra = arguments
        assert (*grid, y, z, shared, extra) == (1, 1, 1, 1, 0, 0)
        kernel, sizes = self.objects[function]
        cells = (ctypes.c_void_p * len(sizes)).from_address(cells)
        values = {name: ctypes.string_at(cell, sizes[name]) for cell, name in zip(cells, sizes, strict=True)}
        launch = kernel, groups, threads, values
        if stream == self.stream:
            self.launches.append(kernel.function_name)
        if stream == self.stream and self.capture:
            self.graph.launches.append(launch)
        else:
            self._run(*launch)
