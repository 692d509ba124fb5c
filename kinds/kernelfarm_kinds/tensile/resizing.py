"""Writes a config anew, with the sizes that replaced its own."""

from collections.abc import Mapping, Sequence

import yaml

from kernelfarm_kinds.tensile.config import Config, SizeGroup
from kernelfarm_kinds.tensile.document import read_document
from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.tensile.sizes import FINAL_SECTION, SIZES

_HEADER = "# The submitted config, with the sizes that were given beside it in place of its own.\n"
_TAG = "tag:yaml.org,2002:"
_PROBLEMS = "BenchmarkProblems"


def resized_text(text: str, config: Config) -> str:
    """Returns the text with the sizes that `config`, which was read from it, now has. Comments are lost."""
    sections = read_document(config.file, text).entries()
    if _PROBLEMS in sections:
        groups = iter(config.groups)
        problems = []
        for problem in sections[_PROBLEMS].items():
            problem_type, *listed = problem.items()
            entries = [each.entries() for each in listed] or [{}]
            problems.append(_list([problem_type.node, *(_group(each, next(groups)) for each in entries)]))
        root = _mapping({name: each.node for name, each in sections.items()} | {_PROBLEMS: _list(problems)})
    else:
        root = _group(sections, config.groups[0])
    return _HEADER + str(yaml.serialize(root, Dumper=yaml.CSafeDumper, allow_unicode=True, width=120))


def _group(sections: Mapping[str, Item], group: SizeGroup) -> yaml.Node:
    numbers = ((m, n, batch, k) if group.problem_type.batched else (m, n, k) for m, n, batch, k in group.sizes)
    sizes = _list([_mapping({"Exact": _numbers(each)}) for each in numbers])
    kept = {name: _with_sizes(item, sizes) for name, item in sections.items() if name not in (SIZES, FINAL_SECTION)}
    return _mapping(kept | {FINAL_SECTION: _list([_mapping({SIZES: sizes})])})


def _with_sizes(section: Item, sizes: yaml.Node) -> yaml.Node:
    """Replaces the sizes that the steps of a staged config have."""

    def replaced(line: Item) -> yaml.Node:
        if not (line.is_mapping and SIZES in line.entries()):
            return line.node
        return _mapping({name: each.node for name, each in line.entries().items()} | {SIZES: sizes})

    return _list(list(map(replaced, section.items()))) if section.is_list else replaced(section)


def _mapping(entries: Mapping[str, yaml.Node]) -> yaml.Node:
    return yaml.MappingNode(f"{_TAG}map", [(yaml.ScalarNode(f"{_TAG}str", key), each) for key, each in entries.items()])


def _list(nodes: list[yaml.Node]) -> yaml.Node:
    return yaml.SequenceNode(f"{_TAG}seq", nodes)


def _numbers(numbers: Sequence[int]) -> yaml.Node:
    scalars = [yaml.ScalarNode(f"{_TAG}int", str(each)) for each in numbers]
    return yaml.SequenceNode(f"{_TAG}seq", scalars, flow_style=True)
