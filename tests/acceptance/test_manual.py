"""Runs the examples of the README and the tutorial, as a reader would type them."""

import ctypes.util
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests import needs, servers
from tests.manual import ROOT, examples, sections

PATHS = {title: text for title, text in sections((ROOT / "README.md").read_text()).items() if examples(text)}
PATHS["Tutorial"] = (ROOT / "docs/tutorial.md").read_text()
RESULTS = {
    "A model": "out/model/release.zip",
    "Your own kernel": "out/blur/blur_tuned.h",
    "CLBlast": "out/clblast/xaxpy/xaxpy_32.hpp",
    "A matrix product, or a Tensile config": "out/gemm/*/kernels/*.cl",
    "A farm": "out/farm/*/kernels/*.cl",
    "Tutorial": "out/report.html",
}


def run(command, folder, variables):
    """Ends what the command leaves in the background, too."""
    with (folder / "log").open("a") as log:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log, start_new_session=True)
    try:
        assert process.wait(280) == 0, (folder / "log").read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("title", PATHS)
def test_a_path(title, tmp_path):
    text = PATHS[title].replace("8000", str(servers.free_port()))
    if "import torch" in text and not importlib.util.find_spec("torch"):
        needs.missing("PyTorch is not installed")
    if "kernelfarm clblast" in text and not ctypes.util.find_library("clblast"):
        needs.missing("CLBlast is not installed")
    if "curl " in text:
        needs.program("curl")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = servers.environment_with(data=tmp_path / "data") | {"PATH": path}
    for language, block in examples(text):
        run([*{"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}[language], block], tmp_path, variables)
    # CLBlast gets no header from a race that is noise, and other tests may keep this machine busy.
    was_busy = title == "CLBlast" and "too busy to tell their winners" in " ".join(
        (tmp_path / "log").read_text().split()
    )
    assert list(tmp_path.glob(RESULTS[title])) or was_busy
