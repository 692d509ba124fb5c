"""Reads a kernel's source and the headers that it includes, so that a job holds all that it compiles."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from kernelfarm.kernel_tuning.parameters import Parameters
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.jobs import MAX_CONFIG_BYTES

Language = Literal["opencl", "cuda"]

# Kernel Tuner has a name for each of its ways to reach CUDA.
_LANGUAGES: dict[str, Language] = {"opencl": "opencl", **dict.fromkeys(("cuda", "nvcuda", "cupy", "pycuda"), "cuda")}
_INCLUDE = re.compile(r"""^([ \t]*\#[ \t]*include[ \t]*)(?:"([^"\n]+)"|<([^>\n]+)>|(?<=[ \t])([A-Za-z_]\w*))""", re.M)
_FOLDER_OPTION = re.compile(r"(?:-I|--include-path|-isystem)[ =]*(.*)")
_FORCED_INCLUDE_OPTIONS = "-include", "--pre-include"


class Source:
    """The text of a kernel. If a function writes it, `texts` has one for each allowed configuration."""

    def __init__(self, kernel_source: Any, compiler_options: Any, parameters: Parameters) -> None:
        main, *listed = kernel_source if isinstance(kernel_source, list | tuple) and kernel_source else [kernel_source]
        self.options, self._folders = _split_options(compiler_options)
        self.headers: dict[str, str] = {}
        self._header_names: dict[Path, str] = {}
        self._has_listed_headers = bool(listed)
        self.is_generated = callable(main)
        folder = Path(main).parent if _is_file_name(main) else Path()
        self._folders += [folder]
        for each in listed:
            if not _is_file_name(each):
                raise InputError("kernel_source: in a list, all but the first must be the names of files")
            self._gather(Path(each), os.fspath(each))
        texts = (
            map(main, parameters.allowed()) if callable(main) else [_read(Path(main)) if _is_file_name(main) else main]
        )
        self.texts = [self._with_gathered_headers(_checked(text), folder) for text in texts]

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

    def _with_gathered_headers(self, text: str, folder: Path) -> str:
        """Points each `#include` at the job's copy of its file. One that is not found is left to the compiler."""

        def replaced(include: re.Match[str]) -> str:
            start, quoted, angled, macro = include.groups()
            if macro:
                if self._has_listed_headers:
                    return include[0]
                raise InputError(
                    f"kernel_source: '#include {macro}' cannot be followed. List its files after the kernel's: "
                    "kernel_source=['kernel.cu', 'first.h', 'second.h']"
                )
            folders = [folder, *self._folders, Path()] if quoted else self._folders
            path = next(filter(os.path.isfile, (each / (quoted or angled) for each in folders)), None)
            return f'{start}"{self._gather(path, quoted or angled)}"' if path else include[0]

        return _INCLUDE.sub(replaced, text)

    def _gather(self, path: Path, written: str) -> str:
        """Returns the header's name in the job, which is as it was written if that is relative and free."""
        real = path.resolve()
        if real not in self._header_names:
            name = "/".join(part for part in written.split("/") if part not in ("", ".", ".."))
            if written.startswith("/") or name in self._header_names.values():
                name = f"{len(self._header_names)}-{path.name}"
            self._header_names[real] = name
            self.headers[name] = self._with_gathered_headers(_read(path), path.parent)
        return self._header_names[real]


def _split_options(given: Any) -> tuple[tuple[str, ...], list[Path]]:
    """Returns the options for the compiler, and apart from them the folders of the user's headers."""
    if given is not None and not (isinstance(given, Sequence) and all(isinstance(each, str) for each in given)):
        raise InputError("compiler_options must be a list of strings")
    options, folders = [], []
    remaining = iter(given.split() if isinstance(given, str) else given or ())
    for option in remaining:
        if option.startswith(_FORCED_INCLUDE_OPTIONS):
            raise InputError(f"compiler_options: {option} is not supported. Put an #include in the source")
        if named := _FOLDER_OPTION.fullmatch(option.strip()):
            folders.append(Path((named[1] or next(remaining, ".")).strip('"')))
        else:
            options.append(option)
    # Each host compiles with the headers of its own toolkit.
    return tuple(options), [each for each in folders if not (each / "cuda_runtime.h").exists()]


def _is_file_name(source: Any) -> bool:
    if isinstance(source, str):
        return bool(source) and not re.search(r"[\n{;]|^\s*#", source)
    return isinstance(source, os.PathLike)


def _checked(text: Any) -> str:
    if not isinstance(text, str):
        raise InputError(f"kernel_source must be text, a file's name, or a function that returns text: {text!r:.60}")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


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
