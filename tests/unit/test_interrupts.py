import signal
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kernelfarm import cli
from kernelfarm.interrupts import heeding_ctrl_c


@pytest.fixture(autouse=True)
def pythons_handler(monkeypatch):
    # pytest's hook would keep a dropped exception alive, and a shell's background job ignores the signal.
    monkeypatch.setattr("sys.unraisablehook", lambda _unraisable: None)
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


def press_where_errors_are_replaced():
    try:
        press()
    except BaseException as error:
        raise ImportError from error


@pytest.mark.parametrize(
    "pressing", [press, press_in_a_finalizer, press_where_errors_are_cleared, press_where_errors_are_replaced]
)
def test_ctrl_c_stops_the_work_wherever_it_lands(pressing):
    reached = []

    def work():
        pressing()
        time.sleep(20)
        reached.append("the end")

    with pytest.raises(KeyboardInterrupt), heeding_ctrl_c():
        work()
    assert not reached
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_one_press_does_not_interrupt_the_cleaning_up():
    cleaned = []

    def work():
        try:
            press_in_a_finalizer()
            time.sleep(20)
        finally:
            time.sleep(0.3)
            cleaned.append(True)

    with pytest.raises(KeyboardInterrupt), heeding_ctrl_c():
        work()
    assert cleaned


def test_a_programs_own_handler_and_other_threads_are_left_alone():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(heeding_ctrl_c()(lambda: "ran")).result() == "ran"
    heard = []
    signal.signal(signal.SIGINT, lambda number, _frame: heard.append(number))
    with heeding_ctrl_c():
        press()
    assert heard == [signal.SIGINT]


def test_a_command_that_dropped_ctrl_c_exits_with_130(monkeypatch):
    monkeypatch.setattr(cli, "app", lambda prog_name: press_in_a_finalizer())
    monkeypatch.setattr("gc.set_threshold", lambda _count: None)
    with pytest.raises(SystemExit) as leaving:
        cli.main()
    assert leaving.value.code == 130
