"""The solution parameters that a config may name, and their legal values.

They are Tensile's, widened where our own kernels go further, so that a winner can be pasted into a config.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernelfarm_shared.architectures import KernelPath


@dataclass(frozen=True)
class Legal:
    description: str
    accepts: Callable[[Any], bool]


def _one_of(*values: int | str) -> Legal:
    return Legal(f"one of {', '.join(map(str, values))}", lambda value: value in values)


def _between(low: int, high: int) -> Legal:
    return Legal(f"a whole number from {low} to {high}", lambda value: isinstance(value, int) and low <= value <= high)


def _counts(value: Any, *highest: int) -> bool:
    return (
        isinstance(value, tuple)
        and len(value) == len(highest)
        and all(type(each) is int and 1 <= each <= high for each, high in zip(value, highest, strict=True))
    )


def _is_work_group(value: Any) -> bool:
    return (
        _counts(value, 1024, 1024, 256)
        and math.prod(value) in range(32, 1025, 32)
        and (value[2].bit_count() == 1 or value[2] == 96)
    )


def _is_thread_tile(value: Any) -> bool:
    return _counts(value, 256, 256) and all(side <= 16 or side % 4 == 0 for side in value)


def _is_matrix_instruction(value: Any) -> bool:
    if _counts(value, 256, 256, 256, 16, 16, 64, 64, 8, 8):
        return bool(value[3] % value[4] == 0)
    return value == () or _counts(value, 256, 256, 256, 16)


def _is_by_position(value: Any) -> bool:
    return isinstance(value, dict) and all(
        key in ("0", "1", "2", "3") and type(each) is int and -1 <= each < 1 << 53 for key, each in value.items()
    )


FLAG = Legal("True or False", lambda value: value in (False, True))
_NUMBER = Legal("a number", lambda value: isinstance(value, int | float))
_BY_POSITION = Legal("a mapping of positions from 0 to 3 to whole numbers, such as {0: 64}", _is_by_position)
_DEPTH = Legal(
    "a whole number from 1 to 8192, or from -16 to -1 to have it chosen",
    lambda value: type(value) is int and (1 <= value <= 8192 or -16 <= value <= -1),
)
_WORK_GROUP = Legal(
    "three numbers such as [16, 16, 1]: their product a multiple of 32 up to 1024, and the last a power of two",
    _is_work_group,
)
_THREAD_TILE = Legal("two numbers such as [4, 4], each 1 to 16 or a multiple of 4 up to 256", _is_thread_tile)
_MATRIX_INSTRUCTION = Legal(
    "[m, n, k, blocks], or those and [blocks along M, repeats along M and N, waves along M and N]: "
    "m, n and k up to 256, blocks up to 16, repeats up to 64, waves up to 8",
    _is_matrix_instruction,
)

_NAMES_BY_LEGAL = (
    (_WORK_GROUP, "WorkGroup"),
    (_THREAD_TILE, "ThreadTile"),
    (_MATRIX_INSTRUCTION, "MatrixInstruction"),
    (_DEPTH, "DepthU"),
    (_between(0, 15), "PrefetchGlobalRead"),
    (_one_of(*KernelPath), "Path"),
    (FLAG, "AsyncCopy BypassLds LateCopy RepackA RepackB VectorTypeHint"),
    (_one_of(0, 1, 2, 4, 8, 16, 32), "WarpLanesM"),
    (_one_of(0, 8, 16, 32), "WarpgroupColumns"),
    (FLAG, "PingPong TransposeTile TrimEdges"),
    (Legal("three numbers up to 8, such as [2, 1, 1]", lambda value: _counts(value, 8, 8, 8)), "ClusterShape"),
    (Legal("two numbers such as [64, 64]", lambda value: _counts(value, 1 << 20, 1 << 20)), "MacroTile"),
    (Legal("three numbers such as [9, 4, 2]", lambda value: isinstance(value, tuple) and len(value) == 3), "ISA"),
    (Legal("empty: hand-written assembly kernels cannot run here", lambda value: value == ""), "CustomKernelName"),
    (_one_of("Auto", False, True), "ForceStoreSC1"),
    (_NUMBER, "AssertAIGreaterThanEqual AssertAILessThanEqual GlobalReadPerMfma LocalWritePerMfma"),
    (_BY_POSITION, "AssertSizeEqual AssertSizeGreaterThan AssertSizeLessThan AssertSizeMultiple"),
    (_BY_POSITION, "AssertStrideAEqual AssertStrideBEqual AssertStrideCEqual AssertStrideDEqual"),
    (
        FLAG,
        "AssertCEqualsD AtomicAddC BufferLoad BufferStore CheckTensorDimAsserts ClusterLocalRead "
        "DelayRemainingArguments DirectToLdsA DirectToLdsB DirectToVgprA DirectToVgprB DisableAtomicFail "
        "DisableVgprOverlapping ExpandPointerSwap Fp16AltImpl Fp16AltImplRound GlobalRead2A GlobalRead2B "
        "GlobalReadCoalesceGroupA GlobalReadCoalesceGroupB GlobalSplitUAtomicAdd "
        "GlobalSplitUSummationAssignmentRoundRobin GlobalSplitUWorkGroupMappingRoundRobin GroupLoadStore "
        "InterleaveAlpha LdcEqualsLdd LocalRead2A LocalRead2B LocalWrite2A LocalWrite2B LoopDoWhile LoopTail "
        "MIArchVgpr NoReject OptPreLoopVmcnt PackFreeDims PackSummationDims PersistentKernelAlongBatch "
        "PrefetchAcrossPersistent PrefetchAcrossPersistentMode ReplacementKernel ScheduleGlobalRead "
        "ScheduleLocalWrite SourceSwap StoreCInUnroll StoreCInUnrollExact StoreCInUnrollPostLoop StorePriorityOpt "
        "StreamKAtomic SuppressNoLoadLoop UnrollIncIsDepthU UnrollMajorLDSA UnrollMajorLDSB UnrollMemFence "
        "Use64bShadowLimit VgprForLocalReadPacking WaveSeparateGlobalReadA WaveSeparateGlobalReadB",
    ),
    (
        _between(-1, 1),
        "1LDSBuffer AssertAlphaValue AssertBetaValue PreloadKernelArguments TransposeLDS UseInstOffsetForGRO "
        "UseSgprForGRO VectorStore",
    ),
    (_between(-1, 127), "LdsPadA LdsPadB"),
    (_between(-1, 15), "PerformanceWaitCount"),
    (_between(-1, 256), "PerformanceSyncLocation PerformanceWaitLocation"),
    (_between(-1, 3), "AssertMinApproxSize"),
    (_between(-1, 512), "PersistentKernel"),
    (_between(-1, 64), "NumLoadsCoalescedA NumLoadsCoalescedB"),
    (_between(-1024, 1024), "WorkGroupMapping"),
    (_between(-18, 9), "DisableKernelPieces"),
    (_between(0, 128), "PrefetchLocalRead"),
    (_between(0, 2), "AggressivePerfMode CheckDimOverflow FractionalLoad MagicDivAlg OptNoLoadLoop PackBatchDims"),
    (_between(0, 255), "MinVgprNumber NumElementsPerBatchStore StoreSyncOpt"),
    (_between(0, 256), "MaxVgprNumber"),
    (_between(0, 3), "DebugStreamK ScheduleIterAlg StreamK"),
    (_between(0, 4), "StaggerUMapping"),
    (_between(0, 7), "NonTemporalA NonTemporalB NonTemporalC NonTemporalD"),
    (_between(1, 15), "StoreCInUnrollInterval"),
    (_between(1, 40), "MaxOccupancy"),
    (_between(1, 4096), "GlobalSplitU"),
    (_between(1, 512), "MacroTileShapeMax MacroTileShapeMin"),
    (_one_of("Assembly", "Source"), "KernelLanguage"),
    (_one_of("B", "Z"), "WorkGroupMappingType"),
    (_one_of("Branch", "ShiftPtr", "None"), "EdgeType"),
    (_one_of("GLC", "SC0"), "MemoryModifierFormat"),
    (_one_of("MAD", "FMA"), "MACInstruction"),
    (_one_of("SingleBuffer", "MultipleBuffer", "MultipleBufferSingleKernel"), "GlobalSplitUAlgorithm"),
    (_one_of(-1, 0, 1, 2, 4, 8, 16), "StoreRemapVectorWidth"),
    (_one_of(-1, 0, 64, 128, 256, 512, 1024, 2048, 4096), "LdsBlockSizePerPadA LdsBlockSizePerPadB"),
    (_one_of(-1, 1, 2), "VectorAtomicWidth"),
    (
        _one_of(-1, 1, 2, 3, 4, 6, 8, 16),
        "GlobalLoadVectorWidthA GlobalLoadVectorWidthB GlobalReadVectorWidth StoreVectorWidth VectorWidth",
    ),
    (_one_of(-1, 1, 2, 4, 8, 16), "LocalReadVectorWidth VectorWidthB"),
    (_one_of(-80, -70, -60, -50, -40, -30, -20, -10, 0, 2, 4, 6, 8, 10, 12, 14, 16), "ExtraLatencyForLR"),
    (_one_of(0, 1, 2, 4), "ThreadSeparateGlobalReadA ThreadSeparateGlobalReadB"),
    (_one_of(0, 16, 32, 64, 128, 256, 512, 1024, 2048), "StaggerUStride"),
    (_one_of(0, 2, 3, 4, 5, 6, 7, 8), "StreamKXCCMapping"),
    (_one_of(0, 2, 4, 6, 8), "ExtraMiLatencyLeft"),
    (_one_of(0, 2, 4, 8, 16, 32, 64), "StaggerU"),
    (_one_of(1), "GlobalReadCoalesceVectorA GlobalReadCoalesceVectorB"),
    (_one_of(1, 2, 4), "DepthULdsDivisor"),
    (_one_of(1, 2, 4, 8, 16), "LocalDotLayout"),
    (_one_of(1, 2, 4, 8, 16), "AssertFree0ElementMultiple AssertFree1ElementMultiple"),
    (_one_of(1, 2, 4, 8, 16, 32, 64), "InnerUnroll"),
    (_one_of(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024), "AssertSummationElementMultiple"),
    (_one_of(16, 32, 64, 128, 256), "MinKForGSU"),
    (_one_of(2), "PackGranularity"),
    (_one_of(32, 64), "WavefrontSize"),
)
PARAMETERS = {name: legal for legal, names in _NAMES_BY_LEGAL for name in names.split()}

# Older configs name these, which Tensile has since split into one for A and one for B.
REMOVED_PARAMETERS = frozenset({"DirectToLds", "LdsBlockSizePerPad", "LdsPad"})
