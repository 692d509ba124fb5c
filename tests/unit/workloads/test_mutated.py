"""Damaged logs and tables: each line becomes a product or is counted, each error has a line, and nothing crashes."""

import io
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from kernelfarm_kinds.workloads.columns import Header
from kernelfarm_kinds.workloads.logs import read_log
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_shared.errors import InputError
from tests.unit.workloads import test_cublaslt, test_logs, test_tables
from tests.unit.workloads.reading import read

seeded = settings(derandomize=True, max_examples=400, deadline=None, database=None)

LINES = [
    test_logs.GEMM,
    f"{test_logs.EX} {test_logs.HALVES}",
    f"{test_logs.LT} {test_logs.FLOAT8} --scaleA 1 --bias_vector --batch_count 3",
    "- { rocblas_function: \"rocblas_dgemm\", transA: 'T', transB: 'N', M: 8, N: 4, K: 2, call_count: 64, iters: 0 }",
    "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e5m2fnuz_Half_TN,tn_8_4_2_ld_2_2_8_rw_0_bias_None",
    test_cublaslt.call(test_cublaslt.SCALED, **test_cublaslt.FLOAT8),
    test_cublaslt.call(a=test_cublaslt.batch(8, 2, 0), b=test_cublaslt.by_rows(2, 4), d=test_cublaslt.batch(8, 4, 32)),
]
TABLES = [
    ["type,trans,M,N,K,calls,lda", "HHS,TN,8,4,2,12,16"],
    ["B;M;N;K;bias;dtype;outdtype;scaleAB", "3;8;4;2;False;torch.bfloat16;torch.float32;False"],
    [test_tables.ROCBLAS, test_tables.ROCBLAS_ROW],
    [f"[0]:{test_tables.HIPBLASLT}", test_tables.HIPBLASLT_ROW],
]
PIECES = ["", "0", "-1", "1e999", "9" * 30, "\u00b2", "\ufffd", "\0", "$M", '"', "{", "}", "[", "]", "=", ",", "+", "K"]
TOKEN = re.compile(r"\w+|\W")
edits = st.lists(
    st.tuples(
        st.integers(0, 999), st.integers(0, 999), st.sampled_from(["put", "copy", "cut"]), st.sampled_from(PIECES)
    ),
    max_size=3,
)
blocks = st.sampled_from([*([line] for line in LINES), *TABLES])


def damaged(line, changes):
    """Replaces some tokens of a line by stray text or by its own other tokens, or cuts it short."""
    tokens = TOKEN.findall(line)
    for place, other, how, piece in changes:
        place %= len(tokens)
        if how == "cut":
            del tokens[place + 1 :]
        else:
            tokens[place] = piece if how == "put" else tokens[other % len(tokens)]
    return "".join(tokens)


@st.composite
def logs(draw):
    return [damaged(line, draw(edits)) for block in draw(st.lists(blocks, min_size=1, max_size=4)) for line in block]


class LineCounter(Workload):
    def __init__(self):
        super().__init__()
        self.lines = []

    def add(self, call, count, file, line):
        super().add(call, count, file, line)
        self.lines.append(line)

    def ignore(self, line):
        super().ignore(line)
        self.lines.append(line.line)


def accounted(content):
    """Returns the workload, or None after an error that names a line of the file."""
    try:
        read_log(workload := LineCounter(), "log", io.BytesIO(content))
    except InputError as error:
        (mistake,) = error.mistakes
        assert mistake.file == "log"
        assert 1 <= mistake.line <= len(content.splitlines())
        return None
    assert workload.lines == sorted(set(workload.lines))
    assert all(each.calls > 0 for each in workload.products)
    assert read(workload.table()).products == workload.products
    return workload


@seeded
@given(logs())
def test_every_line_is_a_product_or_a_header_or_is_counted(lines):
    if workload := accounted("\n".join(lines).encode()):
        # A line that closes a quoted cell is part of the row before it.
        closing = {at + 1 for at in range(1, len(lines)) if lines[at - 1].count('"') % 2 and '"' in lines[at]}
        # So is the indented value of a YAML key that ends the line before it.
        closing |= {at + 1 for at in range(1, len(lines)) if re.match(r"\s*\{[^}]*:\s*\n ", "\n".join(lines[at - 1 :]))}
        others = [line for number, line in enumerate(lines, 1) if number not in {*workload.lines, *closing}]
        assert [line for line in others if re.search(r"\w", line) and not Header.of(line)] == []


@seeded
@given(
    logs(), st.lists(st.tuples(st.integers(0, 9999), st.binary(max_size=3) | st.sampled_from([b"\\\n", b"\r", b"#"])))
)
def test_stray_bytes_give_a_workload_or_a_located_error(lines, strays):
    content = bytearray("\n".join(lines).encode() + b"\n")
    for place, stray in strays:
        content[place % len(content) : place % len(content)] = stray
    if workload := accounted(bytes(content)):
        assert workload.ignored.total() + len(workload.products) <= len(content.splitlines())


@seeded
@given(st.sampled_from(TABLES), st.text("abcxyz_", min_size=1, max_size=8), st.integers(0, 5))
def test_a_column_of_any_other_name_is_named_and_changes_nothing(table, title, place):
    header, delimiter = Header.of(table[0]), Header.of(table[0]).delimiter
    titles, cells = list(header.titles), table[1].split(delimiter)
    titles.insert(place, title := f"my_{title}")
    cells.insert(place, "7")
    workload = read(f"{delimiter.join(titles)}\n{delimiter.join(cells)}")
    assert workload.products == read("\n".join(table)).products != []
    assert f"'{title}'" in workload.notes[-1]
