"""What a kernel's source declares about its arguments."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

# A server reads users' sources with these, so each takes time in proportion to the text.
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
_PARAMETER_LIST = re.compile(r"(?:\bvoid|\))\s++(?!(?:if|while|switch)\b)\w++\s*+\([^{;()]*+\)\s*+\{")
# A word that is not the `name` of `name[index] = value`.
_UNASSIGNED_WORD = re.compile(r"\b\w++(?!\s*+\[(?:[^][]|\[[^][]*+\])*+\](?:\.\w+)?\s*+=(?!=))")
_READ_ONLY = {"const", "__constant", "constant"}
_QUALIFIERS = {*_READ_ONLY, "volatile", "__global", "global", "signed", "unsigned", "restrict", "__restrict__"}
# NumPy's kind and size. Signed and unsigned integers count as one kind, as they are often mixed on purpose.
_C_TYPES = {
    **dict.fromkeys(("char", "uchar", "int8_t", "uint8_t"), "i1"),
    **dict.fromkeys(("short", "ushort", "int16_t", "uint16_t"), "i2"),
    **dict.fromkeys(("int", "uint", "int32_t", "uint32_t"), "i4"),
    **dict.fromkeys(("long", "ulong", "long long", "size_t", "int64_t", "uint64_t"), "i8"),
    "float": "f4",
    "double": "f8",
}


@dataclass(frozen=True)
class Declared:
    """One parameter of the kernel's function."""

    name: str
    type: str
    is_read_only: bool

    def differs_from(self, element_type: str) -> bool:
        """Says whether it surely has another type than this one of NumPy's."""
        own, given = _C_TYPES.get(self.type), re.fullmatch(r"u?(i|f)[a-z]+(\d+)", element_type)
        return bool(own and given and own != f"{given[1]}{int(given[2]) // 8}")


def declarations_of(kernel_name: str, texts: Iterable[str]) -> set[tuple[Declared, ...]]:
    """Returns the parameters of each definition of the kernel. It returns none if any is beyond a plain reading."""
    function = re.escape(kernel_name.partition("<")[0].rpartition("::")[2].strip())
    definition = re.compile(rf"(?:\bvoid|\))\s++{function}\s*+\(([^{{;()]*+)(\(|\)\s*+\{{)")
    found = {each for text in texts for each in definition.findall(_COMMENT.sub(" ", text))}
    if any(end == "(" or re.search(r"[#<]|\.\.\.", each) for each, end in found):
        return set()
    return {tuple(_declared(part) for part in each.split(",") if part.strip() not in ("", "void")) for each, _ in found}


def only_assigned(kernel_name: str, texts: Collection[str]) -> set[int]:
    """Returns the positions of the arguments that the source plainly never reads: it only has `name[i] = value`."""
    code = (_PARAMETER_LIST.sub("{", _COMMENT.sub(" ", text)) for text in texts)
    read = {word for text in code for word in _UNASSIGNED_WORD.findall(text)}
    by_position = enumerate(zip(*declarations_of(kernel_name, texts), strict=False))
    return {at for at, declared in by_position if all(each.type and each.name not in read for each in declared)}


def _declared(text: str) -> Declared:
    before, star, after = text.partition("*")
    *type_words, name = re.findall(r"[A-Za-z_]\w*", text.partition("[")[0]) or [""]
    # In `float *const a`, only the pointer is constant.
    pointee = set(re.findall(r"\w+", before))
    is_read_only = bool(star or "[" in text) and "*" not in after and bool(pointee & _READ_ONLY)
    return Declared(name, " ".join(each for each in type_words if each not in _QUALIFIERS), is_read_only)
