"""Reads the arguments and the reference arguments of a T1 file."""

import re
from collections.abc import Mapping

from kernelfarm_kinds.tensile.findings import suggestion
from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.user_kernels import values
from kernelfarm_kinds.user_kernels.companions import ELEMENT_BYTES, read_array
from kernelfarm_kinds.user_kernels.draft import Draft, bracketed
from kernelfarm_kinds.user_kernels.formulas import Formula
from kernelfarm_shared.canonical import Json

# Each is a type of element with a width. Here float16 is sixteen floats.
_TYPES = {name: (name, 1) for name in ELEMENT_BYTES if "int" in name or name == "bool"} | {
    f"{name}{width if width > 1 else ''}": (element, width)
    for name, element in (("half", "float16"), ("float", "float32"), ("double", "float64"))
    for width in (1, 2, 4, 8, 16)
}
_ACCESSES = {"ReadOnly": "read", "WriteOnly": "write", "ReadWrite": "read_write"}
_MEMORY_TYPES = {name: name for name in ("Scalar", "Vector", "Local", "Symbol")}
_FILL_TYPES = {name: name for name in ("Constant", "Random", "Generator", "BinaryRaw")}
_METHODS = {name: name for name in ("AbsoluteDifference", "SideBySideComparison", "SideBySideRelativeComparison")}
_FILL = "FillType", "FillValue", "DataSource", "RandomSeed"
# `Output` only marks what a recording's kernel writes.
_ARGUMENT = "Name", "Size", "TypeSize", "AccessType", "MemType", "Output", *_FILL
_KTT_THRESHOLD = 1e-4


