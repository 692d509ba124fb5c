import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest

from tests import needs
from tests.acceptance.commands import counted, kernelfarm
from tests.servers import KERNELFARM, environment_with, wait_until


def test_after_ctrl_c_and_after_a_kill_the_same_command_goes_on(config_file, tmp_path, slow_compiler):
    arguments = "tune", config_file([2, 4, 6, 8, 10, 12, 14, 16]), "--out", tmp_path / "out", "--data", tmp_path

    def measured():
        # Straight from the database: a command would take so long to answer that the job might end meanwhile.
        address = f"file:{tmp_path}/farm.sqlite?mode=ro"
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(address, uri=True)) as database:
            return database.execute("SELECT count(*) FROM measurements WHERE purpose = 'screen'").fetchone()[0]
        return 0

    # A shell starts background commands with Ctrl-C ignored, and their children inherit that.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        before = measured()
        with subprocess.Popen([*KERNELFARM, *arguments], env=environment_with(), preexec_fn=heed_ctrl_c) as process:
            try:
                wait_until(lambda before=before: measured() > before, "a measurement")
            finally:
                process.send_signal(number)
        assert process.returncode == status
    job, messages = kernelfarm(*arguments)
    assert "Resuming job 1" in messages
    assert (job["state"], counted(job), measured(), job["reused"]) == ("done", {"ok": 16}, 16, 0)
    assert "not of Tensile's code" in messages
    assert len(list(tmp_path.glob("out/*/*.yaml"))) == 1

    again, _ = kernelfarm(*arguments)
    assert (again["id"], again["reused"]) == (2, 16)
    listed, _ = kernelfarm("winners", "--data", tmp_path)
    assert [each["job"] for each in listed] == [2, 2, 1, 1]


def test_a_type_needs_no_config(tmp_path):
    options = "--type", "D", "--trans", "TN", "--sizes", "67x35x18", "--budget", "1s"
    job, _ = kernelfarm("tune", *options, "--out", tmp_path, data=tmp_path)
    [winner] = job["winners"]
    assert (winner["problem_type"], winner["size"]) == ("Cijk_Alik_Bljk_DB", [67, 35, 1, 18])
    assert "void gemm(" in next(tmp_path.glob("*/kernels/*.cl")).read_text()


def test_a_config_that_times_infinities_gets_a_checked_winner(tmp_path):
    config = needs.corpus() / "reference" / "hgemm-dot2.yaml"
    job, _ = kernelfarm("tune", config, "--sizes", "64x64x64,67x35x18", "--out", tmp_path, data=tmp_path)
    assert (job["state"], counted(job), len(job["winners"])) == ("done", {"ok": 2}, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.yaml"], "missing.yaml"),
        (["--type", "S"], "--sizes"),
        (["--type", "S", "--sizes", "64x64"], "MxNxK"),
        (["--type", "S", "--sizes", "8x8x8", "--budget", "soon"], "90s"),
    ],
)
def test_bad_input_exits_with_2(tmp_path, arguments, message):
    assert message in kernelfarm("tune", *arguments, "--out", tmp_path, status=2, data=tmp_path)[0]["error"]


def test_the_example_plans_as_its_comment_says():
    plan, _ = kernelfarm("plan", Path(__file__).parents[2] / "examples" / "quickstart.yaml")
    assert [(group["kernels"], len(group["sizes"])) for group in plan["groups"]] == [(16, 3)]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kernelfarm", "--help"]
    imported = {
        line.split()[-1] for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic", "sqlalchemy", "httpx", "pyopencl", "celery"}
