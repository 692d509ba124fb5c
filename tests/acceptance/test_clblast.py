import ctypes.util
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from kernelfarm_shared.spaces import is_noise
from tests import needs
from tests.acceptance.commands import kernelfarm
from tests.unit.clblast.results import read_database


def make_races_steady(data):
    """Narrows every stored interval, as a machine that runs tests is often too busy for a race to give a row."""
    steady = "json_set(standing, '$.low_ns', time_ns, '$.high_ns', time_ns)"
    with closing(sqlite3.connect(data / "farm.sqlite")) as database, database:
        database.execute(f"UPDATE measurements SET standing = {steady} WHERE purpose = 'race' AND outcome = 'ok'")
        database.execute("UPDATE winners SET baseline_ns = time_ns WHERE baseline_ns IS NULL")


@pytest.mark.timeout(600)
def test_winners_go_into_headers_and_into_a_c_program(tmp_path):
    if not (ctypes.util.find_library("clblast") and Path("/usr/include/clblast_c.h").exists()):
        needs.missing("libclblast-dev is not installed")
    out = tmp_path / "out"
    options = "--sizes", "64x64x64,67x35", "--budget", "1s", "--device", "cpu", "--out", out
    job, _ = kernelfarm("clblast", "tune", "xgemm_direct", "xger", *options, data=tmp_path)
    winners = {each["problem_type"]: each for each in job["winners"]}
    assert winners.keys() == {"XgemmDirectSingle", "XgerSingle", "GemmSingle"}
    assert all(each["time_ns"] <= each["baseline_ns"] for each in winners.values() if each["speedup"])
    xger = winners["XgerSingle"]
    # The built-in parameters have no time if theirs was noise.
    was_busy = is_noise(xger["low_ns"], xger["high_ns"]) or xger["baseline_ns"] is None
    assert (out / "xger").exists() != was_busy

    make_races_steady(tmp_path)
    for export_format in ("clblast", "clblast-json", "clblast-override"):
        kernelfarm("export", job["id"], "--format", export_format, "--local", "--out", out, data=tmp_path)
    [row] = (each for each in read_database(out)["xger"][32].rows if each.place.name)
    assert row.values == tuple(xger["solution"].values())
    # So short a budget may end before any candidate of the first family has run.
    tuned = {"xger", "xgemm_direct"} if winners["XgemmDirectSingle"]["tuned"] else {"xger"}
    base = tmp_path / "base"
    (out / "xger").rename(base)
    for source, folder in ((("--job", job["id"]), "a"), (("--tuner-json", out), "b")):
        kernelfarm("clblast", "merge", base, *source, "--out", tmp_path / folder, data=tmp_path)
        assert read_database(tmp_path / folder).keys() == tuned
        assert read_database(tmp_path / folder)["xger"] == read_database(base)["xger"]

    [header] = out.glob("*/kernelfarm_clblast.h")
    source = Path(__file__).parents[1] / "integration" / "clblast" / "tuned_gemm.c"
    command = [needs.program("gcc"), "-Wall", "-Werror", "-I", header.parent, source, "-lclblast", "-lOpenCL"]
    subprocess.run([*command, "-o", tmp_path / "gemm"], check=True)
    assert subprocess.run([tmp_path / "gemm"], env=os.environ | needs.c_loader_variables(), timeout=200).returncode == 0


def test_without_the_library_the_error_says_how_to_get_it(tmp_path):
    (library := tmp_path / "libclblast.so").write_text("not a library")
    arguments = "clblast", "tune", "xaxpy", "--clblast-library", library, "--out", tmp_path
    assert "apt install libclblast1" in kernelfarm(*arguments, status=1, data=tmp_path)[1]