class T1Arguments:
    def __init__(self, draft: Draft, problem_size: list[Formula] | None) -> None:
        """Only a file in Kernel Tuner's dialect has a problem size."""
        self._draft, self._problem_size = draft, problem_size
        self.data: Json = {"arguments": [], "symbols": [], "checks": []}
        # By their names in the file, each with the width of its type.
        self._arrays: dict[str, tuple[Json, int]] = {}
        self.follow_problem_size = False

    def add_argument(self, item: Item, position: int) -> None:
        entries = values.fields(item.called("an argument"), ("Type", "MemoryType"), _ARGUMENT)
        memory, (element, width) = values.choice(entries["MemoryType"], _MEMORY_TYPES), _type(entries)
        given = entries["Name"].text() if "Name" in entries else ""
        name = given if values.is_name(given) else f"argument_{position}"
        is_constant = "MemType" in entries and values.choice(entries["MemType"], {"Constant": True, "Global": False})
        if memory == "Symbol" or is_constant:
            values.name(given, _needed(entries, "Name", item))
        if memory == "Local":
            size = self._size(_needed(entries, "Size", item), width * ELEMENT_BYTES[element])
            self._add("arguments", item, {"passed_as": "local", "name": name, "bytes": size})
            return
        array: Json = {"passed_as": "array", "name": name, "type": element}
        if memory == "Scalar":
            if width > 1 or ("FillType" in entries and entries["FillType"].text() != "Constant"):
                raise item.error("kernelfarm takes a Scalar only as one number with a constant FillValue")
            value = values.formula(_needed(entries, "FillValue", item))
            if isinstance(value, str) and self._problem_size is not None:
                value = _with_dimensions(value, self._problem_size)
            self._add("arguments", item, {"passed_as": "scalar", "name": name, "type": element, "value": value})
            array |= {"count": 1, "fill": {"formula": value}}
        else:
            if "Size" in entries:
                array["count"] = self._size(entries["Size"], width)
            elif memory == "Symbol" and "DataSource" not in entries:
                array["count"] = width
            array["access"] = values.choice(entries["AccessType"], _ACCESSES) if "AccessType" in entries else "unknown"
            array["fill"] = self._fill(item, entries, array, width)
        if memory == "Vector":
            self._arrays[given] = array, width
            self._add("arguments", item, array)
        if memory == "Symbol" or is_constant:
            self._add("symbols", item, array)

    def add_reference(self, item: Item) -> None:
        optional = "Name", "ValidationMethod", "ValidationThreshold", *_FILL[1:]
        entries = values.fields(item.called("a reference"), ("TargetName", "FillType"), optional)
        if (target := entries["TargetName"].text()) not in self._arrays:
            raise entries["TargetName"].error(
                f"no Vector is named {target!r:.60}{suggestion(target[:100], self._arrays)}"
            )
        if entries["FillType"].text() == "Random":
            raise entries["FillType"].error("no kernel can match a Random reference. Use Generator or BinaryRaw")
        array, width = self._arrays[target]
        threshold = (
            values.number(entries["ValidationThreshold"], 0) if "ValidationThreshold" in entries else _KTT_THRESHOLD
        )
        method = values.choice(entries["ValidationMethod"], _METHODS) if "ValidationMethod" in entries else ""
        is_relative = method == "SideBySideRelativeComparison"
        check = {
            "argument": array["name"],
            "expected": self._fill(item, entries, array, width),
            "method": "sum" if method == "AbsoluteDifference" else "each",
            "atol": 0 if is_relative else threshold,
            "rtol": threshold if is_relative else 0,
        }
        self._add("checks", item, check)

    def _add(self, key: str, item: Item, part: Json) -> None:
        self._draft.locate(item, "data", key, len(self.data[key]))
        self.data[key].append(part)

    def _size(self, item: Item, factor: int) -> Formula:
        size = values.formula(item)
        if isinstance(size, str) and self._problem_size is not None:
            self.follow_problem_size |= "ProblemSize" in size
            size = self._in_our_terms(size, self._problem_size)
        return size if factor == 1 else f"{bracketed(size)} * {factor}"

    def _in_our_terms(self, size: str, problem_size: list[Formula]) -> str:
        """In Kernel Tuner's Size, a parameter stands for the list of its values, and a fraction is cut off."""
        lists = dict(self._draft.job["parameters"])
        return f"int({values.substituted(_with_dimensions(size, problem_size), lists)})"

    def _fill(self, item: Item, entries: Mapping[str, Item], array: Json, width: int) -> Json:
        """Reads an array's content. An array with no count gets that of its file."""
        if "FillType" in entries and entries["FillType"].text() in ("Script", "BinaryHDF"):
            lacking = f"kernelfarm lacks the FillType {entries['FillType'].text()}"
            raise entries["FillType"].error(f"{lacking}. Write the data to a file, and use BinaryRaw")
        fill_type = values.choice(entries["FillType"], _FILL_TYPES) if "FillType" in entries else "Constant"
        if fill_type == "BinaryRaw":
            source = _needed(entries, "DataSource", item)
            file = read_array(self._draft.companions, source, array["type"])
            return self._draft.file_fill([(source, file)], array.setdefault("count", file.count))
        if "count" not in array:
            _needed(entries, "Size", item)
        if fill_type == "Generator":
            if width > 1:
                raise item.error("kernelfarm has no Generator for vector types. Use the plain type, and a larger Size")
            return {"formula": values.formula(_needed(entries, "DataSource", item))}
        if fill_type == "Constant":
            return {"formula": values.formula(_needed(entries, "FillValue", item))}
        seed = entries["RandomSeed"].integer(0, 1 << 64) if "RandomSeed" in entries else 0
        if self._problem_size is not None:
            return {"method": "normal", "seed": seed}
        return {"method": "uniform", "seed": seed, "high": values.number(_needed(entries, "FillValue", item))}


def _with_dimensions(formula: str, problem_size: list[Formula]) -> str:
    dimensions = {f"ProblemSize[{axis}]": bracketed(each) for axis, each in enumerate(problem_size)}
    if len(problem_size) == 1:
        dimensions["ProblemSize"] = bracketed(problem_size[0])
    return re.sub(r"ProblemSize( *\[ *\d+ *\])?", lambda at: dimensions.get(at[0].replace(" ", ""), at[0]), formula)


def _needed(entries: Mapping[str, Item], key: str, item: Item) -> Item:
    if key not in entries:
        raise item.error(f"this argument needs a {key}")
    return entries[key]


def _type(entries: Mapping[str, Item]) -> tuple[str, int]:
    if entries["Type"].text() == "custom":
        raise entries["Type"].error("kernelfarm lacks the Type custom. Give its bytes as a Vector of uint8")
    element, width = values.choice(entries["Type"], _TYPES)
    if (given := entries.get("TypeSize")) and given.value != width * ELEMENT_BYTES[element]:
        raise given.must_be(f"{width * ELEMENT_BYTES[element]} for the Type {entries['Type'].text()}")
    return element, width
