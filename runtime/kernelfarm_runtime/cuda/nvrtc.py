"""Compiles users' CUDA C++ with NVRTC, which needs neither a card nor a driver."""

import json
import re
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from kernelfarm_runtime.backend import Binary
from kernelfarm_runtime.cuda.signatures import check_arguments
from kernelfarm_runtime.errors import BuildError
from kernelfarm_runtime.headers import header_folder
from kernelfarm_shared.kernel import Kernel, UserBuild

_ARCHITECTURE_OPTIONS = "-arch", "--gpu-architecture"
# nvcc applies these to host code alone, and NVRTC refuses them.
_HOST_OPTIONS = "-O0", "-O1", "-O2", "-O3"
# The assembler's words for an instruction that only one generation has, such as wgmma.
_NEEDS_SUFFIX = re.compile(r"not supported on \.target|(sm|SM)_\d+a")
_FIRST_WITH_CACHE = 12, 9


def _macros(**values: str) -> str:
    return "\n".join(f"#ifndef {name}\n#define {name} {value}\n#endif" for name, value in values.items())


# Kernels that were written for nvcc include the host's C headers, which NVRTC lacks. Their functions are built in.
_C_HEADERS = {
    "stdint": "#include <cuda/std/cstdint>",
    "limits": "#include <cuda/std/climits>",
    "float": _macros(
        FLT_MAX="3.402823466e+38F",
        FLT_MIN="1.175494351e-38F",
        FLT_EPSILON="1.192092896e-07F",
        DBL_MAX="1.7976931348623157e+308",
        DBL_MIN="2.2250738585072014e-308",
        DBL_EPSILON="2.2204460492503131e-16",
    ),
    "math": _macros(
        M_PI="3.14159265358979323846", INFINITY="__int_as_float(0x7f800000)", NAN="__int_as_float(0x7fffffff)"
    ),
    **dict.fromkeys(("assert", "stddef", "stdio", "stdlib", "string"), ""),
}
_STAND_INS = {
    spelling.encode(): f"{text}\n".encode()
    for name, text in _C_HEADERS.items()
    for spelling in (f"{name}.h", f"c{name}")
}


@cache
def version() -> str | None:
    """Returns NVRTC's version, or None if the host lacks it."""
    try:
        major, minor = _call("nvrtcVersion")
    except (ImportError, RuntimeError):
        return None
    return f"{major}.{minor}"


@cache
def include_folders() -> list[Path]:
    """Returns the folders of the toolkit's own headers, such as cuda_fp16.h."""
    find = import_module("cuda.pathfinder").find_nvidia_header_directory
    return [Path(each) for each in dict.fromkeys(map(find, ("cudart", "cccl"))) if each]


def compile_for(kernel: Kernel, build: UserBuild, capability: tuple[int, int]) -> Binary:
    """Returns the cubin, with the names that C++ has given to the plan's functions and the symbols."""
    if any(each.startswith(_ARCHITECTURE_OPTIONS) for each in build.options):
        return _compiled(kernel, build, [])
    major, minor = capability
    # The plain target comes first, as in the user's own build. The one with a suffix also allows more static shared
    # memory, and so a winner that the user could not compile.
    try:
        return _compiled(kernel, build, [f"-arch=sm_{major}{minor}"])
    except BuildError as error:
        if major < 9 or not _NEEDS_SUFFIX.search(str(error)):
            raise
    return _compiled(kernel, build, [f"-arch=sm_{major}{minor}a"])


def _compiled(kernel: Kernel, build: UserBuild, target: list[str]) -> Binary:
    expressions = {launch.function: launch.function for launch in kernel.plan.launches}
    expressions |= {symbol: f"&{symbol}" for symbol in build.symbols}
    names = [each for each in _STAND_INS if each.decode() not in build.headers]
    texts = [_STAND_INS[each] for each in names]
    (program,) = _call("nvrtcCreateProgram", kernel.source.encode(), b"kernel.cu", len(names), texts, names)
    try:
        for expression in expressions.values():
            _call("nvrtcAddNameExpression", program, expression.encode())
        with header_folder(build.headers) as folder:
            options = [each.encode() for each in (*folder.options, *_options(build), *target)]
            (status,) = _bindings().nvrtcCompileProgram(program, len(options), options)
            log = folder.shortened(_fetched(program, "ProgramLog").decode(errors="replace").strip("\0\n "))
        if status:
            raise BuildError(log or status.name)
        mangled = {
            name: _call("nvrtcGetLoweredName", program, expression.encode())[0].decode()
            for name, expression in expressions.items()
        }
        ptx = _fetched(program, "PTX")
        for launch in kernel.plan.launches:
            check_arguments(launch, mangled[launch.function], ptx.decode(errors="replace"))
        # For a virtual architecture there is no cubin, and the driver assembles the PTX.
        code = _fetched(program, "CUBIN") or ptx
        return Binary(json.dumps(mangled).encode() + b"\n" + code, log)
    finally:
        _call("nvrtcDestroyProgram", program)


def unpacked(code: bytes) -> tuple[dict[str, str], bytes]:
    """Returns the mangled names and the module that `compile_for` joined."""
    mangled, _, module = code.partition(b"\n")
    return json.loads(mangled), module


def _options(build: UserBuild) -> list[str]:
    options = [each for each in build.options if each not in _HOST_OPTIONS]
    # The assembler's report puts registers and spills in the log.
    options += [*(f"-I{each}" for each in include_folders()), "--ptxas-options=-v"]
    # Headers such as cuda.h declare host functions, which NVRTC would refuse.
    options.append("-default-device")
    if tuple(_call("nvrtcVersion")) >= _FIRST_WITH_CACHE:
        # The worker has its own cache. For this one, every compiler would start the driver.
        options.append("--no-cache")
    return options


def _fetched(program: Any, what: str) -> bytes:
    (size,) = _call(f"nvrtcGet{what}Size", program)
    content = bytearray(size)
    if size:
        _call(f"nvrtcGet{what}", program, content)
    return bytes(content)


def _bindings() -> Any:
    return import_module("cuda.bindings.nvrtc")


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(_bindings(), name)(*arguments)
    if status:
        raise BuildError(f"{name} failed with {status.name}")
    return list(results)
