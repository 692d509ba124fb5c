import pytest

from kernelfarm_shared.errors import InputError
from tests.unit.workloads.reading import found, read

PLAIN = 8, 4, 1, 2
REPEAT = "a result of a call that is listed above"
ROCBLAS = "transA,transB,M,N,K,alpha,lda,beta,ldb,ldc,rocblas-Gflops,us"
ROCBLAS_ROW = "N,T,8,4,2,1,8,0,4,8, 0.01, 6.4"
HIPBLASLT = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,beta,a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleD,"
    "swizzle_a,activation_type,bias_vector,hipblaslt-Gflops,us"
)
HIPBLASLT_ROW = "    T,N,0,1,8,4,2,0,f8_r,bf8_r,f16_r,f16_r,f32_r,1,1,0,0,none,1,1.3e+01,5.2"


@pytest.mark.parametrize(
    "text",
    [
        "type,trans,M,N,K,calls\nHHS,TN,4096,16,1024,1200\n",
        '\ufeff"m","n","k",Data Type,TransA,TransB,Count\r\n"4,096",16,1024.0,fp16,true,FALSE,1.2E+03\r\n,,,\r\n',
        "sep=;\nM (rows);N;K;dtype;Layout;Call count;\n4 096;16,0;1024;Half;tn;1200;\n",
        "| m | n | **k** | type | trans | calls |\n|---|---|---|---|---|---|\n| 4096 | 16 | 1024 | hhs | TN | 1200 |",
        "type,trans,\uff2d,\uff2e,\uff2b,calls\nHHS,TN,\uff14\uff10\uff19\uff16,16,1024,1200",
        'type,trans,"M\n(rows)",N,K,calls\n"HHS\n",TN,4096,16,1024,1200',
        "k\tn\tm\ttype\ttrans\tcalls\r1024\t16\t4096\tHHS\tTN\t1000\r1024\t16\t4096\tHHS\tTN\t200\r",
    ],
)
def test_a_table_as_people_save_it(text):
    assert (found(text), read(text).remarks) == ([("HHS TN", (4096, 16, 1, 1024), 1200)], [])


@pytest.mark.parametrize(
    ("titles", "cells", "problem"),
    [
        ("input_type,output_type,compute_type", "f16_r,f32_r,f32_r", "HSS"),
        ("input_type,output_type,compute_type", "f16_r,f16_r,f16_r", "H"),
        ("a_type,b_type,c_type,d_type", "f8_r,bf8_r,bf16_r,bf16_r", "F8B8BS"),
        ("AType,BType,DType", "fp8,fp8,fp8", "F8F8S"),
        ("input_type,d_type", "bf8,bf8", "B8B8S"),
        ("d_type", "BBS", "BBS"),
        ("dtype,outdtype,bias,scaleAB", "torch.float8_e4m3fnuz,torch.bfloat16,True,True", "F8BS+bias+scales"),
        ("type,outdtype", "H+bias,float32", "HSS+bias"),
        ("dtype,compute_type", "fp32,tf32", "X"),
        ("q_dtype_w,trans", "torch.int8,NN", "I8II"),
        ("outdtype", "float64", "D"),
    ],
)
def test_columns_that_give_a_type_a_bias_or_scales(titles, cells, problem):
    assert found(f"M,N,K,{titles}\n8,4,2,{cells}") == [(f"{problem} NN", PLAIN, 1)]


def test_the_option_gives_only_the_types_that_no_column_does():
    assert found("M,N,K,outdtype\n8,4,2,fp32", "bf16") == [("BSS NN", PLAIN, 1)]
    assert found("M,N,K,a_type\n8,4,2,fp16", "bf16") == [("HHS NN", PLAIN, 1)]


def test_a_column_b_is_the_batch_unless_another_is():
    assert found("B,M,N,K\n5, 8, 4, 2") == [("S NN", (8, 4, 5, 2), 1)]
    assert found("B,batch,M,N,K\n5,3,8,4,2") == [("S NN", (8, 4, 3, 2), 1)]
    assert found("A,B,M,N,K\n7,5,8,4,2") == [("S NN", PLAIN, 1)]


def test_every_column_that_is_not_read_is_named():
    assert read(",Layer,type,trans,M,N,K,sparsity,\n0,qkv -a -b,S,NN,8,4,2,0.5,").remarks == [
        "log has columns that are not read: 'Layer', 'sparsity'",
        "log has no title for column 1, which is not read",
    ]


@pytest.mark.parametrize("title", ["cu_num", "CU_NUM", "CU num"])
def test_a_table_of_aiter_holds_linear_layers(title):
    assert found(f"{title},M,N,K,dtype\n304,4,8,2,fp16") == [("HHS TN", PLAIN, 1)]
    assert found(f"{title},M,N,K,dtype,trans\n304,8,4,2,fp16,NN") == [("HHS NN", PLAIN, 1)]


def test_a_table_of_aiter_says_that_given_transposes_keep_m_and_n():
    assert "M and N are not swapped" in read("cu_num,M,N,K,dtype\n304,8,4,2,fp16", None, "TN").notes[0]


def test_a_table_that_may_be_aiters_says_how_to_get_its_layers():
    assert "swap M and N, and give --trans TN" in read("M,N,K,dtype,outdtype\n8,4,2,fp16,fp16").notes[-1]


