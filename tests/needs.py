"""What a test needs from the machine. Lacking it skips the test, except in CI, where it fails."""

import os
import shutil
import sys
from pathlib import Path

import pytest


def missing(reason, whole_module=False):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}; .ci/run must provide it", pytrace=False)
    pytest.skip(reason, allow_module_level=whole_module)


def program(name, *other_folders):
    search_path = os.pathsep.join([os.environ["PATH"], *map(str, other_folders)])
    return shutil.which(name, path=search_path) or missing(f"{name} is not installed")


def chromium():
    """Chromium without its own windows and toolbars, which would take five times the processor time."""
    return program("chromium-headless-shell")


def corpus():
    """The folder that holds `reference/` and `corpus/`."""
    folder = os.environ.get("KERNELFARM_TEST_CORPUS")
    if not folder or not Path(folder, "corpus").is_dir():
        missing("KERNELFARM_TEST_CORPUS does not name the folder of outside test files")
    return Path(folder)


def c_loader_variables():
    """The system's loader, which C programs use, finds the cpu extra by another variable than pyopencl's does."""
    intel = Path(sys.prefix, "lib", "libintelocl.so")
    return {"OCL_ICD_VENDORS": str(intel)} if intel.exists() else {}
