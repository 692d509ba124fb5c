"""From a kernel's source to a binary, and from a binary to a program."""

import re
import warnings
from dataclasses import dataclass
from typing import cast

import pyopencl as cl

from kernelfarm_shared.kernel import Kernel, Retarget


class BuildError(Exception):
    """Its text is the compiler's log."""


@dataclass(frozen=True)
class Binary:
    code: bytes
    log: str


def build(context: cl.Context, device: cl.Device, kernel: Kernel) -> Binary:
    program = _built(cl._cl._Program(context, kernel.source), device)
    binaries = cast(list[bytes], program.get_info(cl.program_info.BINARIES))
    code = bytes(binaries[context.devices.index(device)])
    if kernel.retarget:
        code = _retargeted(code, kernel.retarget)
        program = _built(cl._cl._Program(context, [device], [code]), device)
    return Binary(code, _log(program, device))


def from_source(context: cl.Context, device: cl.Device, source: str) -> cl.Program:
    """For a program of many kernels, all of which PoCL would finish if it were asked for the binary."""
    return cl.Program(_built(cl._cl._Program(context, source), device))


def load(context: cl.Context, device: cl.Device, code: bytes) -> cl.Program:
    return cl.Program(_built(cl._cl._Program(context, [device], [code]), device))


def _built(program: "cl._cl._Program", device: cl.Device) -> "cl._cl._Program":
    """Builds below pyopencl's wrapper, which keeps a cache of its own and adds include paths."""
    # This puts registers and spills in the log. Loading passes it too, as the driver's cache is keyed by options.
    options = "-cl-nv-verbose" if "cl_nv_compiler_options" in device.extensions else ""
    try:
        with warnings.catch_warnings(action="ignore"):
            program._build(options.encode(), [device])
    except cl.Error as error:
        raise BuildError(_log(program, device) or str(error)) from error
    return program


def _log(program: "cl._cl._Program", device: cl.Device) -> str:
    return str(program.get_build_info(device, cl.program_build_info.LOG)).strip()


def _retargeted(ptx: bytes, retarget: Retarget) -> bytes:
    """NVIDIA's binary is PTX text."""
    ptx = ptx.replace(retarget.marker.encode(), b"")
    return re.sub(rb"\.target sm_\w+", f".target {retarget.target}".encode(), ptx, count=1)
