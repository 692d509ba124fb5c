from pathlib import Path

import pytest

from tests.unit.workloads.reading import found, read

PLAIN = 8, 4, 1, 2
FLOAT = "computeType=COMPUTE_32F scaleType=R_32F"


def matrix(rows, columns, more="", kind="R_16BF", leading=None):
    return f"[type={kind} rows={rows} cols={columns} ld={leading or rows}{more and ' '}{more}]"


def call(operation=FLOAT, *, a=None, b=None, c=None, d=None, kind="R_16BF", beta="0", name="cublasLtMatmul", at=1):
    d = d or matrix(8, 4, kind=kind)
    a, b, c = a or matrix(8, 2, kind=kind), b or matrix(2, 4, kind=kind), c or d
    return (
        f"[2026-01-02 03:04:{at:02}][cublasLt][77][Trace][{name}] A=0X{at}A0 Adesc={a} B=0X200 Bdesc={b} C=0X300 "
        f"Cdesc={c} D=0X300 Ddesc={d} computeDesc=[{operation}] algo=[algoId=6 tile=MATMUL_TILE_64x32] workSpace=0X0 "
        f"workSpaceSizeInBytes=0 beta={beta} outOfPlace=0 stream=0X0"
    )


def by_rows(rows, columns, leading=None):
    return matrix(rows, columns, "order=ORDER_ROW", leading=leading or columns)


def batch(rows, columns, stride):
    return matrix(rows, columns, "batchCount=3" + (f" stridedBatchOffset={stride}" if stride else ""))


FLOAT8 = {"a": matrix(2, 8, kind="R_8F_E4M3"), "b": matrix(2, 4, kind="R_8F_E5M2")}
SCALED = f"{FLOAT} transa=OP_T aScalePointer=0X7F00 bScalePointer=0X7F80"


@pytest.mark.parametrize(
    ("line", "problem", "size"),
    [
        (call(), "BBS NN", PLAIN),
        ("[rank0]: " + call(name="cublasLtTSTMatmul"), "BBS NN", PLAIN),
        (call(f"{FLOAT} transa=OP_T transb=OP_C", a=matrix(2, 8), b=matrix(4, 2)), "BBS TT", PLAIN),
        (call(f"{FLOAT} transb=OP_C", b=matrix(4, 2, kind="C_32F"), kind="C_32F"), "C NC", PLAIN),
        (call(a=matrix(8, 2, leading=16)), "BBS NN", (*PLAIN, 8, 8, 16, 2)),
        (call(f"{FLOAT} epilogue=EPILOGUE_BIAS biasPointer=0X7F00"), "BBS+bias NN", PLAIN),
        (call("computeType=COMPUTE_32F_FAST_TF32", kind="R_32F"), "X NN", PLAIN),
        (call("computeType=COMPUTE_32F_FAST_TF32"), "BBS NN", PLAIN),
        (call("computeType=COMPUTE_16F", kind="R_16F"), "H NN", PLAIN),
        (call("computeType=COMPUTE_64F_PEDANTIC", kind="R_64F"), "D NN", PLAIN),
        (call("computeType=COMPUTE_32I", kind="R_8I", d=matrix(8, 4, kind="R_32I")), "I8II NN", PLAIN),
        (call(SCALED, **FLOAT8), "F8B8BS+scales TN", PLAIN),
        (call(SCALED, **FLOAT8, c=matrix(8, 4), d=matrix(8, 4, kind="R_8F_E5M2")), "F8B8B8S+scales TN", PLAIN),
        (call(f"{SCALED} aScaleMode=OUTER_VEC_32F bScaleMode=OUTER_VEC_32F", **FLOAT8), "F8B8BS+rowscales TN", PLAIN),
        (call(f"{SCALED} aScaleMode=BLK128x128_32F bScaleMode=VEC128_32F", **FLOAT8), "F8B8BS+blockscales TN", PLAIN),
        (call(a=batch(8, 2, 16), b=batch(2, 4, 8), d=batch(8, 4, 32)), "BBS NN", (8, 4, 3, 2)),
        (call(a=batch(8, 2, 0), b=batch(2, 4, 8), d=batch(8, 4, 32)), "BBS NN", (8, 4, 3, 2, 8, 8, 8, 2, 32, 32, 0, 8)),
        (call(a=matrix(1, 2), d=matrix(1, 4)), "BBS TN", (1, 4, 1, 2)),
        (call(a=matrix(1, 2, leading=5), d=matrix(1, 4)), "BBS NN", (1, 4, 1, 2, 1, 1, 5, 2)),
        (call(a=by_rows(8, 2)), "BBS TN", PLAIN),
        (call(a=by_rows(8, 2, 6), b=by_rows(2, 4), d=by_rows(8, 4)), "BBS NN", (4, 8, 1, 2, 4, 4, 4, 6)),
        (call(f"{FLOAT} transb=OP_T", a=by_rows(8, 2), b=by_rows(4, 2), d=by_rows(8, 4)), "BBS TN", (4, 8, 1, 2)),
    ],
)
def test_one_call(line, problem, size):
    assert (found(line), read(line).remarks) == ([(problem, size, 1)], [])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (call(name="cublasLtMatmulAlgoGetHeuristic"), "no call (CUBLASLT_LOG_LEVEL=2"),
        (call().replace("[Trace]", "[Api]"), "no call"),
        (call()[:-40], "cut off"),
        (call()[:200] + call(), "ran together"),
        (call(f"{FLOAT} epilogue=EPILOGUE_GELU_BIAS"), "the epilogue GELU_BIAS"),
        (
            call(f"{SCALED} aScaleMode=VEC16_UE4M3", **FLOAT8),
            "scales for blocks other than 128 by 128 of A and 128 of B",
        ),
        (call(f"{SCALED} dScalePointer=0X10", **FLOAT8), "a scale of D"),
        (call(f"{SCALED} aScaleMode=VEC128_32F bScaleMode=BLK128x128_32F", **FLOAT8), "scales for blocks other"),
        (call(kind="R_4F_E2M1"), "the type R_4F_E2M1"),
        (call("computeType=COMPUTE_32F_FAST_16BF", kind="R_32F"), "converted"),
        (call(a=matrix(8, 2, "order=ORDER_COL32")), "the layout ORDER_COL32"),
        (call(a=matrix(8, 3)), "sizes do not match"),
        (call(c=matrix(8, 4, kind="R_32F"), beta="1"), "C and D of different types"),
        (call(f"{FLOAT} epilogue=EPILOGUE_BIAS", d=by_rows(8, 4)), "a bias with a row-major result"),
    ],
)
def test_what_is_left_out_is_counted_by_name(line, reason):
    (counted,) = (workload := read(line)).ignored
    assert reason in counted
    assert workload.products == []


def test_repeats_add_up_whatever_their_times_and_addresses():
    assert found("\n".join(call(at=second) for second in range(1, 30))) == [("BBS NN", PLAIN, 29)]


def test_a_beta_that_lies_on_the_device_is_taken_to_read_c():
    assert [read(call(beta=beta)).products[0].reads_c for beta in ("0", "0.5", "?")] == [False, True, True]


def test_a_field_of_a_later_version_is_named():
    assert read(call(f"{FLOAT} sparsity=2_4")).notes == ["log has a field that is not read: 'sparsity'"]


def test_a_real_log_gives_what_record_gave():
    """cuBLASLt wrote these lines on an H100, while `kernelfarm.torch.record` made the table."""
    log, recorded = (Path(__file__).with_name(f"cublaslt_h100.{end}").read_bytes() for end in ("log", "csv"))
    assert (read(log).table().encode(), read(log).remarks) == (recorded, [])
