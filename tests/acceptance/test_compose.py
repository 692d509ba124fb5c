"""The compose file's own commands, settings and health checks, as plain processes on loopback."""

import os
import re
import secrets
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import yaml

from kernelfarm import Client
from tests import needs, servers

COMPOSE_FILE = Path(__file__).parents[2] / "docker-compose.yml"


def compose_config(folder, **passwords):
    command = [needs.program("docker-compose"), "--project-directory", folder, "--file", folder / "compose.yml"]
    (folder / "compose.yml").write_text(COMPOSE_FILE.read_text())
    command += [part for profile in ("nvidia", "amd", "flower") for part in ("--profile", profile)]
    variables = {"PATH": os.environ["PATH"]} | passwords
    return subprocess.run([*command, "config"], env=variables, capture_output=True, text=True)


def test_there_is_no_default_password(tmp_path):
    for given, other in (("POSTGRES_PASSWORD", "REDIS_PASSWORD"), ("REDIS_PASSWORD", "POSTGRES_PASSWORD")):
        done = compose_config(tmp_path, **{given: "x"})
        assert done.returncode != 0
        assert "set it in .env" in done.stderr, other


def test_its_commands_make_a_working_farm(postgres, config_file, tmp_path):
    password = secrets.token_hex(12)
    statements = f"CREATE USER kernelfarm PASSWORD '{password}'", "CREATE DATABASE kernelfarm OWNER kernelfarm"
    postgres.run("psql", postgres.url(), *(f"--command={each}" for each in statements))
    checked = compose_config(tmp_path, POSTGRES_PASSWORD=password, REDIS_PASSWORD=f"r{secrets.token_hex(12)}")
    assert checked.returncode == 0, checked.stderr
    services = yaml.safe_load(checked.stdout)["services"]
    ports = {"5432": postgres.port, "6379": servers.free_port(), "8000": servers.free_port()}

    def local(text):
        text = re.sub(r"\b(postgres|redis|api)(?=:\d)|^0\.0\.0\.0$", servers.HOST, text)
        text = re.sub(r"\b(5432|6379|8000)\b", lambda port: str(ports[port[0]]), text)
        return text.replace("/run/kernelfarm", str(tmp_path))

    def launch(name, command=None):
        settings = {key: local(value) for key, value in services[name].get("environment", {}).items()}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        variables = servers.environment_with(data=tmp_path) | settings | {"PATH": path}
        command = list(map(local, command or services[name]["command"]))
        command += ["--bind", servers.HOST] * (command[0] == "redis-server")
        return subprocess.Popen(command, env=variables, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    def succeeds(name, command=None):
        with launch(name, command) as process:
            process.communicate(timeout=120)
        return process.returncode == 0

    def is_healthy(name):
        return succeeds(name, services[name]["healthcheck"]["test"][1:])

    needs.program("redis-server")
    assert [is_healthy(name) for name in ("postgres", "redis", "api")] == [True, False, False]
    assert all(succeeds(name) for name in ("migrate", "token"))
    token = (tmp_path / "worker-token").read_text()
    assert succeeds("token")
    assert (tmp_path / "worker-token").read_text() == token
    with ExitStack() as running:
        for name in ("redis", "api", "worker-cpu"):
            running.callback(running.enter_context(launch(name)).terminate)
            if "healthcheck" in services[name]:
                servers.wait_until(lambda name=name: is_healthy(name), name, pause=0.5)
        secret, _ = launch("api", ["kernelfarm", "token", "create", "me", "--role", "submitter"]).communicate()
        with Client(local("http://api:8000"), secret) as client:
            assert client.wait(client.submit(config_file([4])).id).state == "done"
