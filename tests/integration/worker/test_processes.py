import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from kernelfarm_worker.processes import Child, ChildLost, NobodyAnswers, answering, ask, device_lock
from tests.integration.worker.scripted import wait_until

SLOT = f"test-{os.environ.get('PYTEST_XDIST_WORKER')}"
HOLD_LOCK = f"from kernelfarm_worker.processes import device_lock as lock; held = lock('{SLOT}'); held.__enter__()"


def run(_resident, source):
    exec(source, globals())
    return os.getpid()


@pytest.fixture
def children(tmp_path):
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")]))
    made = [Child(dict, {"TMPDIR": str(each), "PYTHONPATH": path}) for each in (tmp_path, "/tmp")]
    yield made
    for child in made:
        child.stop()


def test_a_device_has_one_user_at_a_time_and_a_killed_one_lets_go(children):
    children[0].call(60, run, HOLD_LOCK)
    entered = threading.Event()

    def enter():
        with device_lock(SLOT):
            entered.set()

    threading.Thread(target=enter, daemon=True).start()
    assert not entered.wait(0.3)
    children[0].stop()
    assert entered.wait(30)


def test_waiting_for_the_device_is_no_timeout(children):
    for child in children:
        child.wait_until_ready()
    children[0].call(60, run, HOLD_LOCK)
    children[1].call(60, run, "")
    threading.Timer(2, children[0].kill).start()
    assert children[1].call(1, run, HOLD_LOCK)


def test_a_child_that_died_between_calls_is_replaced_without_blame(children):
    first = children[0].call(60, run, "")
    os.kill(first, signal.SIGKILL)
    # It looks dead a moment before its other threads have gone, and it can be waited for.
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    assert children[0].call(60, run, "") != first


def test_an_exception_in_a_child_comes_back_as_text(children):
    with pytest.raises(ChildLost, match="ZeroDivisionError"):
        children[0].call(60, run, "1 / 0")


def question(_resident, name) -> str:
    try:
        return ask(name, [b"", bytes(70 << 20), b"last"])
    except NobodyAnswers as error:
        return f"nobody: {error}"


def test_a_child_asks_its_parent_outside_of_its_deadline(children):
    def slowly(parts):
        time.sleep(2.5)
        return str([len(each) for each in parts])

    children[0].call(60, run, "")
    with answering("slow", slowly), answering("broken", lambda parts: parts[3]):
        assert children[0].call(2, question, "slow") == str([0, 70 << 20, 4])
        assert children[0].call(60, question, "broken").startswith("nobody: the function 'broken' failed: IndexError")
    assert children[0].call(60, question, "slow").startswith("nobody: the function 'slow' exists only")


def test_only_the_end_of_a_flood_of_output_is_kept(children):
    with pytest.raises(ChildLost, match=r"exit status 3\) x{1996}last$"):
        children[0].call(60, run, "print('x' * 10_000_000 + 'last', end='', flush=True); os._exit(3)")


def test_a_busy_child_does_not_outlive_a_killed_parent(tmp_path):
    marker = tmp_path / "pid"
    loop = f"import os, pathlib, time; pathlib.Path({str(marker)!r}).write_text(str(os.getpid())); time.sleep(100)"
    script = f"""
import functools
from kernelfarm_worker.processes import Child
Child(functools.partial(str, {loop!r}), {{}}).call(100, exec)
"""
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        wait_until(lambda: marker.exists() and marker.read_text())
        parent.kill()
    wait_until(lambda: not is_running(int(marker.read_text())), seconds=20)


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
