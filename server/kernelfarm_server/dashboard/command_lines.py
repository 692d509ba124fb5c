"""Commands that a page offers to be copied."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from kernelfarm_server.store.database import Database, Row


def command_line(database: Database, farm_url: str, jobs: Sequence[Row], *arguments: str) -> str:
    """Spells a command so that it finds these jobs: in the folder of `kernelfarm tune`, or else on this farm."""
    if database.engine.dialect.name == "sqlite" and all(job.local_environment_id for job in jobs):
        folder = Path(database.engine.url.database or "").resolve().parent
        return shlex.join(["kernelfarm", *arguments, "--data", str(folder)])
    return f"KERNELFARM_URL={shlex.quote(farm_url.rstrip('/'))} {shlex.join(['kernelfarm', *arguments])}"
