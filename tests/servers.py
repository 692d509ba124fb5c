"""Real servers on loopback, each a child process with a temporary folder of its own.

Each is a context manager, and can be stopped, killed and started again on the same port.
"""

import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from contextlib import closing
from pathlib import Path

from tests import needs

HOST = "127.0.0.1"
KERNELFARM = (sys.executable, "-m", "kernelfarm")


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, what, seconds=90, pause=0.05):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
    return value


def environment_with(**settings):
    """This process's environment, with these KERNELFARM_* settings and none of the developer's own."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("KERNELFARM_")}
    # CLBlast takes long to compile on a CPU, so only the tests of baselines have one.
    settings = {"baseline": "off"} | settings
    return kept | {f"KERNELFARM_{name.upper()}": str(value) for name, value in settings.items() if value is not None}


class Server(ABC):
    _stop_signal = signal.SIGTERM

    def __init__(self):
        # Not under pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix=f"kernelfarm-{type(self).__name__.lower()}-"))
        self.port = free_port()
        self.process = None
        self._spawn_options = {}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        with (self.folder / "log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(self._command(), cwd=self.folder, **streams, **self._spawn_options)
        wait_until(self._is_up, f"{type(self).__name__} to start")

    def stop(self, how=None):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how or self._stop_signal)
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()

    def kill(self):
        self.stop(signal.SIGKILL)

    def _is_up(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} ended with status {self.process.returncode}:\n{self.log}")
        try:
            return self._answers()
        except OSError:
            return False

    @abstractmethod
    def _command(self): ...

    @abstractmethod
    def _answers(self): ...

    def _reply_to(self, request):
        with socket.create_connection((HOST, self.port), timeout=5) as connection:
            connection.sendall(request)
            return connection.recv(1000)


class Postgres(Server):
    """Without `durable` it skips fsync, which matters only if the whole machine goes down."""

    user = "farm"
    # A fast shutdown, which does not wait for clients to leave.
    _stop_signal = signal.SIGINT

    def __init__(self, *, durable=False):
        # Debian keeps these programs off the PATH.
        versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
        self._programs = Path(needs.program("initdb", *versions)).resolve().parent
        super().__init__()
        self._durable = durable
        self._numbers = itertools.count(1)
        self.password = secrets.token_hex(12)
        (self.folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, "nobody")
            self._spawn_options = {"user": "nobody", "group": 65534, "extra_groups": ()}
        options = ["--username", self.user, "--pwfile=password", "--auth=md5", "--encoding=UTF8", "--locale=C"]
        command = [self._programs / "initdb", "--no-sync", *options, "data"]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self._spawn_options)

    def url(self, name="postgres"):
        return f"postgresql://{self.user}:{self.password}@{HOST}:{self.port}/{name}"

    def new_database(self, template="template1"):
        """Returns its URL."""
        import psycopg

        name = f"farm_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f'CREATE DATABASE {name} TEMPLATE "{template}"')
        return self.url(name)

    def run(self, program, *arguments):
        """One of Postgres's client programs, such as pg_dump. Returns its output."""
        command = [self._programs / program, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=120).stdout

    def kill(self):
        """As in a crash, the next start must replay the log. SIGKILL would leave its children running."""
        self.stop(signal.SIGQUIT)

    def _command(self):
        settings = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""}
        settings["fsync"] = "on" if self._durable else "off"
        return [self._programs / "postgres", "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]

    def _answers(self):
        command = [self._programs / "pg_isready", "--quiet", "--dbname", self.url()]
        return subprocess.run(command, check=False).returncode == 0


class PgBouncer(Server):
    """Pools the sessions of a Postgres."""

    def __init__(self, postgres):
        self._program = needs.program("pgbouncer", "/usr/sbin")
        super().__init__()
        self._postgres = postgres
        (self.folder / "users").write_text(f'"{postgres.user}" "{postgres.password}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={HOST} port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\nauth_file = users\n"
        )
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(self.folder, "nobody")
            self._spawn_options = {"user": "nobody", "group": 65534, "extra_groups": ()}

    def url(self, direct_url):
        return direct_url.replace(f":{self._postgres.port}/", f":{self.port}/")

    def _command(self):
        return [self._program, "pgbouncer.ini"]

    def _answers(self):
        # A request for TLS, which it declines.
        return self._reply_to(bytes.fromhex("0000000804d2162f")) == b"N"


class Redis(Server):
    """It saves nothing, so a restart wipes it."""

    def __init__(self):
        self._program = needs.program("redis-server")
        super().__init__()
        self.password = secrets.token_hex(12)
        self.url = f"redis://:{self.password}@{HOST}:{self.port}/0"

    def _command(self):
        return [self._program, "--bind", HOST, "--port", str(self.port), "--save", "", "--requirepass", self.password]

    def _answers(self):
        return self._reply_to(f"AUTH {self.password}\r\n".encode()).startswith(b"+OK")


class Api(Server):
    """`kernelfarm serve`, with settings such as `database_url`. Without that one it uses SQLite."""

    def __init__(self, **settings):
        super().__init__()
        self.url = f"http://{HOST}:{self.port}"
        self.environment = environment_with(**{"data": self.folder} | settings)
        self._spawn_options = {"env": self.environment}

    def token(self, name, role):
        """Makes it in this process, as the command would take a second to start."""
        from kernelfarm_server.access import create_token
        from kernelfarm_server.store.database import Database
        from kernelfarm_shared.views import Role

        url, folder = self.environment.get("KERNELFARM_DATABASE_URL"), Path(self.environment["KERNELFARM_DATA"])
        with closing(Database(url) if url else Database.in_folder(folder)) as database:
            return create_token(database, name, Role(role))

    def _command(self):
        return [*KERNELFARM, "serve", "--port", str(self.port)]

    def _answers(self):
        return self._reply_to(b"GET /healthz HTTP/1.0\r\n\r\n").startswith(b"HTTP/1.1 200")


class Worker(Server):
    """`kernelfarm worker`. Without `broker_url` it long-polls."""

    def __init__(self, api, token, device="cpu", **settings):
        super().__init__()
        self._device = device
        self._spawn_options = {"env": environment_with(**{"data": self.folder} | settings, url=api.url, token=token)}

    def _command(self):
        return [*KERNELFARM, "worker", "--device", self._device]

    def _answers(self):
        return " is device " in self.log
