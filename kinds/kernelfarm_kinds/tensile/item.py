"""A value in a config that knows its place, so that whoever reads it can say where it is wrong."""

import re
from dataclasses import dataclass
from typing import Any, Self

import yaml
from yaml.constructor import SafeConstructor

from kernelfarm_shared.errors import InputError, Mistake

_TAG = "tag:yaml.org,2002:"
_CONSTRUCTOR = SafeConstructor()
_CONVERSIONS = {
    f"{_TAG}null": _CONSTRUCTOR.construct_yaml_null,
    f"{_TAG}bool": _CONSTRUCTOR.construct_yaml_bool,
    f"{_TAG}int": _CONSTRUCTOR.construct_yaml_int,
    f"{_TAG}float": _CONSTRUCTOR.construct_yaml_float,
}
# YAML 1.1 reads 064 as 52 and 1:30 as 90, which nobody means.
_OTHER_BASE = re.compile(r"[-+]?(0[0-9_]+|[0-9_]+(:[0-9]+)+(\.[0-9_]*)?)")
_QUOTED_NUMBER_OR_FLAG = re.compile(r"-?[0-9]+|true|false", re.IGNORECASE)
_LONGEST_SHOWN = 60


@dataclass(frozen=True, slots=True)
class Item:
    file: str
    # What messages call it: its key, or the key of the list that holds it.
    name: str
    node: yaml.Node
    line: int

    def error(self, message: str) -> InputError:
        return InputError(Mistake(message, self.file, self.line))

    def must_be(self, expected: str) -> InputError:
        message = f"{self.name} must be {expected}, not {self.shown}"
        if isinstance(self.node, yaml.ScalarNode):
            if self.node.style and _QUOTED_NUMBER_OR_FLAG.fullmatch(self.node.value):
                message += ". Remove the quotes"
            elif re.fullmatch("0[0-9]+", self.node.value):
                message += ". Remove the leading zero, which means octal in YAML"
        return self.error(message)

    @property
    def shown(self) -> str:
        return "empty" if self.is_null else shortened(_flow_text(self.node))

    @property
    def is_null(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode) and self.node.tag == f"{_TAG}null"

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def items(self, expected: str = "a list") -> list[Self]:
        """Returns the items of a list. An empty value counts as an empty list."""
        if not self.is_list:
            if self.is_null:
                return []
            raise self.must_be(expected)
        return [type(self)(self.file, self.name, node, node.start_mark.line + 1) for node in self.node.value]

    def entries(self, expected: str = "a mapping of names to values") -> dict[str, Self]:
        """Returns a mapping's entries. An empty value has none, and of two equal keys the last wins, as in Tensile."""
        if not isinstance(self.node, yaml.MappingNode):
            if self.is_null:
                return {}
            raise self.must_be(expected)
        try:
            _CONSTRUCTOR.flatten_mapping(self.node)
        except yaml.MarkedYAMLError:
            raise self.error("'<<' merges mappings only. Give it the alias of a mapping") from None
        entries = {}
        for key, value in self.node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(Mistake("a key must be a name. Check the brackets", self.file, line))
            entries[key.value] = type(self)(self.file, shortened(key.value), value, line)
        return entries

    def called(self, name: str) -> Self:
        return type(self)(self.file, name, self.node, self.line)

    @property
    def value(self) -> Any:
        """Returns plain data: a list as a tuple, a whole float as an int, and a scalar of any odd type as its text."""
        if self.is_list:
            return tuple(each.value for each in self.items())
        if self.is_mapping:
            return {key: each.value for key, each in self.entries().items()}
        text = self.node.value
        if self.node.tag not in _CONVERSIONS or len(text) > _LONGEST_SHOWN or _OTHER_BASE.fullmatch(text):
            return text
        try:
            value = _CONVERSIONS[self.node.tag](self.node)  # type: ignore[arg-type]
        except (ValueError, LookupError):
            return text
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def integer(self, low: int, high: int) -> int:
        value = self.value
        if type(value) is not int or not low <= value <= high:
            raise self.must_be(f"a whole number from {low:,} to {high:,}")
        return value

    def flag(self) -> bool:
        value = self.value
        if value not in (False, True):
            raise self.must_be("True or False")
        return bool(value)

    def text(self) -> str:
        if self.is_null or not isinstance(self.node, yaml.ScalarNode):
            raise self.must_be("text")
        return str(self.node.value)


def shortened(text: str) -> str:
    """Shortens a user's text to fit one line of a message."""
    shown = "".join(each if each.isprintable() else repr(each)[1:-1] for each in text[:_LONGEST_SHOWN])
    return shown + "..." * (len(text) > _LONGEST_SHOWN)


def _flow_text(node: yaml.Node, levels: int = 2) -> str:
    if isinstance(node, yaml.ScalarNode):
        text = node.value[: _LONGEST_SHOWN + 1]
        return f"'{text}'" if node.style or node.tag == f"{_TAG}str" else text
    if not levels:
        return "..."
    shown = node.value[: _LONGEST_SHOWN // 2]
    if isinstance(node, yaml.SequenceNode):
        return f"[{', '.join(_flow_text(each, levels - 1) for each in shown)}]"
    return f"{{{', '.join(f'{_flow_text(key, 0)}: {_flow_text(value, levels - 1)}' for key, value in shown)}}}"
