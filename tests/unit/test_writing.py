import os
import resource
import stat
import subprocess

import pytest

from kernelfarm.writing import write_file, write_files
from kernelfarm_kinds.clblast.database import merged
from kernelfarm_kinds.registry import kind_named
from tests.servers import KERNELFARM, environment_with
from tests.unit.clblast.results import section, tuner_file
from tests.unit.library.winners import winner


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def lay_out(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def logic_merge(folder):
    base, new = (kind_named("gemm").export("logic", [winner((m, 8, 1, 8))]).files for m in (8, 16))
    [path] = lay_out(base, folder / "base").glob("*/*.yaml")
    return path, "logic", "merge", path, lay_out(new, folder / "new"), "--out", path.parent


def clblast_merge(folder):
    lay_out(merged({}, [section({(1, 64, 1): 1.0})]).files, folder)
    results = tuner_file(folder / "results.json", {(2, 64, 1): 1.0})
    return folder / "xaxpy/xaxpy_32.hpp", "clblast", "merge", folder, "--tuner-json", results, "--out", folder


def workload(folder):
    rows = "".join(f"{m},8,8\n" for m in range(1, 100))
    lay_out({"in.csv": f"m,n,k\n{rows}".encode(), "out.csv": b"the user's table"}, folder)
    return (
        folder / "out.csv",
        "workload",
        folder / "in.csv",
        "--type",
        "S",
        "--trans",
        "NN",
        "--out",
        folder / "out.csv",
    )


@pytest.mark.parametrize("command", [logic_merge, clblast_merge, workload])
def test_a_write_that_runs_out_of_room_changes_nothing_and_names_the_file(tmp_path, command):
    path, *arguments = command(tmp_path)
    before = contents_of(tmp_path)
    done = subprocess.run(
        [*KERNELFARM, *arguments],
        env=environment_with() | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
    )
    assert (done.returncode, done.stderr) == (1, f"{path}: cannot write it (File too large)\n")
    assert contents_of(tmp_path) == before


def test_no_file_changes_unless_all_can_be_written(tmp_path):
    write_file(good := tmp_path / "good", b"old")
    with pytest.raises(FileNotFoundError) as caught:
        write_files({good: b"new", tmp_path / "no folder" / "file": b""})
    assert (caught.value.filename, contents_of(tmp_path)) == (str(tmp_path / "no folder" / "file"), {good: b"old"})


def test_a_link_stays_a_link_and_a_file_keeps_its_permissions(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    write_file(link, b"new")
    assert (link.is_symlink(), real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (True, b"new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe, b"new")
        assert (reader.read(), pipe.is_fifo()) == (b"new", True)
