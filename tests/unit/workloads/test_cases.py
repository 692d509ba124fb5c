"""Inputs that were once misread. They lie outside the repository, in the corpus."""

import pytest

from tests import needs
from tests.unit.workloads.reading import found, read

PRODUCTS = {
    "result-types-a.csv": [("F8BS+scales TN", (96, 40, 1, 160))],
    "result-prefix-a.txt": [("BBS TN", (112, 24, 1, 208))],
    "session-a.log": [("D NT", (144, 80, 1, 48))],
    "batch-column-a.csv": [("S NN", (24, 160, 12, 96)), ("S NN", (24, 160, 6, 96))],
    "out-type-a.csv": [("BSS NN", (24, 136, 1, 192))],
    "default-type-a.log": [("HSS NT", (136, 152, 1, 168))],
    "iters-zero-a.yaml": [("BBS TN", (104, 40, 1, 72))],
    "type-column-a.csv": [("HHS TN", (104, 56, 1, 152)), ("D NN", (88, 40, 1, 120))],
}
REASONS = {"trace-a.log": "HIPBLASLT_LOG_MASK=32", "yaml-sizes-a.yaml": "an entry without a function"}


def case(name):
    path = needs.corpus() / "cases/files" / name
    return path.read_bytes() if path.is_file() else needs.missing(f"the corpus has no cases/files/{name}")


@pytest.mark.parametrize("name", PRODUCTS)
def test_its_products(name):
    assert found(case(name)) == [(*each, 1) for each in PRODUCTS[name]]


@pytest.mark.parametrize("name", REASONS)
def test_why_it_is_left_out(name):
    (remark,) = read(case(name)).remarks
    assert REASONS[name] in remark
