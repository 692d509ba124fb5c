import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kernelfarm import cli
from kernelfarm.interrupts import heeding_ctrl_c


@pytest.fixture(autouse=True)
def pythons_handler(monkeypatch):
    # pytest would warn of each dropped exception.
    monkeypatch.setattr("sys.unraisablehook", lambda _unraisable: None)
    # A shell's background job ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def press():
    signal.raise_signal(signal.SIGINT)


def press_in_a_finalizer():
    weakref.finalize(set(), press)


def press_where_errors_are_cleared():
    with suppress(BaseException):
        press()


def press_where_errors_are_kept():
    try:
        press()
    except BaseException as error:
        return error


def press_where_errors_are_replaced():
    press_where_errors_are_cleared()
    raise ImportError


@pytest.mark.parametrize(
    "pressing",
    [
        press,
        press_in_a_finalizer,
        press_where_errors_are_cleared,
        press_where_errors_are_kept,
        press_where_errors_are_replaced,
    ],
)
def test_one_press_stops_the_work_wherever_it_lands_and_lets_it_clean_up(pressing):
    reached = []

    def work():
        try:
            _kept = pressing()
            time.sleep(20)
            reached.append("the end")
        finally:
            time.sleep(0.3)
            reached.append("cleaned up")

    with pytest.raises(KeyboardInterrupt), heeding_ctrl_c():
        work()
    assert reached == ["cleaned up"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_second_press_ends_the_cleaning_up():
    reached = []

    def work():
        try:
            press()
        finally:
            press()
            reached.append("cleaned up")

    with pytest.raises(KeyboardInterrupt), heeding_ctrl_c():
        work()
    assert not reached


def test_a_programs_own_handler_and_other_threads_are_left_alone():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(heeding_ctrl_c()(lambda: "ran")).result() == "ran"
    heard = []
    signal.signal(signal.SIGINT, lambda number, _frame: heard.append(number))
    with heeding_ctrl_c():
        press()
    assert heard == [signal.SIGINT]


def test_a_command_that_dropped_ctrl_c_still_tells_its_error_and_exits_with_130(monkeypatch, capsys):
    def command(prog_name):
        press_in_a_finalizer()
        raise OSError("the disk is full")

    monkeypatch.setattr(cli, "app", command)
    monkeypatch.setattr("gc.set_threshold", lambda _count: None)
    with pytest.raises(SystemExit) as leaving:
        cli.main()
    assert (leaving.value.code, capsys.readouterr().err) == (130, "the disk is full\n")


def test_the_status_is_130_also_where_ctrl_c_lands_in_generated_code(tmp_path):
    (tmp_path / "command.py").write_text(
        "import signal\n"
        "from kernelfarm import cli\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "cli.app = lambda prog_name: exec('signal.raise_signal(signal.SIGINT)')\n"
        "cli.main()\n"
    )
    assert subprocess.run([sys.executable, "-m", "command"], cwd=tmp_path, check=False).returncode == 130
