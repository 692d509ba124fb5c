"""Recognises the files of hipBLASLt's TensileLite. They look like Tensile's, but their type numbers and keys differ."""

from kernelfarm_kinds.tensile.item import Item
from kernelfarm_shared.errors import Mistake

# The keys that Tensile does not have: of problem types, of solutions, and of final steps and global parameters.
LITE_KEYS = frozenset(
    """
    Activation ActivationComputeDataType ActivationHPA ActivationNoGuard ActivationType BiasDataTypeList BiasSrc
    DataTypeA DataTypeAmaxD DataTypeB DataTypeE Gradient GroupedGemm MirrorDimsMetadata OutputAmaxD SetConstStrideBias
    Sparse SupportUserArgs SwizzleTensorA SwizzleTensorB UseBias UseE UseScaleAB UseScaleAlphaVec UseScaleCD
    UseScaleDVec

    ActivationFuncCall ActivationFused ConvertAfterDS ForceDisableShadowInit GlobalReadVectorWidthA
    GlobalReadVectorWidthB LdsBlockSizePerPadMetadata LdsPadMetadata NonTemporal NonTemporalMetadata PreloadKernArgs
    UnrollLoopSwapGlobalReadOrder VectorWidthA WorkGroupMappingXCC WorkGroupMappingXCCGroup WorkGroupReduction

    ActivationArgs BiasTypeArgs FactorDimArgs DataInitTypeBias DataInitTypeE DataInitTypeScaleA DataInitTypeScaleB
    DataInitTypeScaleC DataInitTypeScaleD DataInitTypeScaleAlphaVec
    """.split()  # noqa: SIM905
)
LITE_TYPES = frozenset({"f8n", "b8n", "f8b8n", "b8f8n"})
# TensileLite's logic names one of these where Tensile's has Fp16AltImpl.
MATCHING_KINDS = ("Equality", "Euclidean", "FreeSize", "GridBased", "JSD", "Manhattan", "Prediction", "Range", "Ratio")


def lite_refusal(item: Item, sign: str) -> Mistake:
    return Mistake(
        f"{sign} belongs to hipBLASLt's TensileLite, whose configs and logic are another format and are not read. "
        "To tune hipBLASLt's products, give its log to 'kernelfarm tune --workload'",
        item.file,
        item.line,
    )
