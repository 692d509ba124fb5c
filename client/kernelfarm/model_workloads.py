"""What `--model` and `--tokens` stand for: a workload, and the project that its releases belong to."""

import importlib.util
import re

from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_shared.errors import InputError

_USUAL_TOKENS = "1-256"
_MOST_TOKENS, _MOST_COUNTS = 1 << 20, 64


def token_counts(text: str) -> list[int]:
    """Reads counts and ranges, such as `1-8,100`. A range gives its ends, and the powers of two between them."""
    counts: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"([0-9]{1,7})(?: *[-\u2013] *([0-9]{1,7}))?", part.strip())
        low, high = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
        if not 1 <= low <= high <= _MOST_TOKENS:
            raise InputError(
                f"--tokens takes counts and ranges from 1 to {_MOST_TOKENS}, such as 1-256 or 1,3,13, "
                f"and not '{shortened(part.strip())}'"
            )
        counts |= {low, high, *(1 << power for power in range(low.bit_length(), high.bit_length()))}
    if len(counts) > _MOST_COUNTS:
        raise InputError(f"--tokens gives {len(counts)} counts, and the limit is {_MOST_COUNTS}")
    return sorted(counts)


def read_model(name: str, tokens: str | None, type_name: str | None) -> Workload:
    counts = token_counts(_USUAL_TOKENS if tokens is None else tokens)
    if missing := [each for each in ("torch", "transformers") if not importlib.util.find_spec(each)]:
        raise InputError(f"--model needs PyTorch and transformers. Run: pip install {' '.join(missing)}")
    from kernelfarm.torch.models import model_workload

    return model_workload(name, counts, type_name)


def project_of(name: str) -> str:
    """Names a project after a model, so that its releases hold nothing else."""
    return re.sub(r"[^a-z0-9._]+", "-", name.lower())[-64:].strip("-._") or "model"
