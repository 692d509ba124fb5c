"""The OpenCL C types of elements."""

from kernelfarm_kinds.gemm.datatypes import Scalar

# Narrow floats are stored as their bits, which needs no extension. So are complex floats, to take one lane of a vector.
STORAGE = {
    Scalar.COMPLEX_DOUBLE: "double2",
    Scalar.COMPLEX_FLOAT: "ulong",
    Scalar.DOUBLE: "double",
    Scalar.FLOAT: "float",
    Scalar.INT8: "char",
    **dict.fromkeys((Scalar.INT32, Scalar.INT8X4), "int"),
    **dict.fromkeys((Scalar.HALF, Scalar.BFLOAT16), "ushort"),
    **dict.fromkeys((Scalar.FLOAT8, Scalar.BFLOAT8), "uchar"),
}
# The type of alpha, beta and the epilogue's arithmetic, by the compute type.
ARITHMETIC = STORAGE | {Scalar.COMPLEX_FLOAT: "float2", Scalar.HALF: "float"}
