"""The calls in cuBLASLt's log. cuBLAS runs most of its own products through cuBLASLt, so those are there too."""

import re
from typing import NamedTuple, Self

from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.workloads.calls import (
    CONVERTED_INPUTS,
    OTHER_SCALES,
    Entry,
    Fields,
    Ignored,
    call_of,
    is_zero,
    problem_type_of,
    result_letter,
    type_letters,
    whole_number,
)

MARK = "][cublasLt]["

_CALL = re.compile(r"\[Trace\]\[cublasLt(?:[A-Z]{3})?Matmul\]")
_ADDRESS = re.compile(r"=0X0*[1-9A-F][0-9A-F]*", re.IGNORECASE)
_DESCRIPTOR = re.compile(r"\b([ABCD]desc|computeDesc)=\[([^\[\]]*)\]")
_FIELD = re.compile(r"\b(\w+)=(\S+)")
_BETA = re.compile(r" beta=(\S+)")
_TYPES = {
    "R_64F": "D",
    "R_32F": "S",
    "R_16F": "H",
    "R_16BF": "B",
    "R_8F_E4M3": "F8",
    "R_8F_E5M2": "B8",
    "R_8I": "I8",
    "R_32I": "I",
    "C_32F": "C",
    "C_64F": "Z",
}
_COMPUTE_TYPE = re.compile(r"COMPUTE_(16F|32F|64F|32I)(?:_PEDANTIC|_EMULATED_\w+|_FAST_(TF32|16F|16BF))?")
_MATRIX_FIELDS = {"type", "rows", "cols", "ld", "order", "batchCount", "stridedBatchOffset", "batchMode"}
_LACKING = {"cScalePointer": "a scale of C", "dScalePointer": "a scale of D", "amaxDPointer": "the largest value of D"}
_OPERATION_FIELDS = {
    *("computeType", "transa", "transb", "epilogue", "aScalePointer", "bScalePointer", "aScaleMode", "bScaleMode"),
    *_LACKING,
    # These do not change the product.
    *("scaleType", "pointerMode", "biasPointer", "biasDataType", "smCountTarget", "fastAccum"),
}


class _Matrix(NamedTuple):
    """A matrix as the product uses it, after any transpose."""

    letter: str
    rows: int
    columns: int
    # N if it lies in memory by columns, and T or C if by rows.
    operation: str
    fields: Fields

    @classmethod
    def of(cls, fields: Fields, operation: str = "OP_N") -> Self:
        if missing := [name for name in ("type", "rows", "cols") if name not in fields]:
            raise Ignored(f"a matrix without {missing[0]}")
        if (letter := _TYPES.get(fields["type"])) is None:
            raise Ignored(f"the type {shortened(fields['type'])}")
        if (order := fields.get("order", "ORDER_COL")) not in ("ORDER_COL", "ORDER_ROW"):
            raise Ignored(f"the layout {shortened(order)}")
        if operation not in ("OP_N", "OP_T", "OP_C"):
            raise Ignored(f"the transposes {shortened(operation)}")
        rows, columns = (whole_number(name, fields[name]) for name in ("rows", "cols"))
        if operation != "OP_N":
            rows, columns = columns, rows
        conjugated = operation == "OP_C" and letter in "CZ"
        matrix = cls(letter, rows, columns, "C" if conjugated else "N" if operation == "OP_N" else "T", fields)
        return matrix._replace(operation=matrix.transposed().operation) if order == "ORDER_ROW" else matrix

    def transposed(self) -> Self:
        if self.operation == "C":
            raise Ignored("a conjugate without a transpose")
        return self._replace(rows=self.columns, columns=self.rows, operation="T" if self.operation == "N" else "N")

    def preferably(self, operation: str) -> Self:
        """Returns the matrix with this operation if it is a packed vector, which lies in memory both ways."""
        stored_rows, stored_columns = (self.rows, self.columns) if self.operation == "N" else (self.columns, self.rows)
        is_packed = stored_columns == 1 or (stored_rows == 1 and self.fields.get("ld", "1") == "1")
        if self.operation == "C" or not is_packed:
            return self
        return self._replace(operation=operation, fields={**self.fields, "ld": ""})


def call_text(line: str) -> str:
    """Returns a call's line without its time and addresses, so that its repeats have the same text."""
    if not (found := _CALL.search(line)):
        raise Ignored("a line of cuBLASLt that is no call (CUBLASLT_LOG_LEVEL=2 logs the calls)")
    if line.count(MARK) > 1:
        raise Ignored("lines of cuBLASLt that ran together (put %i in CUBLASLT_LOG_FILE, for one file per process)")
    return _ADDRESS.sub("=1", line[found.end() :])


