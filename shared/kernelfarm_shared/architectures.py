"""What a generator and its rules may know about a device."""

import re
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from kernelfarm_shared.canonical import Value
from kernelfarm_shared.errors import InputError

Float8Encoding = Literal["ocp", "fnuz"]
Text = Annotated[str, Field(max_length=400)]


class KernelPath(StrEnum):
    """The instructions that compute a kernel's inner product."""

    VECTOR = "vector"
    MMA = "mma"
    WGMMA = "wgmma"
    MFMA = "mfma"
    WMMA = "wmma"


class ClblastDevice(Value):
    """The names under which CLBlast looks a device up."""

    type: Text
    vendor: Text
    architecture: Text
    name: Text


class ClblastBuild(Value):
    """An installed CLBlast, on one device."""

    # Empty if it is unknown.
    version: tuple[NonNegativeInt, ...] = Field(max_length=3)
    digest: str = Field(pattern="^[0-9a-f]{32}$")
    device: ClblastDevice
    # What its tuners' JSON says of the device besides.
    tuner_facts: tuple[tuple[Text, Text], ...] = Field(default=(), max_length=16)
    # By the name of a family and precision, in the order of the headers.
    built_in: tuple[tuple[Text, tuple[NonNegativeInt, ...]], ...] = Field(max_length=80)


class UserKernelSupport(Value):
    """A worker's offer to compile and run kernels that users wrote."""

    # The version of the compiler for CUDA C++. None if the device takes only OpenCL C.
    nvrtc: Text | None = None


class Architecture(Value):
    """What a device can run. A worker starts from the named entry, and narrows it to what its device has proved."""

    name: str = Field(pattern=r"^[a-z][a-z0-9_]{0,23}$")
    vendor: Literal["generic", "nvidia", "amd"] = "generic"
    paths: tuple[KernelPath, ...] = (KernelPath.VECTOR,)
    local_memory_bytes: int = Field(default=64 << 10, ge=0)
    max_threads: int = Field(default=1024, ge=1)
    native_half: bool = False
    double: bool = True
    float8_encoding: Float8Encoding = "ocp"
    cpu: bool = False
    clblast: ClblastBuild | None = None
    user_kernels: UserKernelSupport | None = None

    @property
    def is_plain(self) -> bool:
        """Says whether this is the device by itself, with nothing of its host's added."""
        return self.clblast is None and self.user_kernels is None

    @property
    def family(self) -> str:
        """Returns the name under which tables list it: `gfx11` for gfx1101."""
        return self.name[:5] if _RDNA.fullmatch(self.name) else self.name

    @property
    def wave_size(self) -> int:
        return 64 if self.name.startswith("gfx9") else 32

    @property
    def has_dot2(self) -> bool:
        return self.vendor == "amd" and self.name not in _WITHOUT_DOT2


_RDNA = re.compile(r"gfx1[012][0-9][0-9a-f]")
_COMPUTE_CAPABILITY = re.compile(r"sm_?([3-9]|1[0-9])([0-9])[af]?")
_WITHOUT_DOT2 = ("gfx900", "gfx1010", "gfx1013")

GENERIC = Architecture(name="generic", cpu=True)


def _nvidia(name: str, local_kib: int, *paths: KernelPath) -> Architecture:
    paths = KernelPath.VECTOR, KernelPath.MMA, *paths
    return Architecture(name=name, vendor="nvidia", paths=paths, local_memory_bytes=local_kib << 10, native_half=True)


def _amd(name: str, *paths: KernelPath, **details: object) -> Architecture:
    fields = {"name": name, "vendor": "amd", "paths": (KernelPath.VECTOR, *paths), "native_half": True}
    return Architecture.model_validate(fields | details)


# One member stands for each of the gfx10, gfx11 and gfx12 families.
ARCHITECTURES = {
    each.name: each
    for each in (
        GENERIC,
        _nvidia("sm_80", 48),
        _nvidia("sm_89", 48),
        # The driver reports 48 KB here too. A static array may be larger, which the wgmma probe proves.
        _nvidia("sm_90", 227, KernelPath.WGMMA),
        _amd("gfx900"),
        _amd("gfx906"),
        _amd("gfx908", KernelPath.MFMA),
        _amd("gfx90a", KernelPath.MFMA),
        _amd("gfx942", KernelPath.MFMA, float8_encoding="fnuz"),
        _amd("gfx950", KernelPath.MFMA, local_memory_bytes=160 << 10),
        _amd("gfx1030"),
        _amd("gfx1100", KernelPath.WMMA),
        _amd("gfx1201", KernelPath.WMMA),
    )
}
_BY_FAMILY = {each.family: each for each in ARCHITECTURES.values()}


def nvidia_architecture(major: int, minor: int) -> Architecture:
    """Returns the architecture whose kernels an NVIDIA card of this compute capability gets."""
    if major < 8:
        return Architecture(name=GENERIC.name, local_memory_bytes=48 << 10, native_half=major >= 6)
    # Only Hopper has wgmma.
    return ARCHITECTURES["sm_90" if (major, minor) == (9, 0) else "sm_89" if (major, minor) >= (8, 9) else "sm_80"]


def known_architecture(text: str) -> Architecture | None:
    """Looks up a name, a family, a member of one, or a target such as `sm_86` or `gfx942:sramecc+:xnack-`."""
    name = text.strip().lower().partition(":")[0]
    if capability := _COMPUTE_CAPABILITY.fullmatch(name):
        return nvidia_architecture(*map(int, capability.groups()))
    if _RDNA.fullmatch(name):
        return _BY_FAMILY[name[:5]].model_copy(update={"name": name})
    return _BY_FAMILY.get(name)


def architecture_named(text: str) -> Architecture:
    if architecture := known_architecture(text):
        return architecture
    choices = f"{', '.join(_BY_FAMILY)}, a member of a family such as gfx1100, or another NVIDIA card's, such as sm_86"
    raise InputError(f"unknown architecture {text[:60]!r}. Choose from {choices}")
