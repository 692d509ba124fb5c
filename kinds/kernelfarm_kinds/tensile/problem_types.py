"""Reads the problem type that heads each entry of BenchmarkProblems."""

from dataclasses import replace

from kernelfarm_kinds.gemm.datatypes import DataType, data_type_named
from kernelfarm_kinds.gemm.problem_type import TRIPLES, ProblemType
from kernelfarm_kinds.tensile.findings import Findings, suggestion
from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.tensile.tensilelite import LITE_TYPES

FLOAT8_TYPES = (DataType.F8, DataType.B8, DataType.F8B8, DataType.B8F8)

_FLAG_DEFAULTS = {
    "TransposeA": False,
    "TransposeB": True,
    "HighPrecisionAccumulate": False,
    "UseBeta": True,
    "Batched": False,
    "StridedBatched": True,
    "ComplexConjugateA": False,
    "ComplexConjugateB": False,
    "Fp16AltImpl": False,
    "Fp16AltImplRound": False,
    "UseInitialStridesAB": False,
    "UseInitialStridesCD": False,
    "StochasticRounding": False,
}
_TYPE_KEYS = ("DataType", "DestDataType", "ComputeDataType", "F32XdlMathOp")
CONSTANT_STRIDES = ("SetConstStrideA", "SetConstStrideB")
# These change the product in ways that no kernel here has, unless they are empty or off.
UNSUPPORTED_KEYS = ("MirrorDimsA", "MirrorDimsB", "ZeroPadA", "ZeroPadB", "UseInitialStrides")
_CLIPS = "Fp32toFp8SWClip"
PRODUCT_KEYS = ("OperationType", *_TYPE_KEYS, *_FLAG_DEFAULTS, *CONSTANT_STRIDES, *UNSUPPORTED_KEYS, _CLIPS)
# For GEMM these follow from the transposes.
_DERIVED_KEYS = ("IndexAssignmentsA", "IndexAssignmentsB", "NumIndicesC")
_OTHER_OPERATIONS = ("TensorContraction", "ConvolutionForward", "ConvolutionBackwardData", "ConvolutionBackwardWeights")


def read_problem_type(item: Item, findings: Findings) -> ProblemType | None:
    """Reads a problem type.

    After a mistake it returns a stand-in by which the sizes can still be checked, or None if their form is unknown.
    """
    entries = findings.known_entries(item, (*PRODUCT_KEYS, *_DERIVED_KEYS), "problem type key", PRODUCT_KEYS)
    if "OperationType" in entries:
        _require_gemm(entries["OperationType"])
    flags: dict[str, bool] = {}
    types: dict[str, DataType] = {}
    for key, entry in entries.items():
        with findings.attempt():
            if key in _FLAG_DEFAULTS:
                flags[key] = entry.flag()
            elif key in _TYPE_KEYS:
                if entry.text().lower() in LITE_TYPES:
                    findings.refuse_as_lite(entry, f"the type {entry.text()}")
                types[key] = _data_type(entry)
    unread = [key for key in entries if key in (*_FLAG_DEFAULTS, *_TYPE_KEYS) and key not in flags | types]
    with findings.attempt():
        if "DataType" not in entries:
            raise item.error("the problem type has no DataType. Add one, such as 'DataType: s'")
        if not unread:
            return _problem_type(entries, types, _FLAG_DEFAULTS | flags)
    if "Batched" in unread or not entries:
        return None
    return replace(ProblemType.from_letters("S", "NT"), batched=flags.get("Batched", False))


def refuse_other_products(item: Item, problem_type: ProblemType, findings: Findings) -> None:
    """Refuses the keys of a config's problem type that ask for another product than the one that would be tuned."""
    for key, entry in item.entries().items():
        is_unclipped = key == _CLIPS and not entry.value and problem_type.dest_type in FLOAT8_TYPES
        if is_unclipped or (key in UNSUPPORTED_KEYS and entry.value):
            findings.refuse(entry, f"{key}: {entry.shown} changes what is computed, and no kernel does that. Remove it")


def _require_gemm(operation: Item) -> None:
    if operation.value in _OTHER_OPERATIONS:
        raise operation.error(f"{operation.value} is not supported: only GEMM can be tuned. Remove this problem")
    if operation.value != "GEMM":
        raise operation.must_be("GEMM")


def _data_type(item: Item) -> DataType:
    data_type = data_type_named(item.text())
    if data_type is None:
        names = [name for each in DataType for name in each.names]
        letters = f". Choose from {', '.join(each.letter for each in DataType)}"
        raise item.error(f"unknown {item.name} {item.shown}{letters}{suggestion(item.text()[:30], names)}")
    return data_type


def _problem_type(entries: dict[str, Item], types: dict[str, DataType], flags: dict[str, bool]) -> ProblemType:
    data = types["DataType"]
    dest = types.get("DestDataType", data)
    compute = types.get("ComputeDataType", dest)
    if flags["HighPrecisionAccumulate"] and data == compute and data in (DataType.H, DataType.B):
        compute = DataType.S
    if (data, dest, compute) not in TRIPLES.values():
        legal = ", ".join(f"{each[1].letter} and {each[2].letter}" for each in TRIPLES.values() if each[0] == data)
        raise entries["DataType"].error(
            f"DataType {data.letter} cannot have DestDataType {dest.letter} and ComputeDataType {compute.letter}. "
            + (f"They may be {legal}" if legal else "It is no input type: choose another")
        )
    if not flags["StridedBatched"] and not flags["Batched"]:
        raise entries["StridedBatched"].error("StridedBatched: False needs Batched: True. Add it")
    math_type = types.get("F32XdlMathOp", DataType.S)
    if math_type not in (DataType.S, DataType.X):
        raise entries["F32XdlMathOp"].must_be("S or X")
    variants = {
        "RZ" if flags["Fp16AltImplRound"] else "R": flags["Fp16AltImpl"],
        "I": flags["UseInitialStridesAB"],
        "Ic": flags["UseInitialStridesCD"],
        "_SR": flags["StochasticRounding"],
    }
    return ProblemType(
        data,
        dest,
        compute,
        transpose_a=flags["TransposeA"],
        transpose_b=flags["TransposeB"],
        high_precision_accumulate=flags["HighPrecisionAccumulate"],
        use_beta=flags["UseBeta"],
        batched=flags["Batched"],
        strided_batched=flags["StridedBatched"],
        conjugate_a=flags["ComplexConjugateA"],
        conjugate_b=flags["ComplexConjugateB"],
        xfloat32=math_type is DataType.X,
        variants=tuple(letters for letters, is_on in variants.items() if is_on),
    )
