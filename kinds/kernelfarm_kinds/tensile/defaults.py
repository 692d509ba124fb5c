"""The values that Tensile gives to the parameters which a solution leaves out. A flag is 0 or 1."""

from typing import Any

_NAMES_BY_DEFAULT: tuple[tuple[Any, str], ...] = (
    (
        0,
        "1LDSBuffer AssertAlphaValue AssertBetaValue AssertCEqualsD AtomicAddC CheckDimOverflow "
        "CheckTensorDimAsserts ClusterLocalRead DebugStreamK DirectToLdsA DirectToLdsB DirectToVgprA DirectToVgprB "
        "DisableAtomicFail DisableKernelPieces DisableVgprOverlapping ExtraLatencyForLR ExtraMiLatencyLeft "
        "Fp16AltImpl Fp16AltImplRound FractionalLoad GlobalSplitUAtomicAdd GlobalSplitUWorkGroupMappingRoundRobin "
        "GroupLoadStore InterleaveAlpha LdcEqualsLdd LoopDoWhile MIArchVgpr MinVgprNumber NoReject NonTemporalA "
        "NonTemporalB NonTemporalC NonTemporalD NumElementsPerBatchStore PackBatchDims PackSummationDims "
        "PersistentKernel PersistentKernelAlongBatch PrefetchAcrossPersistent PrefetchAcrossPersistentMode "
        "PreloadKernelArguments ReplacementKernel SourceSwap StaggerUMapping StoreCInUnroll StoreCInUnrollExact "
        "StoreCInUnrollPostLoop StorePriorityOpt StoreRemapVectorWidth StoreSyncOpt StreamK StreamKAtomic "
        "StreamKXCCMapping SuppressNoLoadLoop ThreadSeparateGlobalReadA ThreadSeparateGlobalReadB TransposeLDS "
        "UnrollIncIsDepthU UnrollMajorLDSA UnrollMajorLDSB UnrollMemFence UseInstOffsetForGRO "
        "VgprForLocalReadPacking WaveSeparateGlobalReadA WaveSeparateGlobalReadB",
    ),
    (
        1,
        "AggressivePerfMode AssertFree0ElementMultiple AssertFree1ElementMultiple AssertSummationElementMultiple "
        "BufferLoad BufferStore DepthULdsDivisor ExpandPointerSwap GlobalRead2A GlobalRead2B "
        "GlobalReadCoalesceGroupA GlobalReadCoalesceGroupB GlobalReadCoalesceVectorA GlobalReadCoalesceVectorB "
        "GlobalReadPerMfma GlobalSplitU GlobalSplitUSummationAssignmentRoundRobin InnerUnroll LocalDotLayout "
        "LocalRead2A LocalRead2B LocalWrite2A LocalWrite2B LoopTail MacroTileShapeMin NumLoadsCoalescedA "
        "NumLoadsCoalescedB OptNoLoadLoop OptPreLoopVmcnt PackFreeDims PrefetchGlobalRead PrefetchLocalRead "
        "ScheduleGlobalRead ScheduleIterAlg ScheduleLocalWrite StoreCInUnrollInterval Use64bShadowLimit",
    ),
    (
        -1,
        "AssertAIGreaterThanEqual AssertAILessThanEqual AssertMinApproxSize DepthU GlobalLoadVectorWidthA "
        "GlobalLoadVectorWidthB GlobalReadVectorWidth LdsBlockSizePerPadA LdsBlockSizePerPadB LdsPadA LdsPadB "
        "LocalReadVectorWidth LocalWritePerMfma PerformanceSyncLocation PerformanceWaitCount "
        "PerformanceWaitLocation StoreVectorWidth UseSgprForGRO VectorAtomicWidth VectorStore VectorWidth "
        "VectorWidthB",
    ),
    (
        {},
        "AssertSizeEqual AssertSizeGreaterThan AssertSizeLessThan AssertSizeMultiple AssertStrideAEqual "
        "AssertStrideBEqual AssertStrideCEqual AssertStrideDEqual",
    ),
    ("", "CustomKernelName MemoryModifierFormat"),
    ("Branch", "EdgeType"),
    ("Auto", "ForceStoreSC1"),
    ("SingleBuffer", "GlobalSplitUAlgorithm"),
    ("Source", "KernelLanguage"),
    ("FMA", "MACInstruction"),
    (64, "MacroTileShapeMax WavefrontSize"),
    (2, "MagicDivAlg PackGranularity"),
    ([], "MatrixInstruction"),
    (40, "MaxOccupancy"),
    (256, "MaxVgprNumber MinKForGSU StaggerUStride"),
    (32, "StaggerU"),
    ([4, 4], "ThreadTile"),
    ([16, 16, 1], "WorkGroup"),
    (8, "WorkGroupMapping"),
    ("B", "WorkGroupMappingType"),
)
TENSILE_DEFAULTS = {name: default for default, names in _NAMES_BY_DEFAULT for name in names.split()}