@pytest.mark.parametrize(
    ("titles", "cells", "reason"),
    [
        ("remark,calls", '"two', "a row with a line break in a cell"),
        ("calls", "0", "a product with 0 calls"),
        ("bpreshuffle", "True", "a swizzled B"),
        ("activation_type", "gelu", "the activation gelu"),
        ("a_type,scaleA", "f8_r,3", "scales for blocks other than 128 by 128 of A and 128 of B"),
        ("c_type,d_type", "f16_r,f32_r", "C and D of different types"),
        ("dtype,b_type", "bf16,fp8", "the type BF8BS"),
        ("dtype,outdtype", "bf16,", "a row without d_type"),
    ],
)
def test_a_row_that_cannot_be_tuned_is_counted(titles, cells, reason):
    assert read(f"M,N,K,{titles}\n8,4,2,{cells}").remarks == [f"1 ignored: {reason}, first at log:2"]


def test_a_table_never_guesses_in_silence():
    workload = read("M;N;K\n8;4;2\n4.096;4;2\n8;;2\n8;4;2;7")
    assert [each.size for each in workload.products] == [PLAIN]
    assert [each.line for each in workload.examples.values()] == [3, 4, 5]
    assert "thousands or decimals" in next(iter(workload.ignored))
    assert len(workload.notes) == 2
    assert found("m n k\n8 4 2", "bbs", "nt") == [("BBS NT", PLAIN, 1)]
    with pytest.raises(InputError, match="log:1: two columns mean calls: 'count' and 'calls'"):
        read("m,n,k,count,calls")
    with pytest.raises(InputError, match="not UTF-8"):
        read("m,n,k\n8,4,2".encode("utf-16"))


def test_a_row_that_begins_with_a_spreadsheets_error_is_counted():
    assert sum(read("M,N,K\n#REF!,4,2\n#N/A,4,2\n#DIV/0!,4,2\n#8x4x2 is slow").ignored.values()) == 3


def test_the_rows_of_another_table_are_not_read_under_this_header():
    assert found("M,N,K\n8,4,2\nM,N,calls\n8,4,100") == [("S NN", PLAIN, 1)]
    geam = "transA,transB,M,N,alpha,lda,beta,ldb,ldc,rocblas-Gflops,rocblas-GB/s,us\nN,N,8,4,1,8,0,8,8, 0.1, 0.2, 6"
    assert found(f"{ROCBLAS}\n{ROCBLAS_ROW}\n{geam}") == [("S NT", PLAIN, 1)]


def test_results_may_have_their_columns_in_any_order():
    assert found("us,rocblas-Gflops,K,N,M\n6.4,0.01,2,4,8") == [("S NN", PLAIN, 1)]


def test_results_add_nothing_to_their_command():
    command = "$ ./rocblas-bench -f gemm -r z --transposeB T -m 8 -n 4 -k 2"
    text = f"{command}\nDevice ID 0 : a card\n{ROCBLAS}\n{ROCBLAS_ROW}\n" * 2
    assert (found(text), read(text).notes) == ([("Z NT", PLAIN, 2)], [])
    assert read(text).ignored == {"not a GEMM call": 2, REPEAT: 2}


def test_the_results_of_a_command_that_is_ignored_are_no_product():
    workload = read(f"rocblas-bench -f geam_ex -m 8 -n 4 -k 2\n{ROCBLAS}\n{ROCBLAS_ROW}")
    assert (workload.products, workload.ignored) == ([], {"the function geam_ex": 1, REPEAT: 1})


def test_results_without_a_command_or_types_say_so():
    text = f"{ROCBLAS}\n{ROCBLAS_ROW}\n{ROCBLAS_ROW[:12]}"
    assert (found(text, "fp64"), read(text).ignored) == ([("D NT", PLAIN, 1)], {"a row that is cut off": 1})
    assert "no column for the type of A and B" in read(text).notes[0]


@pytest.mark.parametrize("command", ["", "hipblaslt-bench --yaml sizes.yaml --algo_method all"])
@pytest.mark.parametrize("prefix", ["[{}]:", "[{}]"])
def test_the_rows_of_several_solutions_are_one_call(command, prefix):
    tables = [f"{prefix.format(each)}{HIPBLASLT}\n{HIPBLASLT_ROW}\n    --Solution index: 7{each}" for each in "010"]
    text = "\n".join([command, *tables[:2], "Winner:", tables[2], "with 206.1 GB memory, max. SCLK 2100 MHz"])
    assert found(text) == [("F8B8HS+bias+scales TN", PLAIN, 1)]
    assert (read(text).ignored[REPEAT], read(text).ignored["not a GEMM call"]) == (2, 5)


def test_results_of_other_types_than_a_commands_are_their_own_product():
    text = f"hipblaslt-bench --transA T -m 8 -n 4 -k 2\n{HIPBLASLT}\n{HIPBLASLT_ROW}"
    assert [problem for problem, *_ in found(text)] == ["HHS TN", "F8B8HS+bias+scales TN"]


def test_old_results_that_give_only_the_type_of_d_say_so():
    text = "transA,transB,M,N,K,d_type,compute_type,hipblaslt-Gflops,us\nN,N,8,4,2,fp16_r,f32_r, 0.1, 6"
    assert found(text) == [("HHS NN", PLAIN, 1)]
    assert "A and B get the type of its results" in read(text).notes[0]


@pytest.mark.parametrize("cell", ["N/A", "#N/A", "NaN", "<NA>", "null", "F", "\u2014", "FALSCH", "FAUX"])
def test_a_cell_that_says_no_or_nothing_adds_no_bias(cell):
    assert found(f"M,N,K,bias,pointers\n8,4,2,{cell},{cell}") == [("S NN", PLAIN, 1)]
