"""Reads a kernel's source and the headers that it includes, so that a job holds all that it compiles."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from kernelfarm.kernel_tuning.parameters import Parameters
from kernelfarm_kinds.user_kernels.includes import ForcedInclude, HeaderTree, split_options
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.jobs import MAX_CONFIG_BYTES

Language = Literal["opencl", "cuda"]

# Kernel Tuner has a name for each of its ways to reach CUDA.
_LANGUAGES: dict[str, Language] = {"opencl": "opencl", **dict.fromkeys(("cuda", "nvcuda", "cupy", "pycuda"), "cuda")}
_MACRO_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]+([A-Za-z_]\w*)", re.M)


class Source:
    """The text of a kernel. If a function writes it, `texts` has one for each allowed configuration."""

    def __init__(self, kernel_source: Any, compiler_options: Any, parameters: Parameters) -> None:
        main, *listed = kernel_source if isinstance(kernel_source, list | tuple) and kernel_source else [kernel_source]
        if not all(map(_is_file_name, listed)):
            raise InputError("kernel_source: in a list, all but the first must be the names of files")
        self.is_generated = callable(main)
        self.options, folders = _options_and_folders(compiler_options)
        root = (Path(main).parent if _is_file_name(main) else Path()).resolve()

        # The job then has no path of this machine, and is the same wherever the project lies.
        def from_root(path: Any) -> str:
            return os.path.relpath(Path(path).resolve(), root)

        tree = HeaderTree(lambda path: _read_if_there(root / path), "", list(map(from_root, folders)), [from_root(".")])
        for each in listed:
            tree.add(from_root(each), _read(Path(each)))
            tree.folders.append(from_root(Path(each).parent))
        texts = (
            map(main, parameters.allowed()) if callable(main) else [_read(Path(main)) if _is_file_name(main) else main]
        )
        self.texts = [tree.followed("", _checked(text)) for text in texts]
        self.headers = tree.headers()
        if not listed and (include := next(filter(None, map(_MACRO_INCLUDE.search, self.every_text)), None)):
            raise InputError(
                f"kernel_source: '#include {include[1]}' cannot be followed. List its files after the kernel's: "
                "kernel_source=['kernel.cu', 'first.h', 'second.h']"
            )

    def language(self, lang: Any) -> Language:
        if lang is not None:
            if (language := _LANGUAGES.get(str(lang).lower())) is None:
                raise InputError(f"lang={lang!r} is not supported. kernelfarm compiles CUDA and OpenCL")
            return language
        if self.mentions("__global__"):
            return "cuda"
        if self.mentions(r"\b__kernel\b|\bkernel\s+void\b"):
            return "opencl"
        raise InputError("kernel_source has no __global__ and no __kernel, and host code is not supported. Give lang")

    def mentions(self, pattern: str) -> bool:
        return any(re.search(pattern, text) for text in self.every_text)

    @property
    def every_text(self) -> list[str]:
        return [*dict.fromkeys(self.texts), *self.headers.values()]


def _options_and_folders(given: Any) -> tuple[tuple[str, ...], list[str]]:
    if given is not None and not (isinstance(given, Sequence) and all(isinstance(each, str) for each in given)):
        raise InputError("compiler_options must be a list of strings")
    try:
        options, folders = split_options(given.split() if isinstance(given, str) else given or (), _read_if_there)
    except ForcedInclude as error:
        raise InputError(f"compiler_options: {error}") from None
    return tuple(options), folders


def _is_file_name(source: Any) -> bool:
    if isinstance(source, str):
        return bool(source) and not re.search(r"[\n{;]|^\s*#", source)
    return isinstance(source, os.PathLike)


def _checked(text: Any) -> str:
    if not isinstance(text, str):
        raise InputError(f"kernel_source must be text, a file's name, or a function that returns text: {text!r:.60}")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _read_if_there(path: str | Path) -> str | None:
    # Unlike `Path.is_file`, this raises nothing for a name that is too long or a folder that is closed.
    return _read(Path(path)) if os.path.isfile(path) else None  # noqa: PTH113


def _read(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(Mistake(f"cannot read this kernel_source ({error.strerror})", str(path))) from None
    if len(content) > MAX_CONFIG_BYTES:
        raise InputError(Mistake(f"it is over the limit of {MAX_CONFIG_BYTES >> 20} MiB", str(path)))
    # What is not UTF-8 can only be in a comment or a string.
    return _checked(content.decode(json.detect_encoding(content), errors="replace"))
