"""Each host's own folder for SQLite, in a data folder that several hosts share.

SQLite's write-ahead log needs shared memory, so two hosts that open one file over NFS or Lustre can corrupt it.
"""

import contextlib
import os
import socket
import tempfile
from pathlib import Path
from urllib.parse import quote

from kernelfarm_server.store.database import DATABASE_FILE

# Names the host whose database lies in the data folder itself.
_OWNER_FILE = "farm.host"
_OTHER_HOSTS = "hosts"


def own_folder(data: Path) -> Path:
    """Returns this host's folder. The first host to ask gets `data` itself, with any database that is there."""
    host = quote(socket.gethostname(), safe="")
    if not (owner := data / _OWNER_FILE).exists():
        # A link appears with its content or not at all, even over NFS.
        with tempfile.TemporaryDirectory(dir=data) as scratch, contextlib.suppress(FileExistsError):
            (claim := Path(scratch, _OWNER_FILE)).write_text(f"{host}\n")
            os.link(claim, owner)
    return data if owner.read_text().strip() == host else data / _OTHER_HOSTS / host


def folders_by_host(data: Path) -> dict[str, Path]:
    """Returns the folder of each host that has a database. `own_folder` must have been called."""
    found = {each.name: each for each in sorted(data.glob(f"{_OTHER_HOSTS}/*"))}
    found = {(data / _OWNER_FILE).read_text().strip(): data} | found
    return {host: folder for host, folder in found.items() if (folder / DATABASE_FILE).exists()}
