import json
import subprocess

from tests.servers import KERNELFARM, environment_with


def kernelfarm(*arguments, status=0, variables=None, **settings):
    """Runs a command with --json. Returns what it printed, and its messages."""
    command = [*KERNELFARM, *map(str, arguments), "--json"]
    environment = environment_with(**settings) | (variables or {})
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=280)
    assert done.returncode == status, done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    return lines[0] if len(lines) == 1 else lines, done.stderr


def counted(job):
    return {outcome: count for outcome, count in job["outcomes"].items() if count}
