import pytest

from kernelfarm_kinds.workloads import workload as workloads
from kernelfarm_shared.errors import InputError
from tests.unit.workloads.reading import found, read

SIZE = "-m 8 -n 4 -k 2"
GEMM = f"./rocblas-bench -f gemm -r f32_r --transposeA N --transposeB T {SIZE} --alpha -1 --lda 8 --ldb 4 --ldc 8"
EX = f"rocblas-bench -f gemm_ex --transposeA T --transposeB N {SIZE}"
EX3 = EX.replace("gemm_ex", "gemm_ex3")
LT = f"hipblaslt-bench --api_method c {SIZE}  --stride_a 0 --stride_d 0  --transA T --transB N --batch_count 1"
HALVES = "--a_type f16_r --b_type f16_r --c_type f16_r --d_type f16_r --compute_type f32_r"
FLOAT8 = "--a_type f8_fnuz_r --b_type bf8_fnuz_r --c_type bf16_r --d_type bf16_r --compute_type f32_r"
PLAIN = 8, 4, 1, 2


@pytest.mark.parametrize(
    ("line", "problem", "size"),
    [
        (GEMM, "S NT", PLAIN),
        (f"#1, too slow: {EX}\nsrun --job-name=my-bench --gres=gpu:1 {GEMM} # was hipblaslt-bench -m 9", "S NT", PLAIN),
        ("M,N,K,command\n#9,9,9\n8,4,2,./rocblas-bench -i10", "S NN", PLAIN),
        (f"\x1b[36m(worker 7)\x1b[0m {GEMM}\x1b[0m", "S NT", PLAIN),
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
        (f"{EX} --a_type bf16_r --b_type bf16_r", "BSS TN", PLAIN),
        (f"{EX} -r h", "H TN", PLAIN),
        (f"{EX} -r h --c_type s --d_type s --compute_type s", "HSS TN", PLAIN),
        (f"x -f gemm --a_type d {SIZE}", "D NN", PLAIN),
        (LT, "HHS TN", PLAIN),
        (f"{LT} --a_type f8_r --b_type f8_r", "F8HS TN", PLAIN),
        (f"{EX} --a_type i8_r --b_type i8_r --c_type i_r32 --d_type i_r32 --compute_type i_r32", "I8II TN", PLAIN),
        (f"{EX3} -r h --a_type f8_r --b_type bf8_r --composite_compute_type f32", "F8B8HS TN", PLAIN),
        (
            '- { rocblas_function: "rocblas_gemm_ex3", a_type: "f8_r", b_type: "f8_r", c_type: "f32_r", '
            'd_type: "f32_r", compute_type: "f8_f8_f32", M: 8, N: 4, K: 2 }',
            "F8SS NN",
            PLAIN,
        ),
        ("[rank1]: - { function: matmul, M: 8, N: 4, K: 2, a_type: bf16_r, scaleA: 0, iters: 0 }", "BBS NN", PLAIN),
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
        (
            "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_8_4_2_ld_2_2_8_rw_1_bias_BFloat16",
            "F8BS+rowscales+bias TN",
            PLAIN,
        ),
        ("m,n,k,trans,a_type,scaleA,scaleB\n8,4,2,TN,f8_r,2,2", "F8HS+rowscales TN", PLAIN),
        ("m,n,k,trans,type,bias\n8,4,2,TN,bf16+INT4g128+zeros,1", "BBS+int4g128+zeros+bias TN", PLAIN),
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
        (f"{LT} {FLOAT8} --scaleA 3", "scales for blocks other than 128 by 128 of A and 128 of B"),
        (f"{LT} --gradient", "a gradient"),
        (f"{LT} --a_type f4_r", "the type f4_r"),
        ("x -f gemm -m $(reboot) -n 4 -k 2", "a shell variable for m"),
        ("x -f gemm -m 8 -n 4", "a call without k"),
        ("x -f gemm -m 0 -n 4 -k 2", "an empty product"),
        ("- { rocblas_function: sgemm, M: 8, N: 4, K: 2", "an entry that is cut off"),
        (GEMM + " " * 20_000 + "x", "a line of over 8,192 characters"),
        ("rocblas-bench -r f32_r -m 8 -n 4 -k 2", "a command without a function (add -f gemm)"),
        ("- {M: 8, N: 4, K: 2}", "an entry without a function (add 'function: matmul', or list the sizes in a table)"),
        ("- {function: matmul, M: 8, N: 4, K: 2, call_count: 0}", "a product with 0 calls"),
        (
            "- {function: matmul, M: 8, N: 4, K: 2} - {function: matmul, M: 9, N: 4, K: 2}",
            "several entries on one line",
        ),
        (f"{EX3} -r h --composite_compute_type f8_f8_f32", "inputs that are converted before the product"),
        (f"{LT} --compute_input_typeA f8_r", "inputs that are converted before the product"),
        (f"{LT} --swizzle_a 1", "a swizzled A"),
        (f"{EX} --a_type f16_r", "the type HSSS"),
        (
            "rocblas_sgemm,N,T,8,4,2,1,0x7f00,8,0x7f80,4,0,0x7fc0,8",
            "a trace line of rocBLAS (ROCBLAS_LAYER=2 logs the calls)",
        ),
        (
            "[2025-01-02 03:04:05][HIPBLASLT][7][Trace][rocblaslt_matmul] A=0x10 Adesc=[type=R_32F rows=8 cols=2 ld=8]",
            "a trace line of hipBLASLt (HIPBLASLT_LOG_MASK=32 logs the calls)",
        ),
        ("i!  m: type=int; val=8", "a line of cuBLAS's own log (CUBLASLT_LOG_LEVEL=2 logs the calls)"),
    ],
)
def test_what_is_left_out_is_counted_by_name(line, reason):
    workload = read(f"#!/bin/sh\n\n# {GEMM}\n{line}\n")
    assert (workload.products, workload.remarks) == ([], [f"1 ignored: {reason}, first at log:4"])


