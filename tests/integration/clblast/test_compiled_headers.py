import shutil
import subprocess
from pathlib import Path

from kernelfarm.export_folder import write_export
from kernelfarm_kinds.clblast.database import merged
from tests import needs
from tests.unit.clblast.results import read_database, section

HERE = Path(__file__).parent
HOSTILE = [
    '"}, Params{ 9 } }, // ',
    "ends in \\",
    "two\nlines ??/",
    "*/ #error",
    "x" * 49 + "é and more",
    "%s \x01" + "7",
]


def compiled_look_up(export, folder):
    write_export(export, folder / "database" / "kernels")
    shutil.copy(HERE / "database_structure.hpp", folder / "database")
    command = [needs.program("g++"), "-std=c++11", "-Wall", "-Werror", "-I", folder, "-o", folder / "look_up"]
    subprocess.run([*command, HERE / "look_up.cpp"], check=True)
    return lambda *names: subprocess.check_output([folder / "look_up", *names], text=True)


def test_a_merged_database_compiles_and_its_look_up_finds_the_tuned_row(tmp_path):
    base = read_database(needs.corpus() / "corpus" / "clblast" / "database")
    look_up = compiled_look_up(merged(base, [section({(8, 2048, 4): 1.0})]), tmp_path)
    assert look_up("GPU", "NVIDIA", "SM9.0", "NVIDIA H100") == "8 2048 4"
    assert look_up("GPU", "NVIDIA", "SM9.0", "NVIDIA H200") == "8 2048 4"
    assert look_up("GPU", "NVIDIA", "SM8.9", "NVIDIA H100") != "8 2048 4"
    others = [path for path in tmp_path.glob("database/kernels/*/*.cpp") if path.stem != "xaxpy"]
    subprocess.run([needs.program("g++"), "-fsyntax-only", "-I", tmp_path, *others], check=True)


def test_hostile_names_stay_in_their_strings(tmp_path):
    tuned = [
        section({(1, 64, at): 1.0}, name=each, vendor=each, architecture=each) for at, each in enumerate(HOSTILE, 1)
    ]
    tuned += [section({(1, 32, 0): 1.0}, name="other", vendor=each, architecture=each) for each in HOSTILE]
    look_up = compiled_look_up(export := merged({}, tuned), tmp_path)
    found = [look_up("GPU", each, each, each.strip()) for each in HOSTILE]
    assert found == [f"1 64 {at}" for at in range(1, len(HOSTILE) + 1)]
    assert merged(read_database(tmp_path), []).files == export.files
    assert "never matches" in export.notes[0]
