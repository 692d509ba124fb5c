"""Compares a launch's arguments with those that the compiled kernel takes. CUDA's driver does not."""

import re

from kernelfarm_kinds.numpy_types import dtype_named
from kernelfarm_runtime.errors import BuildError
from kernelfarm_shared.kernel import Launch

_POINTER_BYTES = 8
# As in `.param .u32 name`, or for a struct `.param .align 4 .b8 name[12]`.
_PARAMETER = re.compile(r"\.[bfsu](\d+)\s[^,\[]*(?:\[(\d+)\])?")


def check_arguments(launch: Launch, mangled_name: str, ptx: str) -> None:
    """Raises BuildError if the driver would give the kernel other bytes than the arguments' values."""
    if not (entry := re.search(rf"\.entry {re.escape(mangled_name)}\(([^)]*)\)", ptx)):
        return
    sizes = [int(bits) // 8 * int(count or 1) for bits, count in _PARAMETER.findall(entry[1])]
    if len(sizes) > len(launch.arguments):
        raise BuildError(f"{launch.function} takes {len(sizes)} arguments, and is given {len(launch.arguments)}")
    for argument, size in zip(launch.arguments, sizes, strict=False):
        is_array = argument.type == "buffer"
        given = _POINTER_BYTES if is_array else dtype_named(argument.type).itemsize
        # Scripts often pass an int32 for a size_t. The launcher widens it.
        if given != size and not re.fullmatch(r"u?int\d+|bool", argument.type):
            what = "pointer" if is_array else argument.type
            raise BuildError(f"{argument.name} is a {what} of {given} bytes, but {launch.function} takes {size} for it")
