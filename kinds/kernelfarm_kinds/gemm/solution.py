"""One set of tuning parameters as it runs, so that two that give the same kernel compare equal."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, NamedTuple, Self

from kernelfarm_shared.architectures import KernelPath
from kernelfarm_shared.canonical import Json

# Two warpgroups and a warp have 168 registers for each thread, of which wgmma needs 32 beside its accumulators.
_MOST_SUMS_WITHOUT_LOAN = 136


class EdgeType(StrEnum):
    BRANCH = "Branch"
    SHIFT_POINTER = "ShiftPtr"
    NONE = "None"


class SplitAlgorithm(StrEnum):
    SINGLE_BUFFER = "SingleBuffer"
    MULTIPLE_BUFFER = "MultipleBuffer"
    SINGLE_KERNEL = "MultipleBufferSingleKernel"


class Cluster(NamedTuple):
    """The groups of a thread block cluster. Those along M share B, those along N share A, and those along K a tile."""

    m: int = 1
    n: int = 1
    k: int = 1

    @property
    def size(self) -> int:
        return self.m * self.n * self.k

    @property
    def sharers(self) -> int:
        """The groups that fetch slabs for each other."""
        return self.m * self.n


# Pairs of a position and a number.
ByPosition = tuple[tuple[int, int], ...]


def by_position(given: Any) -> ByPosition:
    """Returns sorted pairs, from a mapping or from pairs. A number of -1 promises nothing, and is left out."""
    return tuple(sorted((int(position), int(number)) for position, number in dict(given).items() if number != -1))


def _integers(values: Any) -> tuple[int, ...]:
    return tuple(map(int, values))


def _parameter(name: str, default: Any, read: Any = None) -> Any:
    return field(default=default, metadata={"name": name, "read": read or type(default), "always": True})


def _option(name: str, default: Any, read: Any = None) -> Any:
    """Declares a parameter that the JSON omits while it is off, so that a new one does not rename stored solutions."""
    return field(default=default, metadata={"name": name, "read": read or type(default), "always": False})


@dataclass(frozen=True, slots=True)
class Solution:
    """The resolved parameters of a kernel. One that its path does not use keeps the default given here."""

    path: KernelPath = _parameter("Path", KernelPath.VECTOR)
    # Threads along M, along N and along K. A matrix path has it only where waves split K.
    work_group: tuple[int, ...] = _option("WorkGroup", (), _integers)
    thread_tile: tuple[int, ...] = _option("ThreadTile", (), _integers)
    # The device's own instruction, in Tensile's nine numbers. Empty on the vector path.
    matrix_instruction: tuple[int, ...] = _option("MatrixInstruction", (), _integers)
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
    # It is 0 unless the stores are narrower than the path's own runs.
    store_width: int = _option("StoreVectorWidth", 0)
    stream_k: int = _option("StreamK", 0)
    bypass_lds: bool = _option("BypassLds", False)
    vector_type_hint: bool = _option("VectorTypeHint", False)
    async_copy: bool = _option("AsyncCopy", False)
    late_copy: bool = _option("LateCopy", False)
    scale_sums: bool = _option("ScaleSums", False)
    warp_lanes_m: int = _option("WarpLanesM", 0)
    warpgroup_columns: int = _option("WarpgroupColumns", 0)
    trim_edges: bool = _option("TrimEdges", False)
    ping_pong: bool = _option("PingPong", False)
    transpose_tile: bool = _option("TransposeTile", False)
    # Empty unless a cluster has several groups.
    cluster_shape: tuple[int, ...] = _option("ClusterShape", (), _integers)
    repack_a: bool = _option("RepackA", False)
    repack_b: bool = _option("RepackB", False)
    non_temporal_a: int = _option("NonTemporalA", 0)
    non_temporal_b: int = _option("NonTemporalB", 0)
    size_equal: ByPosition = _option("AssertSizeEqual", (), by_position)
    size_above: ByPosition = _option("AssertSizeGreaterThan", (), by_position)
    size_below: ByPosition = _option("AssertSizeLessThan", (), by_position)
    size_multiple: ByPosition = _option("AssertSizeMultiple", (), by_position)
    strides_a: ByPosition = _option("AssertStrideAEqual", (), by_position)
    strides_b: ByPosition = _option("AssertStrideBEqual", (), by_position)
    strides_c: ByPosition = _option("AssertStrideCEqual", (), by_position)
    strides_d: ByPosition = _option("AssertStrideDEqual", (), by_position)
    alpha_value: int = _option("AssertAlphaValue", 0)
    beta_value: int = _option("AssertBetaValue", 0)
    c_equals_d: bool = _option("AssertCEqualsD", False)

    @property
    def macro_tile(self) -> tuple[int, int]:
        if self.matrix_instruction:
            m, n, _, _, _, repeat_m, repeat_n, waves_m, waves_n = self.matrix_instruction
            rows, columns = m * repeat_m * waves_m, self.warpgroup_columns or n * repeat_n * waves_n
            return (columns, rows) if self.transpose_tile else (rows, columns)
        return self.work_group[0] * self.thread_tile[0], self.work_group[1] * self.thread_tile[1]

    @property
    def local_split(self) -> int:
        return self.work_group[2] if self.work_group else 1

    @property
    def cluster(self) -> Cluster:
        return Cluster(*self.cluster_shape)

    @property
    def lends_registers(self) -> bool:
        """Whether wgmma's producer is a whole warpgroup, which gives its registers to two that have many sums."""
        if self.path is not KernelPath.WGMMA or not self.trim_edges:
            return False
        side, _, _, _, _, _, repeats, along_m, along_n = self.matrix_instruction
        return along_m * along_n * (1 + self.ping_pong) == 2 and side * repeats // 2 > _MOST_SUMS_WITHOUT_LOAN

    @property
    def feeding_threads(self) -> int:
        """The threads that only fetch slabs for the others."""
        return 128 if self.lends_registers else 32 if self.path is KernelPath.WGMMA else 0

    @property
    def threads(self) -> int:
        if self.path is KernelPath.VECTOR:
            return self.work_group[0] * self.work_group[1] * self.work_group[2]
        waves = self.matrix_instruction[7] * self.matrix_instruction[8] * self.local_split * (1 + self.ping_pong)
        # wgmma is issued by four warps together.
        return lanes_of(self.path) * (4 * waves if self.path is KernelPath.WGMMA else waves) + self.feeding_threads

    def to_json(self) -> Json:
        """Returns the parameters under Tensile's names, with `Path` and `MacroTile` added."""
        parameters: Json = {"MacroTile": list(self.macro_tile)}
        for attribute, name, read, always in _PARAMETERS:
            value = getattr(self, attribute)
            if read is by_position and value:
                parameters[name] = {str(position): number for position, number in value}
            elif always or value:
                parameters[name] = list(value) if isinstance(value, tuple) else getattr(value, "value", value)
        return parameters

    @classmethod
    def from_json(cls, given: Json) -> Self:
        """Reads what `to_json` wrote. Every value becomes a number or an enum, so no text can reach a kernel."""
        return cls(**{attribute: read(given[name]) for attribute, name, read, _ in _PARAMETERS if name in given})


def lanes_of(path: KernelPath) -> int:
    """The threads that issue one matrix instruction together."""
    return 64 if path is KernelPath.MFMA else 32


_PARAMETERS: list[tuple[Any, ...]] = [
    (each.name, *(each.metadata[key] for key in ("name", "read", "always"))) for each in fields(Solution)
]

PROMISES_BY_POSITION = {name: attribute for attribute, name, read, _ in _PARAMETERS if read is by_position}
# The config parameters that can change a solution. Every other one has no effect here.
HONOURED_PARAMETERS = frozenset(name for _, name, _, _ in _PARAMETERS) - {"Path", "ScaleSums"} | {
    "GlobalReadVectorWidth",
    "WavefrontSize",
}
