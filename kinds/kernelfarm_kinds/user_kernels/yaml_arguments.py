"""Reads the arguments, symbols and expected arrays of a kernel's YAML file."""

import re
from collections.abc import Mapping, Sequence

from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.user_kernels import values
from kernelfarm_kinds.user_kernels.companions import ELEMENT_BYTES, ArrayFile, read_array
from kernelfarm_kinds.user_kernels.draft import Draft, bracketed
from kernelfarm_kinds.user_kernels.formulas import Formula
from kernelfarm_kinds.user_kernels.submission import Place
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import SizeKey

_TYPES = {name: name for name in ELEMENT_BYTES} | {
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "uchar": "uint8",
    "ushort": "uint16",
    "uint": "uint32",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}
_ACCESSES = {name: name for name in ("read", "write", "read_write")}
_SOURCES = "fill", "file", "sha256"
_CONTENT = *_SOURCES, "range", "seed"
_ARRAY = "count", "shape", "access", *_CONTENT
TOLERANCES = "atol", "rtol"


class ArgumentReader:
    def __init__(self, draft: Draft, listed_sizes: Sequence[SizeKey]) -> None:
        """A list of files follows the sizes that the file lists, which `--sizes` may have replaced."""
        self._draft, self._listed_sizes = draft, listed_sizes

    def argument(self, name: str, item: Item, place: Place) -> Json:
        self._draft.locate(item, *place)
        values.name(name, item)
        if not (item.is_mapping or item.is_list or item.is_null):
            return {
                "passed_as": "scalar",
                "name": name,
                "type": values.choice(item.called("type"), _TYPES),
                "value": name,
            }
        entries = values.fields(item, (), ("type", "value", "local_bytes", *_ARRAY))
        if "local_bytes" in entries:
            values.fields(item, ("local_bytes",))
            return {"passed_as": "local", "name": name, "bytes": self._formula(entries["local_bytes"], *place, "bytes")}
        if "value" in entries or not entries.keys() & set(_ARRAY):
            if "value" not in values.fields(item, ("type",), ("value",)):
                raise item.error(f"{name} needs a value if it is a scalar, or a count if it is an array")
            value = self._formula(entries["value"], *place, "value")
            return {"passed_as": "scalar", "name": name, "type": values.choice(entries["type"], _TYPES), "value": value}
        return self.array(name, item, place)

    def array(self, name: str, item: Item, place: Place) -> Json:
        self._draft.locate(item, *place)
        entries = values.fields(item, (), ("type", *_ARRAY))
        element_type = values.choice(entries["type"], _TYPES) if "type" in entries else None
        files = self._files(entries, element_type)
        count: Formula
        if key := values.one_of(entries, ("count", "shape")):
            sides = [values.formula(each) for each in values.listed(self._draft.locate(entries[key], *place, "count"))]
            count = sides[0] if len(sides) == 1 else " * ".join(map(bracketed, sides)) or 1
        elif files:
            count = files[0][1].count
        else:
            raise item.error(f"the array {name} needs a count or a shape")
        if not (element_type := files[0][1].type if files else element_type):
            raise item.error(f"{name} needs a type")
        access = values.choice(entries["access"], _ACCESSES) if "access" in entries else "unknown"
        array = {"passed_as": "array", "name": values.name(name, item), "type": element_type, "count": count}
        fill = self._fill(entries, array, files, (*place, "fill"))
        if fill is None and access == "read":
            raise item.error(f"the kernel reads {name}, so it needs a fill or a file. For zeros, write fill: 0")
        return array | {"access": access, "fill": fill or {}}

    def check(self, array: Json, item: Item, tolerances: Json, place: Place) -> Json:
        """Reads what an array must hold. With no content, that is what the reference kernel leaves in it."""
        entries = values.fields(item, (), (*_CONTENT, *TOLERANCES))
        expected = self._fill(entries, array, self._files(entries, array["type"]), (*place, "expected"))
        return {"argument": array["name"], "expected": expected} | tolerances | tolerances_in(entries)

    def _fill(
        self, entries: Mapping[str, Item], array: Json, files: Sequence[tuple[Item, ArrayFile]], place: Place
    ) -> Json | None:
        key = values.one_of(entries, _SOURCES)
        method = entries["fill"].value if key == "fill" else None
        for option, methods in (("range", ("uniform",)), ("seed", ("uniform", "normal"))):
            if option in entries and method not in methods:
                raise entries[option].error(f"{option} goes with fill: {' or '.join(methods)}")
        if key is None:
            return None
        item = self._draft.locate(entries[key], *place)
        if key == "file":
            return self._draft.file_fill(files, array["count"])
        if key == "sha256":
            return {"method": "file", "digests": list(map(_digest, self._for_each_size(item)))}
        if method not in ("uniform", "normal"):
            return {"formula": _fill_formula(item)}
        fill = {"method": method, "seed": entries["seed"].integer(0, 1 << 32) if "seed" in entries else 0}
        if "range" in entries:
            if len(ends := entries["range"].items("[low, high]")) != 2:
                raise entries["range"].must_be("[low, high]")
            return fill | {"low": values.number(ends[0]), "high": values.number(ends[1])}
        if method == "uniform" and "int" in array["type"]:
            raise item.error("random integers need a range, such as range: [0, 100], which leaves out 100")
        return fill

    def _files(self, entries: Mapping[str, Item], element_type: str | None) -> list[tuple[Item, ArrayFile]]:
        files = []
        for item in self._for_each_size(entries["file"]) if "file" in entries else ():
            files.append((item, array := read_array(self._draft.companions, item, element_type)))
            element_type = array.type
        return files

    def _for_each_size(self, item: Item) -> list[Item]:
        if len(items := values.listed(item)) == 1:
            return items
        if not items or len(items) != len(self._listed_sizes):
            raise item.error(f"give one {item.name} for all sizes, or one for each of the {len(self._listed_sizes)}")
        by_size = dict(zip(self._listed_sizes, items, strict=True))
        sizes = self._draft.job["sizes"]
        if lacking := next((size for size in sizes if size not in by_size), None):
            raise item.error(f"there is no {item.name} for the size {'x'.join(map(str, lacking))} of --sizes")
        return [by_size[size] for size in sizes]

    def _formula(self, item: Item, *place: str | int) -> Formula:
        return values.formula(self._draft.locate(item, *place))


def tolerances_in(entries: Mapping[str, Item]) -> Json:
    return {key: values.number(entries[key], least=0) for key in TOLERANCES if key in entries}


def _fill_formula(item: Item) -> Formula:
    if not (item.is_list or item.is_mapping) and re.fullmatch(r"rand(om|n)?|zeros?|ones?|\S+\.[a-z]{3}", item.text()):
        raise item.error("fill takes a number, a formula of i, uniform or normal. For a file, write file: NAME")
    return values.formula(item)


def _digest(item: Item) -> str:
    if not re.fullmatch("[0-9a-f]{64}", digest := item.text().lower()):
        raise item.must_be("64 hexadecimal digits")
    return digest
