"""CLBlast through ctypes. Like a driver, it is only ever loaded in a child process."""

import ctypes
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from kernelfarm_kinds.clblast.families import FAMILIES, Family
from kernelfarm_kinds.clblast.precisions import Precision
from kernelfarm_kinds.clblast.rules import Parameters
from kernelfarm_runtime.backends import Backends

LIBRARY_SETTING = "KERNELFARM_CLBLAST_LIBRARY"
# The library reads this variable each time that it builds a program.
_BUILD_OPTIONS = "CLBLAST_BUILD_OPTIONS"

# The C interface cannot read parameters back. This C++ function can, and its name fixes the layout of its types.
_RETRIEVE = (
    "_ZN7clblast18RetrieveParametersEP13_cl_device_idRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    "NS_9PrecisionERSt13unordered_mapIS7_mSt4hashIS7_ESt8equal_toIS7_ESaISt4pairIS8_mEEE"
)
_STATUSES = {
    -5: "out of resources",
    -11: "its program does not build",
    -54: "the work group is too large",
    -55: "a side of the work group is too large",
    -2046: "too much local memory",
}


class ClblastMissing(Exception):
    """Its text says how to get the library."""


class StatusError(Exception):
    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} returned {status}{f' ({_STATUSES[status]})' if status in _STATUSES else ''}")
        self.status = status


class _String(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char_p), ("length", ctypes.c_size_t), ("spare", ctypes.c_char * 16))


class _Node(ctypes.Structure):
    _fields_ = (("next", ctypes.c_void_p), ("name", _String), ("value", ctypes.c_size_t))


class _Map(ctypes.Structure):
    _fields_ = (
        *(("buckets", ctypes.c_void_p), ("bucket_count", ctypes.c_size_t)),
        *(("first", ctypes.c_void_p), ("count", ctypes.c_size_t)),
        *(("most_load", ctypes.c_float), ("next_resize", ctypes.c_size_t), ("only_bucket", ctypes.c_void_p)),
    )


class Clblast:
    """The library, and a record of the parameters that are in force."""

    def __init__(self, backends: Backends) -> None:
        self._in_force: dict[tuple[str, int], Parameters] = {}
        self._built_in = cache(self._retrieve)
        name = os.environ.get(LIBRARY_SETTING) or "libclblast.so.1"
        try:
            self._functions = ctypes.CDLL(name)
            self._retrieve_parameters = getattr(self._functions, _RETRIEVE)
        except OSError as error:
            raise ClblastMissing(
                f"CLBlast cannot be loaded ({error}). Install it (Debian and Ubuntu: 'apt install libclblast1'), "
                "or name a build with --clblast-library"
            ) from None
        except AttributeError:
            raise ClblastMissing(f"{name} is not a CLBlast of 1.4 or newer, built with GCC's C++ library") from None
        self.backend = backends.opencl
        self.queue = self.backend.queue
        self._device = ctypes.c_void_p(self.queue.device.int_ptr)

    @cached_property
    def path(self) -> Path:
        found = (ctypes.c_char_p * 4)()
        ctypes.CDLL(None).dladdr(self._retrieve_parameters, found)
        return Path(os.fsdecode(found[0] or b"")).resolve()

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.path.read_bytes()).hexdigest()[:32]

    @property
    def version(self) -> tuple[int, ...]:
        """Comes from the file's name, as the library has no call for it."""
        return tuple(map(int, re.findall("[0-9]{1,6}", self.path.name.partition(".so")[2])[:3]))

    def built_in(self, precision: Precision) -> dict[str, Parameters]:
        """Returns them by family. An override cannot be undone, so they are read before the first."""
        return {family.id: found for family in FAMILIES.values() if (found := self._built_in(family.id, precision))}

    def override(self, precision: Precision, changes: Mapping[str, Parameters]) -> None:
        """Every other family goes back to its built-in parameters, as one program holds several families."""
        built_in = self.built_in(precision)
        for family_id, parameters in (built_in | dict(changes)).items():
            if self._in_force.get((family_id, precision.bits), built_in.get(family_id)) != parameters:
                self._override(FAMILIES[family_id], precision, parameters)

    def call(self, routine: str, precision: Precision, arguments: Sequence[Any]) -> cl.Event:
        """Returns the event of the routine's last command."""
        queue, event = ctypes.c_void_p(self.queue.int_ptr), ctypes.c_void_p()
        self._checked(f"CLBlast{precision.letter}{routine}", *arguments, ctypes.byref(queue), ctypes.byref(event))
        return cl.Event.from_int_ptr(event.value or 0, retain=False)

    @contextmanager
    def building_without(self, kernels: Iterable[str]) -> Iterator[None]:
        """Leaves these kernels out of the programs that are built meanwhile, where the compiler allows it.

        NVIDIA's makes no code for a kernel that is `inline`. PoCL and Intel's do, so nothing would be gained there.
        """
        users_options = os.environ.get(_BUILD_OPTIONS, "")
        if self.backend.listing.compute_capability:
            # An option cannot hold a space, but the library needs one after the last.
            inlined = "".join(f"-D{name}=inline/**/{name} " for name in kernels)
            os.environ[_BUILD_OPTIONS] = inlined + users_options
        try:
            yield
        finally:
            os.environ[_BUILD_OPTIONS] = users_options

    def forget_programs(self) -> None:
        self._checked("CLBlastClearCache")

    def _override(self, family: Family, precision: Precision, parameters: Parameters) -> None:
        count = len(parameters)
        names = (ctypes.c_char_p * count)(*(name.encode() for name in parameters))
        values = (ctypes.c_size_t * count)(*parameters.values())
        subject = family.camel.encode(), precision.bits
        self._checked("CLBlastOverrideParameters", self._device, *subject, ctypes.c_size_t(count), names, values)
        self._in_force[family.id, precision.bits] = parameters

    def _retrieve(self, family_id: str, precision: Precision) -> Parameters | None:
        family = FAMILIES[family_id]
        found = _Map(bucket_count=1, most_load=1)
        found.buckets = ctypes.addressof(found) + _Map.only_bucket.offset
        name = _String(family.camel.encode(), len(family.camel))
        self._retrieve_parameters(self._device, ctypes.byref(name), precision.bits, ctypes.byref(found))
        parameters, address = {}, found.first
        while address:
            node = _Node.from_address(address)
            parameters[node.name.text.decode()], address = node.value, node.next
        return dict(sorted(parameters.items())) if sorted(parameters) == family.names else None

    def _checked(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._functions, function)(*arguments):
            raise StatusError(function, status)


@cache
def clblast_on(backends: Backends) -> Clblast:
    """Overrides hold for the whole process, so all its users must share one record of them."""
    return Clblast(backends)


class _ComplexSingle(ctypes.Structure):
    _fields_ = (("real", ctypes.c_float), ("imaginary", ctypes.c_float))


class _ComplexDouble(ctypes.Structure):
    _fields_ = (("real", ctypes.c_double), ("imaginary", ctypes.c_double))


def scalar(value: complex, precision: Precision) -> Any:
    types: dict[str, Any] = {"H": ctypes.c_uint16, "S": ctypes.c_float, "D": ctypes.c_double}
    types |= {"C": _ComplexSingle, "Z": _ComplexDouble}
    return types[precision.letter].from_buffer_copy(np.array(value, precision.dtype).tobytes())
