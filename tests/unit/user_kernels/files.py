"""Kernels' files, written for a test."""

import json
from pathlib import Path

import pytest

from kernelfarm_kinds.user_kernels.reading import read_kernel_file
from kernelfarm_kinds.user_kernels.submission import submitted_job
from kernelfarm_shared.errors import InputError

EXAMPLES = Path(__file__).parents[3] / "examples" / "kernels"
SOURCE = "__kernel void scale(__global float *y, __global const float *x, int n) {}"
SECTIONS = {
    "kernel": "scale",
    "source": json.dumps(SOURCE),
    "parameters": "{threads: [32, 64]}",
    "sizes": "[{n: 4}]",
    "arguments": "{y: {type: float, count: n, access: write}, x: {type: float, count: n, fill: i}, n: int}",
    "launch": "{block: threads, problem_size: n}",
}


def yaml_file(**changes):
    """Each section is on one line, in the order above. None leaves one out."""
    return "".join(f"{key}: {text}\n" for key, text in (SECTIONS | changes).items() if text is not None).encode()


def read(content, files=None, sizes=None):
    return read_kernel_file("k.yaml", content, sizes, lambda path, _: (files or {}).get(path))


def job_in(content, files=None, sizes=None):
    return submitted_job(read(content, files, sizes).submission)


def refusal(content, files=None, sizes=None):
    with pytest.raises(InputError) as caught:
        read(content, files, sizes)
    return str(caught.value)
