"""Reads the bytes of a config or logic file as YAML, within the limits."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from kernelfarm_kinds.tensile.item import Item, shortened
from kernelfarm_kinds.tensile.limits import MAX_BYTES, MAX_DEPTH, MAX_NODES
from kernelfarm_shared.errors import InputError, Mistake

_ODD_SPACE = re.compile(r"[^\S ]")
_TOO_DEEP = f"the nesting is over the limit of {MAX_DEPTH} levels. Check the brackets"


def config_text(file: str, content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise InputError(Mistake(f"the config is over the limit of {MAX_BYTES >> 20} MiB. Split it", file))
    return utf8_text(file, content)


def utf8_text(file: str, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(Mistake("this is not UTF-8 text. Save it as UTF-8", file, line)) from None


def read_document(file: str, text: str, what: str = "config", most_nodes: int = MAX_NODES) -> Item:
    try:
        _check_limits(file, text, most_nodes)
        root = yaml.compose(text, Loader=yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_mistake(file, text, error)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise InputError(Mistake("YAML allows no control characters. Remove the one here", file, line)) from None
    if root is None:
        raise InputError(Mistake(f"the {what} is empty. Check the path", file, 1))
    return Item(file, f"the {what}", root, root.start_mark.line + 1)


def repeated_keys(root: Item) -> Iterator[tuple[Item, int]]:
    """Yields each entry that a later one replaces, with the later one's line.

    Call it before `entries`, which adds the keys of YAML merges.
    """
    waiting = [root.node]
    while waiting:
        node = waiting.pop()
        children = node.value
        if isinstance(node, yaml.MappingNode):
            children = [value for _, value in node.value]
            seen: dict[str, yaml.Node] = {}
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                    if earlier := seen.get(key.value):
                        item = Item(root.file, shortened(key.value), earlier, earlier.start_mark.line + 1)
                        yield item, key.start_mark.line + 1
                    seen[key.value] = key
        waiting += [each for each in children if isinstance(each, yaml.CollectionNode)]


@dataclass(slots=True)
class _Collection:
    anchor: str | None
    nodes_before: int
    height: int = 1


def _check_limits(file: str, text: str, most_nodes: int) -> None:
    """Counts what the aliases would expand to, before anything is built."""
    nodes = 0
    unfinished = [_Collection(None, 0)]
    nodes_and_height: dict[str | None, tuple[int, int]] = {}
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        height = 0
        if isinstance(event, yaml.ScalarEvent):
            nodes += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append(_Collection(event.anchor, nodes))
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            finished = unfinished.pop()
            height = finished.height
            nodes_and_height[finished.anchor] = nodes - finished.nodes_before, height
        elif isinstance(event, yaml.AliasEvent):
            if any(each.anchor == event.anchor for each in unfinished):
                raise _refusal(file, event, "this alias is inside its own anchor, so it never ends. Remove it")
            expanded, height = nodes_and_height.get(event.anchor, (1, 0))
            nodes += expanded
        if height >= unfinished[-1].height:
            unfinished[-1].height = height + 1
        if len(unfinished) - 1 + height > MAX_DEPTH:
            raise _refusal(file, event, _TOO_DEEP)
        if nodes > most_nodes:
            cause = f"with its aliases expanded, the file is over the limit of {most_nodes:,} nodes. Split it"
            raise _refusal(file, event, cause)


def _refusal(file: str, event: yaml.Event, message: str) -> InputError:
    return InputError(Mistake(message, file, event.start_mark.line + 1 if event.start_mark else None))


def _syntax_mistake(file: str, text: str, error: yaml.MarkedYAMLError) -> Mistake:
    lines = text.splitlines()
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    # The scanner reads ahead, so it can reach its own limit before we see ours passed.
    if "nesting depth" in (error.problem or ""):
        return Mistake(_TOO_DEEP, file, line)
    if "another document" in (error.problem or ""):
        return Mistake("a second YAML document begins here. Remove the '---', or give it a file of its own", file, line)
    cause = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f" ({error.context}, line {error.context_mark.line + 1})"
    if lines[line - 1].startswith("```"):
        return Mistake(f"{cause}. Remove the Markdown fence around it", file, line)
    # The parser often stumbles a line after the odd space.
    for number in range(line, max(line - 2, 0), -1):
        if odd := _ODD_SPACE.search(lines[number - 1].partition("#")[0]):
            name = "tabs" if odd[0] == "\t" else unicodedata.name(odd[0], "odd spaces")
            return Mistake(f"{cause}. Use spaces instead of {name}", file, number)
    return Mistake(f"{cause}. Check the indentation, brackets and quotes", file, line)
