"""What a confined process can do. It runs Python here, as a kernel that has taken its process over could."""

import os
import pickle
import socket
import sysconfig
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from kernelfarm_kinds.registry import kind_named
from kernelfarm_runtime.cuda import nvrtc
from kernelfarm_runtime.errors import BuildError
from kernelfarm_shared.kernel import Kernel, LaunchPlan, UserBuild
from kernelfarm_shared.protocol import DataUnavailable, Task
from kernelfarm_shared.spaces import Timing
from kernelfarm_worker import processes
from kernelfarm_worker.building.compilers import CompilePool
from kernelfarm_worker.confinement.policy import Confinement
from kernelfarm_worker.host import own_kernels
from kernelfarm_worker.host.batches import BatchRun
from kernelfarm_worker.host.data_cache import DataCache
from kernelfarm_worker.host.devices import Enclosure
from kernelfarm_worker.host.own_kernels import CannotConfine, Workplaces, host_confinement, offering_own_kernels
from kernelfarm_worker.processes import DRIVER_VARIABLES, Child, ChildLost, answering
from tests.integration.worker.own_kernels import CRASHES, FILES, HANGS, KNOWS, STRAYS, WRONG, adding_job
from tests.integration.worker.scripted import ScriptedCoordinator, batch_of, measure, wait_until
from tests.integration.worker.test_processes import is_running
from tests.needs import missing

PRELUDE = """
import fcntl, mmap, os, resource, socket, subprocess, time
from kernelfarm_worker import processes
parent = os.getppid()
def send(content): os.write(processes._parent._socket.fileno(), content)
"""
# Each of these works in a process that is not confined.
FORBIDDEN = [
    "open(f'{folder}/secret').read()",
    "os.listdir(folder)",
    "open(f'{folder}/new', 'w').close()",
    "open(f'{folder}/data', 'a').close()",
    "os.truncate(f'{folder}/data', 4)",
    "os.link(f'{folder}/secret', os.environ['TMPDIR'] + '/link')",
    "os.symlink(folder, os.environ['TMPDIR'] + '/symbolic')",
    "subprocess.run(['cat', f'{folder}/secret'], check=True, capture_output=True)",
    "os.listdir('/dev/shm')",
    "os.environ['KERNELFARM_TOKEN']",
    "os.environ['NVIDIA_API_KEY']",
    "open(f'/proc/{parent}/environ').close()",
    "open(f'/proc/{parent}/cmdline').close()",
    "os.readlink(f'/proc/{parent}/fd/1')",
    "os.kill(parent, 0)",
    "os.close(os.pidfd_open(parent))",
    "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, parent)",
    "resource.prlimit(parent, resource.RLIMIT_NOFILE)",
    "socket.create_connection(('127.0.0.1', port)).close()",
    "socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('127.0.0.1', port))",
    "socket.socket(socket.AF_UNIX).connect(f'\\0kernelfarm-test-{port}')",
    "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)",
    "socket.socketpair(type=socket.SOCK_DGRAM)",
    "subprocess.run(['true'], start_new_session=True)",
    "subprocess.run(['true'], process_group=0)",
    "mmap.mmap(-1, os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') * 2 // 3, mmap.MAP_PRIVATE).close()",
    "os.ftruncate(os.memfd_create('large'), 2 << 30)",
    "processes.ask('verify', [])",
]


@pytest.fixture(scope="module")
def confinement():
    return host_confinement([Path.home()])


@pytest.fixture
def python(confinement, tmp_path):
    """Makes children that evaluate expressions."""
    made = []

    def make(confined=True, readable=()):
        variables = DRIVER_VARIABLES | ({} if confined else {"TMPDIR": str(tmp_path)})
        made.append(
            Child(
                partial(str, "(exec(prelude, names), eval(expression, names))[1]"),
                variables,
                confinement.also_reading(readable) if confined else None,
            )
        )
        return partial(evaluate, made[-1])

    yield make
    for child in made:
        child.stop()


def evaluate(child, expression, seconds=60, **names):
    return child.call(seconds, eval, {"prelude": PRELUDE, "expression": expression, "names": names})


def succeeds(run, statement, **names):
    program = f"try:\n {statement}\n worked = True\nexcept Exception:\n worked = False"
    return run("exec(program, globals()) or worked", program=program, **names)


def test_it_reaches_no_file_socket_or_process_of_others(python, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFARM_TOKEN", "token")
    monkeypatch.setenv("NVIDIA_API_KEY", "key")
    for name in ("secret", "data"):
        (tmp_path / name).write_text(name)
    confined, free = python(readable=[tmp_path / "data"]), python(confined=False)
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as local,
        answering("verify", str),
    ):
        names = {"folder": str(tmp_path), "port": tcp.getsockname()[1]}
        local.bind(f"\0kernelfarm-test-{names['port']}")
        local.listen()
        assert [each for each in FORBIDDEN if succeeds(confined, each, **names)] == []
        assert [each for each in FORBIDDEN if not succeeds(free, each, **names)] == []
    assert confined("open(f'{folder}/data').read()", **names) == "data"
    mode, cores = (tmp_path / "secret").stat().st_mode, os.sched_getaffinity(0)
    confined("os.chmod(f'{folder}/secret', 0o777), os.sched_setaffinity(parent, cores)", cores=[min(cores)], **names)
    assert ((tmp_path / "secret").stat().st_mode, os.sched_getaffinity(os.getpid())) == (mode, cores)
    assert "CapEff:\t0000000000000000" in confined("open('/proc/self/status').read()")


