import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kernelfarm import InputError, Library
from tests import needs
from tests.acceptance.commands import kernelfarm
from tests.servers import environment_with


def test_the_worked_example_and_then_its_logic_file(tmp_path, request, monkeypatch):
    needs.program("cmake")
    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path / "data"))
    root = request.config.rootpath
    shutil.copytree(root / "examples/application", tmp_path, dirs_exist_ok=True)
    script = re.search(r"```sh\n(.*?)```", (root / "docs/library.md").read_text(), re.DOTALL)[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = environment_with(data=tmp_path / "data") | {"PATH": path} | needs.c_loader_variables()
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"\((\w+)\): Python and C agree", done.stdout) == ["tuned", "estimated"]

    first, later, both, few = (tmp_path / name for name in ("out", "later", "both", "few"))
    before, _ = kernelfarm("logic", "show", first)
    job, _ = kernelfarm("logic", "retime", first, "--sizes", "40x24x16", "--out", later, data=tmp_path / "data")
    assert sum(job["outcomes"].values()) == before["solutions"]
    assert kernelfarm("logic", "merge", first, later, "--out", both)[0]["added"] == 1
    assert kernelfarm("logic", "shrink", both, "--max-loss", "99%", "--out", few)[0]["after"] <= before["solutions"]

    library = Library.load(logic := next(few.glob("*.yaml")))
    a, b = np.ones((40, 16), np.float32, order="F"), np.arange(16 * 24, dtype=np.float32).reshape(24, 16).T
    assert library.choice(a, b).reason == "tuned"
    np.testing.assert_array_equal(library.gemm(a, b), a @ b)
    source = next(few.glob("kernels/*.cl"))
    source.write_text(source.read_text() + "// changed")
    with pytest.raises(InputError, match="not the kernel that was timed"):
        Library.load(logic)
