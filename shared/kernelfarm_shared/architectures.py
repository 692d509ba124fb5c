"""What a generator and its rules may know about a device."""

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


class Architecture(Value):
    """A worker starts from the named entry, and narrows it to what its device has proved."""

    name: str = Field(pattern=r"^[a-z][a-z0-9_]{0,23}$")
    vendor: Literal["generic", "nvidia", "amd"] = "generic"
    paths: tuple[KernelPath, ...] = (KernelPath.VECTOR,)
    local_memory_bytes: int = Field(default=64 << 10, ge=0)
    max_threads: int = Field(default=1024, ge=1)
    native_half: bool = False
    double: bool = True
    float8_encoding: Float8Encoding = "ocp"
    float8_matrix: bool = False
    clblast: ClblastBuild | None = None


GENERIC = Architecture(name="generic")

_MMA = (KernelPath.VECTOR, KernelPath.MMA)
_SM_80 = Architecture(name="sm_80", vendor="nvidia", paths=_MMA, local_memory_bytes=48 << 10, native_half=True)
_SM_89 = _SM_80.model_copy(update={"name": "sm_89", "float8_matrix": True})
# The driver reports 48 KB here too. A static array may be larger, which the wgmma probe proves.
_SM_90 = _SM_89.model_copy(
    update={"name": "sm_90", "paths": (*_MMA, KernelPath.WGMMA), "local_memory_bytes": 227 << 10}
)
_GFX942 = Architecture(name="gfx942", vendor="amd", native_half=True, float8_encoding="fnuz")

ARCHITECTURES = {each.name: each for each in (GENERIC, _SM_80, _SM_89, _SM_90, _GFX942)}


def architecture_named(name: str) -> Architecture:
    try:
        return ARCHITECTURES[name.lower()]
    except KeyError:
        raise InputError(f"unknown architecture {name!r}. Choose from {', '.join(ARCHITECTURES)}") from None