def test_it_can_do_what_nvidias_driver_does_as_it_starts(python):
    run = python()
    assert succeeds(run, "open(f'/proc/self/task/{os.getpid()}/comm', 'w').write('cuda-EvtHandlr')")
    assert succeeds(run, "os.memfd_create('cuda')")
    assert succeeds(run, "own = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); own.bind('\\0own'); own.listen()")


def test_its_files_and_processes_end_with_it(python):
    first, second = python(), python()
    home = first("open('binary', 'w').close() or os.environ['HOME']")
    assert Path(home, "binary").exists()
    assert not succeeds(second, "open(f'{home}/binary')", home=home)
    helper = first("subprocess.Popen(['sleep', '100'], close_fds=True).pid")
    with pytest.raises(ChildLost, match="exit status 3"):
        first("os._exit(3)")
    assert not Path(home).exists()
    wait_until(lambda: not is_running(helper), seconds=20)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_forged_answer_costs_only_the_process(python, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "LONGEST_CALL_SECONDS", 5)
    run = python()
    with pytest.raises(ChildLost, match="makes no sense"):
        run("processes._parent.send(2, content)", content=pickle.dumps(MakesAFolder(tmp_path / "unpickled")))
    assert not (tmp_path / "unpickled").exists()
    with pytest.raises(ChildLost, match="over the limit of 64 MiB"):
        run("send(bytes([2] + [1] * 8))")
    with pytest.raises(ChildLost, match="no answer within"):
        run("send(b'2'), time.sleep(100)", seconds=0.5)
    with pytest.raises(ChildLost, match="no answer within"):
        run("processes.announce(None, 1e9), time.sleep(100)")


def test_nvrtc_finds_the_toolkits_headers_and_no_other_file(cpu, confinement, tmp_path):
    if not nvrtc.version():
        missing("NVRTC is not installed")
    (secret := tmp_path / "secret.h").write_text("")
    pool = CompilePool(replace(cpu.listing, compute_capability=(9, 0)), 1, for_users=True, confinement=confinement)

    def compiled(header):
        source = f'#include "{header}"\n__global__ void zero(float *x) {{ *x = 0; }}'
        return pool.submit(
            Kernel(
                source=source,
                plan=LaunchPlan(launches=()),
                build=UserBuild(language="cuda", options=(), headers={}, symbols=()),
            )
        ).result()

    try:
        assert b"ELF" in compiled("cuda_fp16.h").code
        with pytest.raises(BuildError, match=r"secret\.h"):
            compiled(secret)
    finally:
        pool.close()


def test_a_token_in_a_folder_that_compilers_need_is_refused(confinement):
    assert confinement.folder_that_shows(Path(__file__).parents[3] / ".env") is None
    with pytest.raises(CannotConfine, match=r"could read .*token.*Move it"):
        host_confinement([Path(sysconfig.get_path("purelib"), "token")])


def test_a_device_on_which_nothing_runs_confined_does_not_offer_the_kind(cpu, monkeypatch, caplog):
    monkeypatch.setattr(own_kernels, "host_confinement", lambda private: Confinement(readable=()))
    [device] = offering_own_kernels([cpu], [])
    assert device.environments == cpu.environments
    assert "--own-kernels has no effect" in caplog.text


class Farm(ScriptedCoordinator):
    def fetch_data(self, sha256, into):
        into.write(FILES[sha256])


def screen_of(device, *ways):
    [space] = kind_named("kernel").spaces(adding_job(*ways), device.own_kernels.architecture)
    same = {"purpose": "screen", "problem": space.problem, "size": space.sizes[0], "data": space.data}
    return Task(solutions=[{"way": each} for each in ways], timing=Timing(), **same)


def test_data_that_the_farm_has_lost_fails_the_kernels_and_not_the_worker(cpu, tmp_path):
    class Forgetful(ScriptedCoordinator):
        def fetch_data(self, sha256, into):
            raise DataUnavailable("there is no such file")

    device = cpu.taking_own_kernels()
    measured = measure(device, tmp_path, screen_of(device, KNOWS, WRONG), coordinator=Forgetful())
    assert [(each.outcome, "no such file" in each.detail) for each in measured] == [("launch_error", True)] * 2


def test_faults_cost_only_their_kernels_and_jobs_share_nothing(cpu, confinement, tmp_path):
    device, farm = replace(cpu.taking_own_kernels(), enclosure=Enclosure(confinement, 1)), Farm()
    data = DataCache(tmp_path, farm)
    workplaces = Workplaces(device, tmp_path, data)
    batch = batch_of(screen_of(device, WRONG, STRAYS, CRASHES, HANGS, KNOWS), job=1)
    try:
        place, cache = workplaces.for_batch(batch)
        assert place.sandbox.deadline_seconds(10**30) == 120
        place.sandbox.deadline_seconds = lambda operations: 8
        BatchRun(batch, place, farm, cache, data, threading.Event()).run()
        assert [each.outcome for each in farm.measurements] == ["wrong_result"] * 2 + ["crash", "timeout", "ok"]
        assert workplaces.for_batch(batch)[0] is place
        assert (workplaces.confined_processes, bool(cache.get(farm.measurements[-1].kernel_hash))) == (2, True)

        _, other_cache = workplaces.for_batch(batch.model_copy(update={"job": 2}))
        assert (place.sandbox.running, place.pool.processes) == (False, 0)
        assert other_cache.get(farm.measurements[-1].kernel_hash) is None
    finally:
        workplaces.end_users_code()
