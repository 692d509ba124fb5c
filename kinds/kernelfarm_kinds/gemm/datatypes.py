"""Element types, and Tensile's names for them."""

from enum import Enum

from kernelfarm_shared.architectures import Float8Encoding


class Scalar(Enum):
    """The type of one matrix's elements: its size, and the bits of its significand with the hidden one."""

    DOUBLE = 8, 53
    FLOAT = 4, 24
    HALF = 2, 11
    BFLOAT16 = 2, 8
    FLOAT8 = 1, 4
    BFLOAT8 = 1, 3
    COMPLEX_DOUBLE = 16, 53
    COMPLEX_FLOAT = 8, 24
    INT32 = 4, 31
    INT8 = 1, 7
    # Four values of K in one element.
    INT8X4 = 4, 7

    def __init__(self, size: int, precision: int) -> None:
        self.bytes = size
        self.precision = precision

    @property
    def is_complex(self) -> bool:
        return self in (Scalar.COMPLEX_FLOAT, Scalar.COMPLEX_DOUBLE)

    @property
    def is_integer(self) -> bool:
        return self in (Scalar.INT32, Scalar.INT8, Scalar.INT8X4)

    @property
    def is_float8(self) -> bool:
        return self in (Scalar.FLOAT8, Scalar.BFLOAT8)

    def dtype_name(self, encoding: Float8Encoding) -> str:
        """Its name in NumPy, once ml_dtypes is imported."""
        return {
            Scalar.DOUBLE: "float64",
            Scalar.FLOAT: "float32",
            Scalar.HALF: "float16",
            Scalar.BFLOAT16: "bfloat16",
            Scalar.FLOAT8: "float8_e4m3fn" if encoding == "ocp" else "float8_e4m3fnuz",
            Scalar.BFLOAT8: "float8_e5m2" if encoding == "ocp" else "float8_e5m2fnuz",
            Scalar.COMPLEX_DOUBLE: "complex128",
            Scalar.COMPLEX_FLOAT: "complex64",
            Scalar.INT32: "int32",
            Scalar.INT8: "int8",
            Scalar.INT8X4: "int32",
        }[self]


class DataType(Enum):
    """Tensile's types: number, letter, bytes of an element, and other names."""

    S = 0, "S", 4, ("single", "float")
    D = 1, "D", 8, ("double",)
    C = 2, "C", 8, ("complexSingle", "complexFloat")
    Z = 3, "Z", 16, ("complexDouble",)
    H = 4, "H", 2, ("half",)
    I8X4 = 5, "4xi8", 4, ("int8x4",)
    I32 = 6, "I", 4, ("int32",)
    B = 7, "B", 2, ("bfloat16",)
    I8 = 8, "I8", 1, ("int8",)
    X = 9, "X", 4, ("xfloat32",)
    F8 = 10, "F8", 1, ("float8",)
    B8 = 11, "B8", 1, ("bfloat8",)
    F8B8 = 12, "F8B8", 1, ("float8Bfloat8",)
    B8F8 = 13, "B8F8", 1, ("bfloat8Float8",)

    def __init__(self, number: int, letter: str, size: int, names: tuple[str, ...]) -> None:
        self.number = number
        self.letter = letter
        self.bytes = size
        self.names = names

    @property
    def scalars(self) -> tuple[Scalar, Scalar]:
        """The elements of A and of B."""
        return _SCALARS[self]


_SCALARS = {
    DataType.S: (Scalar.FLOAT, Scalar.FLOAT),
    DataType.D: (Scalar.DOUBLE, Scalar.DOUBLE),
    DataType.C: (Scalar.COMPLEX_FLOAT, Scalar.COMPLEX_FLOAT),
    DataType.Z: (Scalar.COMPLEX_DOUBLE, Scalar.COMPLEX_DOUBLE),
    DataType.I8X4: (Scalar.INT8X4, Scalar.INT8X4),
    DataType.I32: (Scalar.INT32, Scalar.INT32),
    DataType.I8: (Scalar.INT8, Scalar.INT8),
    DataType.X: (Scalar.FLOAT, Scalar.FLOAT),
    DataType.H: (Scalar.HALF, Scalar.HALF),
    DataType.B: (Scalar.BFLOAT16, Scalar.BFLOAT16),
    DataType.F8: (Scalar.FLOAT8, Scalar.FLOAT8),
    DataType.B8: (Scalar.BFLOAT8, Scalar.BFLOAT8),
    DataType.F8B8: (Scalar.FLOAT8, Scalar.BFLOAT8),
    DataType.B8F8: (Scalar.BFLOAT8, Scalar.FLOAT8),
}
_BY_SPELLING = {text.lower(): each for each in DataType for text in (str(each.number), each.letter, *each.names)}


def data_type_named(spelling: str) -> DataType | None:
    """Finds a type by its number, letter or name, in any letter case."""
    return _BY_SPELLING.get(spelling.lower())