def cublaslt_entry(text: str) -> Entry:
    """Reads what `call_text` returns. The log leaves out each field that is at its default."""
    descriptors = {name: dict(_FIELD.findall(fields)) for name, fields in _DESCRIPTOR.findall(text)}
    if len(descriptors) < 5 or not (beta := _BETA.search(text)):
        raise Ignored("a line of cuBLASLt that is cut off")
    operation = descriptors.pop("computeDesc")
    a, b, c, d = _column_major(descriptors, operation, reads_c=not is_zero(beta[1]))
    # Where a side of 1 leaves a choice, a product is TN, as `kernelfarm.torch.record` has it.
    a, b = a.preferably("T"), b.preferably("N")
    fields = {"m": str(d.rows), "n": str(d.columns), "k": str(a.columns), "beta": beta[1]}
    fields["batch"] = d.fields.get("batchCount", "1")
    for name, matrix in zip("abcd", (a, b, c, d), strict=True):
        fields[f"ld{name}"] = matrix.fields.get("ld", "")
        fields[f"stride_{name}"] = matrix.fields.get("stridedBatchOffset", "0")
    letters = _letters(a, b, result_letter(c.letter, d.letter) or d.letter, operation)
    letters += _additions(operation, swapped=descriptors["Ddesc"].get("order") == "ORDER_ROW")
    strided = "POINTER" not in a.fields.get("batchMode", "")
    call = call_of(problem_type_of(letters, a.operation + b.operation, strided), fields)
    unread = (operation.keys() - _OPERATION_FIELDS).union(
        *(each.keys() - _MATRIX_FIELDS for each in descriptors.values())
    )
    return Entry(call, 1, tuple(f"has a field that is not read: '{shortened(name)}'" for name in sorted(unread)))


def _column_major(descriptors: dict[str, dict[str, str]], operation: Fields, *, reads_c: bool) -> list[_Matrix]:
    """Returns A, B, C and D of the same product with a D that lies by columns, as in BLAS."""
    a = _Matrix.of(descriptors["Adesc"], operation.get("transa", "OP_N"))
    b = _Matrix.of(descriptors["Bdesc"], operation.get("transb", "OP_N"))
    d = _Matrix.of(descriptors["Ddesc"])
    c = _Matrix.of(descriptors["Cdesc"]) if reads_c else d
    if (a.rows, a.columns, b.columns) != (d.rows, b.rows, d.columns):
        raise Ignored("matrices whose sizes do not match")
    if c.operation != d.operation:
        raise Ignored("C and D of different layouts")
    if d.operation == "N":
        return [a, b, c, d]
    if "BIAS" in operation.get("epilogue", ""):
        raise Ignored("a bias with a row-major result")
    return [each.transposed() for each in (b, a, c, d)]


def _letters(a: _Matrix, b: _Matrix, dest: str, operation: Fields) -> str:
    name = operation.get("computeType", "COMPUTE_32F")
    if not (found := _COMPUTE_TYPE.fullmatch(name)):
        raise Ignored(f"the type {shortened(name)}")
    compute = _TYPES[f"R_{found[1]}"]
    if a.letter in "CZ":
        compute = a.letter
    elif a.letter == "S" and found[2]:
        if found[2] != "TF32":
            raise Ignored(CONVERTED_INPUTS)
        compute = "X"
    return type_letters(a.letter, b.letter, dest, compute)


def _additions(operation: Fields, *, swapped: bool) -> str:
    """With `swapped`, the call's A is the B of the column-major product."""
    epilogue = operation.get("epilogue", "DEFAULT").removeprefix("EPILOGUE_")
    if epilogue not in ("DEFAULT", "BIAS"):
        raise Ignored(f"the epilogue {shortened(epilogue)}")
    given = {name for name, value in operation.items() if value.upper() != "0X0"}
    for name, feature in _LACKING.items():
        if name in given:
            raise Ignored(feature)
    bias = "+bias" if epilogue == "BIAS" else ""
    modes = [operation.get(name, "SCALAR").upper() for name in ("aScaleMode", "bScaleMode")]
    a, b = reversed(modes) if swapped else modes
    if "SCALAR" in a and "SCALAR" in b:
        return bias + ("+scales" if given & {"aScalePointer", "bScalePointer"} else "")
    if all("SCALAR" in each or "OUTER_VEC" in each for each in modes):
        return f"{bias}+rowscales"
    if "BLK128X128" in a and "VEC128" in b:
        return f"{bias}+blockscales"
    raise Ignored(OTHER_SCALES)
