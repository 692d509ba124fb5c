"""What NVRTC makes of a user's kernel. It needs no card."""

import pytest

from kernelfarm_runtime.cuda import nvrtc
from kernelfarm_runtime.cuda.launcher import scalar_bytes
from kernelfarm_runtime.errors import BuildError
from kernelfarm_shared.kernel import Argument, Kernel, Launch, LaunchPlan, UserBuild
from tests import needs

LARGE_TILE = "__shared__ float tile[16384]; tile[threadIdx.x] = *y; __syncthreads(); *y = tile[(int)*y];"


def log_of(parameters="float *y", body="", options=(), before="", **types):
    if nvrtc.version() is None:
        needs.missing("NVRTC is not installed")
    arguments = tuple(Argument(name=name, type=kind) for name, kind in (types or {"y": "buffer"}).items())
    plan = LaunchPlan(launches=(Launch(function="run", groups=1, threads=1, arguments=arguments),))
    build = UserBuild(language="cuda", options=options, headers={}, symbols=())
    kernel = Kernel(source=f"{before}\n__global__ void run({parameters}) {{ {body} }}", plan=plan, build=build)
    return nvrtc.compile_for(kernel, build, (9, 0)).log


def test_static_shared_memory_has_the_limit_of_a_plain_build():
    with pytest.raises(BuildError, match="too much shared data"):
        log_of(body=LARGE_TILE)
    assert "65536 bytes smem" in log_of(body=LARGE_TILE, options=("-arch=sm_90a",))


def test_only_a_kernel_that_needs_one_generations_instructions_is_compiled_for_them():
    assert "'sm_90'" in log_of()
    assert "'sm_90a'" in log_of(body='asm volatile("wgmma.fence.sync.aligned;");')


def test_a_kernel_may_include_cuda_h_as_those_for_nvcc_do():
    assert "registers" in log_of(before="#include <cuda.h>")


def test_arguments_of_the_right_sizes_pass_and_so_does_a_narrow_integer():
    parameters = "float *__restrict__ y, bool flag, double2 pair, size_t n, float alpha"
    assert "registers" in log_of(parameters, y="buffer", flag="bool", pair="complex128", n="int32", alpha="float32")


@pytest.mark.parametrize(("number", "given"), [(-3, "int8"), (-3, "int32"), (-3, "int64"), (2**31, "uint32")])
def test_an_integer_keeps_its_value_in_a_wider_parameter(number, given):
    cell = scalar_bytes(number, given).ljust(8, b"\0")
    assert int.from_bytes(cell, "little", signed=True) == number


@pytest.mark.parametrize(
    ("types", "complaint"),
    [
        ({"y": "buffer"}, "run takes 2 arguments, and is given 1"),
        ({"y": "buffer", "alpha": "float64"}, "alpha is a float64 of 8 bytes, but run takes 4 for it"),
        ({"y": "buffer", "x": "buffer"}, "x is a pointer of 8 bytes, but run takes 4 for it"),
    ],
)
def test_arguments_that_the_driver_would_garble_are_refused(types, complaint):
    with pytest.raises(BuildError, match=complaint):
        log_of("float *y, float alpha", **types)
