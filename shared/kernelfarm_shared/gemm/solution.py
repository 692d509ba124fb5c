"""One set of tuning parameters as it runs, so that two that give the same kernel compare equal."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Self

from kernelfarm_shared.architectures import KernelPath
from kernelfarm_shared.canonical import Json


class EdgeType(StrEnum):
    BRANCH = "Branch"
    SHIFT_POINTER = "ShiftPtr"
    NONE = "None"


class SplitAlgorithm(StrEnum):
    SINGLE_BUFFER = "SingleBuffer"
    MULTIPLE_BUFFER = "MultipleBuffer"


def _integers(values: Any) -> tuple[int, ...]:
    return tuple(map(int, values))


def _parameter(name: str, default: Any, read: Any = None) -> Any:
    return field(default=default, metadata={"name": name, "read": read or type(default)})


@dataclass(frozen=True, slots=True)
class Solution:
    """A parameter that the path does not use keeps the default given here."""

    path: KernelPath = _parameter("Path", KernelPath.VECTOR)
    # Threads along M, along N and along K. Empty on a matrix path.
    work_group: tuple[int, ...] = _parameter("WorkGroup", (), _integers)
    thread_tile: tuple[int, ...] = _parameter("ThreadTile", (), _integers)
    # The device's own instruction, in Tensile's nine numbers. Empty on the vector path.
    matrix_instruction: tuple[int, ...] = _parameter("MatrixInstruction", (), _integers)
    depth_u: int = _parameter("DepthU", 8)
    vector_width: int = _parameter("VectorWidth", 1)
    load_width_a: int = _parameter("GlobalLoadVectorWidthA", 1)
    load_width_b: int = _parameter("GlobalLoadVectorWidthB", 1)
    prefetch_global_read: int = _parameter("PrefetchGlobalRead", 0)
    prefetch_local_read: int = _parameter("PrefetchLocalRead", 0)
    edge_type: EdgeType = _parameter("EdgeType", EdgeType.BRANCH)
    loop_tail: bool = _parameter("LoopTail", True)
    work_group_mapping: int = _parameter("WorkGroupMapping", 1)
    lds_pad_a: int = _parameter("LdsPadA", 0)
    lds_pad_b: int = _parameter("LdsPadB", 0)
    local_dot_layout: int = _parameter("LocalDotLayout", 1)
    global_split_u: int = _parameter("GlobalSplitU", 1)
    split_algorithm: SplitAlgorithm = _parameter("GlobalSplitUAlgorithm", SplitAlgorithm.SINGLE_BUFFER)
    persistent_kernel: int = _parameter("PersistentKernel", 0)
    store_remap_width: int = _parameter("StoreRemapVectorWidth", 0)
    m_multiple: int = _parameter("AssertFree0ElementMultiple", 1)
    n_multiple: int = _parameter("AssertFree1ElementMultiple", 1)
    k_multiple: int = _parameter("AssertSummationElementMultiple", 1)

    @property
    def macro_tile(self) -> tuple[int, int]:
        if self.matrix_instruction:
            m, n, _, _, _, repeat_m, repeat_n, waves_m, waves_n = self.matrix_instruction
            return m * repeat_m * waves_m, n * repeat_n * waves_n
        return self.work_group[0] * self.thread_tile[0], self.work_group[1] * self.thread_tile[1]

    @property
    def threads(self) -> int:
        if self.path is KernelPath.VECTOR:
            return self.work_group[0] * self.work_group[1] * self.work_group[2]
        waves = self.matrix_instruction[7] * self.matrix_instruction[8]
        # wgmma is issued by four warps together, and one more warp feeds them all.
        return 32 * (waves if self.path is KernelPath.MMA else 4 * waves + 1)

    def to_json(self) -> Json:
        """Under Tensile's names, with `Path` and `MacroTile` for the reader."""
        parameters: Json = {"MacroTile": list(self.macro_tile)}
        for attribute, name, _ in _PARAMETERS:
            value = getattr(self, attribute)
            if value != ():
                parameters[name] = list(value) if isinstance(value, tuple) else getattr(value, "value", value)
        return parameters

    @classmethod
    def from_json(cls, parameters: Json) -> Self:
        """Every value is converted to a number or an enum, so no text can reach a kernel's source."""
        return cls(**{attribute: read(parameters[name]) for attribute, name, read in _PARAMETERS if name in parameters})


_PARAMETERS = [(each.name, each.metadata["name"], each.metadata["read"]) for each in fields(Solution)]

# The config parameters that can change a kernel. Every other one has no effect here.
HONOURED_PARAMETERS = frozenset(name for _, name, _ in _PARAMETERS) - {"Path"} | {
    "GlobalReadVectorWidth",
    "WavefrontSize",
}
