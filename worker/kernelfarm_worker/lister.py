"""Asks the host's drivers what they have. It lives in a child process, as the worker itself never loads a driver."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from kernelfarm_runtime.cuda import nvrtc
from kernelfarm_runtime.listing import Listing
from kernelfarm_runtime.opencl.devices import listings


class Lister:
    def __init__(self) -> None:
        self._listings = listings()

    def listings(self) -> list[Listing]:
        return self._listings

    def paths_in_use(self) -> list[Path]:
        """Returns what a compiler or a sandbox must read on this host, wherever that is installed."""
        import_module("kernelfarm_worker.preload")
        headers = nvrtc.include_folders() if nvrtc.version() else []
        paths = {each.resolve() for each in (*_python_paths(), *_library_folders(), *_vendor_files(), *headers)}
        return sorted(each for each in paths if paths.isdisjoint(each.parents))


def _python_paths() -> Iterator[Path]:
    """Yields each package by itself. The folder above one may be a checkout or a home, with secrets in it."""
    yield from map(Path, (sys.executable, sysconfig.get_path("stdlib")))
    yield from (Path(each) for each in (*site.getsitepackages(), site.getusersitepackages()) if each in sys.path)
    yield from (Path(sys.prefix, each) for each in ("pyvenv.cfg", "etc/OpenCL", "share/pocl"))
    for name, module in list(sys.modules.items()):
        if "." not in name and (spec := getattr(module, "__spec__", None)):
            yield from map(Path, spec.submodule_search_locations or ([spec.origin] if spec.has_location else []))


def _library_folders() -> Iterator[Path]:
    """A driver loads more libraries from its folder when it first compiles."""
    for mapping in Path("/proc/self/maps").read_text().splitlines():
        if ".so" in (path := Path(mapping.split(maxsplit=5)[-1])).suffixes and path.is_absolute():
            yield path.parent


def _vendor_files() -> Iterator[Path]:
    named = (os.environ.get(name) for name in ("OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"))
    return map(Path, filter(None, named))
