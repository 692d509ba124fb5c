"""A release archive and a logic export of 0.1.0 still multiply correctly."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from pyopencl.array import to_device

from kernelfarm import Library
from kernelfarm.export_folder import add_export
from kernelfarm_kinds.library_files import load_logic, load_tables
from kernelfarm_kinds.registry import kind_named
from kernelfarm_shared.distrust import Distrust
from tests.acceptance.commands import kernelfarm
from tests.migration.products import check_product
from tests.migration.stored import FOLDER, RELEASE
from tests.unit.library.winners import winner

# This machine's CPU is seldom the one that was tuned.
pytestmark = pytest.mark.filterwarnings("ignore::kernelfarm.DeviceWarning")

PRODUCTS = {
    "split K through scratch": (np.float32, "NN", (32, 24, 1, 512), "tuned"),
    "a batch": (np.float32, "NN", (40, 24, 3, 96), "tuned"),
    "split K by atomics": (np.float64, "NT", (24, 16, 1, 256), "tuned"),
    "half": (np.float16, "TN", (64, 48, 1, 32), "tuned"),
    "an untuned size": (np.float32, "NN", (37, 19, 1, 75), "estimated"),
}


@pytest.fixture(scope="module")
def logic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logic")
    with tarfile.open(FOLDER / "logic.tar.gz") as packed:
        for member in packed:
            (path := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(packed.extractfile(member).read())
    return folder


@pytest.fixture(scope="module")
def libraries(logic, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELFARM_DATA", str(tmp_path_factory.mktemp("data")))
        yield {"release": Library.load(RELEASE, device="cpu"), "logic": Library.load(logic, device="cpu")}


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("source", ["release", "logic"])
def test_a_product_matches_numpy(libraries, source, product):
    dtype, transposes, size, reason = PRODUCTS[product]
    check_product(libraries[source], dtype, transposes, size, reason=reason)


@pytest.mark.parametrize("source", ["release", "logic"])
def test_untuned_transposes_get_a_general_kernel(libraries, source):
    # NumPy arrays would be copied into the layout that was tuned, so these are on the device.
    library, random = libraries[source], np.random.default_rng(0)
    a = random.integers(-2, 3, (37, 75)).astype(np.float32, order="C")
    b = random.integers(-2, 3, (75, 19)).astype(np.float32, order="F")
    on_device = to_device(library.queue, a), to_device(library.queue, b)
    assert library.choice(*on_device).reason == "general"
    np.testing.assert_array_equal(library.gemm(*on_device).get(), a @ b)


def test_the_release_adds_a_bias(libraries):
    check_product(libraries["release"], np.float32, "TN", (56, 8, 1, 64), reason="tuned", bias=True)


def test_the_logic_keeps_its_solutions_and_rows(logic):
    files, _ = kernelfarm("logic", "show", logic)
    assert sorted((each["solutions"], each["rows"]) for each in files) == [(1, 1), (1, 1), (1, 2)]


def test_an_export_into_the_logics_folder_keeps_its_rows_and_a_copy_of_the_file(logic, tmp_path):
    shutil.copytree(logic, tmp_path, dirs_exist_ok=True)
    [old] = (each for each in load_logic(tmp_path) if each.problem_type.name == "Cijk_Ailk_Bljk_SB")
    new = winner((5, 6, 1, 7), where=old.solutions[0].ours.environment)
    add_export(kind_named("gemm").export("logic", [new]), tmp_path, lambda *_: Distrust())
    [joined] = load_logic(Path(old.file))
    assert [(row.size, row.speed, row.conditions) for row in joined.rows if row.size != new.size] == [
        (row.size, row.speed, row.conditions) for row in old.rows
    ]
    assert (len(joined.rows), Path(f"{old.file}.~1~").read_bytes()) == (len(old.rows) + 1, old.content)
    assert sum(len(table.rows) for table in load_tables(tmp_path)) == 5
