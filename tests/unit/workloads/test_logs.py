import io
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelfarm_kinds.workloads import workload as workloads
from kernelfarm_kinds.workloads.logs import read_log
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_shared.errors import InputError

SIZE = "-m 8 -n 4 -k 2"
GEMM = f"./rocblas-bench -f gemm -r f32_r --transposeA N --transposeB T {SIZE} --alpha -1 --lda 8 --ldb 4 --ldc 8"
EX = f"rocblas-bench -f gemm_ex --transposeA T --transposeB N {SIZE}"
LT = f"hipblaslt-bench --api_method c {SIZE}  --stride_a 0 --stride_d 0  --transA T --transB N --batch_count 1"
HALVES = "--a_type f16_r --b_type f16_r --c_type f16_r --d_type f16_r --compute_type f32_r"
FLOAT8 = "--a_type f8_fnuz_r --b_type bf8_fnuz_r --c_type bf16_r --d_type bf16_r --compute_type f32_r"
PLAIN = 8, 4, 1, 2


def read(text, *defaults):
    read_log(workload := Workload(), "log", io.BytesIO(text if isinstance(text, bytes) else text.encode()), *defaults)
    return workload


def found(text, *defaults):
    return [(" ".join(each.problem_type.spelling), each.size, each.calls) for each in read(text, *defaults).products]


@pytest.mark.parametrize(
    ("line", "problem", "size"),
    [
        (GEMM, "S NT", PLAIN),
        (f"#1, too slow: {EX}\nsrun --job-name=my-bench --gres=gpu:1 {GEMM} # was hipblaslt-bench -m 9", "S NT", PLAIN),
        ("M,N,K,command\n#9,9,9\n8,4,2,./rocblas-bench -i10", "S NN", PLAIN),
        (f"#3 12.1 {GEMM}", "S NT", PLAIN),
        (GEMM.replace(" ", "\t"), "S NT", PLAIN),
        ('[rank0]: - { rocblas_function: "rocblas_sgemm", M: 8, N: 4, K: 2 }', "S NN", PLAIN),
        ("#,M,N,K,bias\n#1,8,4,2,None\n# a comment", "S NN", PLAIN),
        (f"[rank 3] 12:00:01 {GEMM} -i 100 --atomics_not_allowed | tee -a -m 9", "S NT", PLAIN),
        (f"for i in 1 2; do ${{bench}} -f gemm -r h \\\n  {SIZE} \\\r\n --lda=16; done", "H NN", (*PLAIN, 8, 8, 16, 2)),
        (f"x -f gemm -r z --transposeA C {SIZE} # -k 9", "Z CN", PLAIN),
        (f"x -f gemm -r d --transposeA C {SIZE} --lda 1", "D TN", PLAIN),
        (f"{EX} {HALVES} --ldc 9", "HHS TN", (*PLAIN, 9, 9, 2, 2)),
        (f"{EX} -r h --compute_type s --api 1", "HHS TN", PLAIN),
        (f"{EX} --a_type i8_r --b_type i8_r --c_type i32_r --d_type i32_r --compute_type i32_r", "I8II TN", PLAIN),
        (f"x -f gemm_strided_batched {SIZE} --batch 3 --stride_a 16 --stride_b 8 --stride_c 32", "S NN", (8, 4, 3, 2)),
        (f"x -f gemm_strided_batched {SIZE} --batch 3 --stride_a 0", "S NN", (8, 4, 3, 2, 8, 8, 8, 2, 32, 32, 0, 8)),
        (f"{LT} {HALVES} --bias_type f32_r --activation_type none", "HHS TN", PLAIN),
        (f"{LT} --bias_vector --bias_source d {FLOAT8} --scaleA 1 --scaleB 1", "F8B8BS+bias+scales TN", PLAIN),
        (f"{LT} -r f32_r --compute_type xf32_r", "X TN", PLAIN),
        ("- { rocblas_function: \"rocblas_dgemm\", transA: 'T', transB: 'N', M: 8, N: 4, K: 2 }", "D TN", PLAIN),
        ("- {rocblas_function: gemm_ex, a_type: bf16_r,\n   compute_type: f32_r, M: 8, N: 4, K: 2}", "BBS NN", PLAIN),
        ("- rocblas_function: hgemm\n  M: 8  # rows\n  N: 4\n  K: 2\n", "H NN", PLAIN),
        ("GemmTunableOp_Half_TN,tn_8_4_2_ld_2_2_16", "HHS TN", (*PLAIN, 16, 16, 2, 2)),
        ("Validator,PT_VERSION,2.5\nGemmTunableOp_float_NT,nt_8_4_2,Gemm_Rocblas_21,0.03", "S NT", PLAIN),
        ("GemmStridedBatchedTunableOp_BFloat16_NN,nn_8_4_2_B_24_ld_8_2_8", "BBS NN", (8, 4, 24, 2)),
        ("GemmAndBiasTunableOp_BFloat16_TN,tn_8_4_2_ld_2_2_8", "BBS+bias TN", PLAIN),
        (
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e5m2fnuz_Half_TN,tn_8_4_2_ld_2_2_8_rw_0_bias_None",
            "F8B8HS+scales TN",
            PLAIN,
        ),
    ],
)
def test_one_call(line, problem, size):
    assert (found(line), read(line).ignored) == ([(problem, size, 1)], {})


