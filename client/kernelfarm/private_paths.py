"""The places that may hold this user's secrets. Other people's kernels run only if they cannot read any of them."""

import os
from pathlib import Path


def private_paths() -> list[Path]:
    token_file = os.environ.get("KERNELFARM_TOKEN_FILE")
    return [*([Path(token_file), Path(token_file).parent] if token_file else []), Path.home(), Path.cwd()]