def test_its_own_table_reads_back_the_same():
    lines = [GEMM, f"{LT} {FLOAT8} --scaleA 1 --beta 1", f"x -f gemm_batched -r c {SIZE} --batch_count 3 --ldb 7"]
    lines += [f"x -f gemm_strided_batched -r h {SIZE} --batch 3 --stride_a 0", f"{LT} -r s --compute_type xf32_r"]
    workload = read("\n".join(lines))
    assert len(workload.products) == 5
    assert read(workload.table()).products == workload.products


def test_too_many_products_are_refused(monkeypatch):
    monkeypatch.setattr(workloads, "MAX_PRODUCTS", 2)
    with pytest.raises(InputError, match=r"log:4: .*limit of 2 distinct products"):
        read("m,n,k\n1,1,1\n1,1,2\n1,1,3")


def test_options_of_another_command_are_not_mixed_in():
    assert read(f"{GEMM}; {GEMM} -m 9").ignored == {"several commands on one line": 1}
    assert read("mpirun -n 4 ./rocblas-bench -f gemm -m 8 -k 2").ignored == {"a call without n": 1}


def test_a_zero_with_an_exponent_is_zero():
    assert [read(f"{GEMM} --beta {beta}").products[0].reads_c for beta in ("0.000000e+00", "1e-05")] == [False, True]


def test_a_batch_mode_of_1_means_arrays_of_pointers():
    modes = [read(f"{LT} --batch_count 3 --batch_mode {mode}").products[0] for mode in "01"]
    assert [each.problem_type.strided_batched for each in modes] == [True, False]


@pytest.mark.parametrize("end", ["M: 8,", "M:"])
def test_an_entry_that_is_cut_off_does_not_swallow_the_next_lines(end):
    workload = read(f"- {{ rocblas_function: sgemm, {end}\n{GEMM}\n{GEMM}")
    assert ([each.calls for each in workload.products], workload.ignored) == ([2], {"an entry that is cut off": 1})