def test_types_stay_apart_and_repeats_add_up():
    profile = "- { rocblas_function: rocblas_sgemm, transA: N, transB: T, M: 8, N: 4, K: 2, beta: 2, %s }"
    lines = [GEMM, f"{EX} {HALVES}", GEMM, profile % "call_count: 640", profile % "iters: 8"]
    assert found("\n".join(lines)) == [("S NT", PLAIN, 650), ("HHS TN", PLAIN, 1)]
    assert [each.reads_c for each in read("\n".join(lines)).products] == [True, False]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("rocblas-bench -f axpy -n 4", "the function axpy"),
        (f"echo {GEMM}", "not a GEMM call"),
        ("Epoch 3: loss 0.25", "not a GEMM call"),
        (f"{LT} --activation_type gelu", "the activation gelu"),
        (f"{LT} {FLOAT8} --scaleA 2", "scales for each row or block"),
        (f"{LT} --gradient", "a gradient"),
        (f"{LT} --a_type f4_r", "the type f4_r"),
        ("x -f gemm -m $(reboot) -n 4 -k 2", "a shell variable for m"),
        ("x -f gemm -m 8 -n 4", "a call without k"),
        ("x -f gemm -m 0 -n 4 -k 2", "an empty product"),
        ("- { rocblas_function: sgemm, M: 8, N: 4, K: 2", "an entry that is cut off"),
        (GEMM + " " * 20_000 + "x", "not a GEMM call"),
    ],
)
def test_what_is_left_out_is_counted_by_name(line, reason):
    workload = read(f"#!/bin/sh\n\n# {GEMM}\n{line}\n")
    assert (workload.products, workload.remarks) == ([], [f"1 ignored: {reason}, first at log:4"])


@pytest.mark.parametrize(
    "text",
    [
        "type,trans,M,N,K,calls\nHHS,TN,4096,16,1024,1200\n",
        '\ufeffLayer,"m","n","k",Data Type,TransA,TransB,Count\r\n'
        'qkv,"4,096",16,1024.0,fp16,true,FALSE,1.2E+03\r\n,,,\r\n',
        "sep=;\nM (rows);N;K;dtype;Layout;Call count;\n4 096;16,0;1024;Half;tn;1200;\n",
        "| m | n | k | type | trans | calls |\n|---|---|---|---|---|---|\n| 4096 | 16 | 1024 | hhs | TN | 1200 |",
        "k\tn\tm\ttype\ttrans\tcalls\r1024\t16\t4096\tHHS\tTN\t1000\r1024\t16\t4096\tHHS\tTN\t200\r",
    ],
)
def test_a_table_as_people_save_it(text):
    assert (found(text), read(text).remarks) == ([("HHS TN", (4096, 16, 1, 1024), 1200)], [])


def test_a_table_never_guesses_in_silence():
    workload = read("M;N;K\n8;4;2\n4.096;4;2\n8;;2\n8;4;2;7")
    assert [each.size for each in workload.products] == [PLAIN]
    assert [each.line for each in workload.examples.values()] == [3, 4, 5]
    assert "thousands or decimals" in next(iter(workload.ignored))
    assert len(workload.notes) == 2
    assert found("m n k\n8 4 2", "bbs", "nt") == [("BBS NT", PLAIN, 1)]
    with pytest.raises(InputError, match="log:1: two columns mean calls"):
        read("m,n,k,count,calls")
    with pytest.raises(InputError, match="not UTF-8"):
        read("m,n,k\n8,4,2".encode("utf-16"))


def test_its_own_table_reads_back_the_same():
    lines = [GEMM, f"{LT} {FLOAT8} --scaleA 1 --beta 1", f"x -f gemm_batched -r c {SIZE} --batch_count 3 --ldb 7"]
    lines += [f"x -f gemm_strided_batched -r h {SIZE} --batch 3 --stride_a 0", f"{LT} -r s --compute_type xf32_r"]
    workload = read("\n".join(lines))
    assert len(workload.products) == 5
    assert read(workload.table()).products == workload.products


def test_too_many_products_are_refused(monkeypatch):
    monkeypatch.setattr(workloads, "MAX_PRODUCTS", 2)
    with pytest.raises(InputError, match="limit of 2 distinct products"):
        read("m,n,k\n1,1,1\n1,1,2\n1,1,3")


WORDS = (
    f'{GEMM} {LT} {FLOAT8} - {{ }} M: K: N: , ; " \\ m,n,k,type,trans,transa TunableOp_ 1e999 -1 \u00b2 +bias'.split()
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from([*WORDS, "\n", GEMM, "m,n,k\n", "8,4,2"]) | st.text(max_size=3), max_size=30))
def test_no_text_gives_a_traceback(words):
    with suppress(InputError):
        assert all(each.calls > 0 for each in read(" ".join(words).encode(errors="replace")).products)


def test_options_of_another_command_are_not_mixed_in():
    assert read(f"{GEMM}; {GEMM} -m 9").ignored == {"several commands on one line": 1}
    assert read("mpirun -n 4 ./rocblas-bench -f gemm -m 8 -k 2").ignored == {"a call without n": 1}


def test_a_zero_with_an_exponent_is_zero():
    assert [read(f"{GEMM} --beta {beta}").products[0].reads_c for beta in ("0.000000e+00", "1e-05")] == [False, True]


def test_a_row_that_begins_with_a_spreadsheets_error_is_counted():
    assert sum(read("M,N,K\n#REF!,4,2\n#N/A,4,2\n#DIV/0!,4,2\n#8x4x2 is slow").ignored.values()) == 3
