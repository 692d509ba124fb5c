"""The kinds of constraint on CLBlast's parameters. A set that breaks one may run, look fastest, and be wrong."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from kernelfarm_shared.architectures import Architecture

Parameters = Mapping[str, int]

_MOST_SUMS = 256
_FIXED_GEMMK_VERSION = 1, 6, 3


class Rule(NamedTuple):
    name: str
    # Takes the parameters, the bytes of an element and the device. Says how to pass, if they fail.
    test: Callable[[Parameters, int, Architecture], str | None]


def multiple(value: str, *factors: str, over: str | None = None) -> Rule:
    """Makes the rule that `value` is a multiple of the product of the factors, divided by `over`."""

    def test(p: Parameters, _bytes: int, _architecture: Architecture) -> str | None:
        unit, rest = divmod(math.prod(p[each] for each in factors), p[over] if over else 1)
        if rest or p[value] % unit:
            return f"{value} {p[value]} must be a multiple of {' x '.join(factors)}{f' / {over}' if over else ''}"
        return None

    return Rule("-".join([value, "multiple-of", *factors, *(["over", over] if over else [])]).lower(), test)


def at_least(larger: str, smaller: str) -> Rule:
    return Rule(
        f"{larger}-at-least-{smaller}".lower(),
        lambda p, *_: f"{larger} {p[larger]} must be at least {smaller}" if p[larger] < p[smaller] else None,
    )


def only_if(name: str, value: int, rule: Rule) -> Rule:
    return Rule(rule.name, lambda p, *rest: rule.test(p, *rest) if p[name] == value else None)


def threads(*sides: str) -> Rule:
    def test(p: Parameters, _bytes: int, architecture: Architecture) -> str | None:
        count = math.prod(p[each] for each in sides)
        if count > architecture.max_threads:
            return f"{' x '.join(sides)} = {count} threads exceed the {architecture.max_threads} of a group"
        return None

    return Rule("threads-fit-group", test)


def local_memory(elements: Callable[[Parameters], int]) -> Rule:
    def test(p: Parameters, element_bytes: int, architecture: Architecture) -> str | None:
        if (needed := elements(p) * element_bytes) > architecture.local_memory_bytes:
            return f"{needed} bytes of local memory exceed {architecture.local_memory_bytes}; use a smaller tile"
        return None

    return Rule("fits-local-memory", test)


def _sums_fit_registers(p: Parameters, element_bytes: int, _architecture: Architecture) -> str | None:
    # Not CLBlast's own rule: such kernels are correct, but take minutes to compile and never win.
    if p["MWG"] // p["MDIMC"] * (p["NWG"] // p["NDIMC"]) * max(element_bytes // 4, 1) > _MOST_SUMS:
        return f"each thread's sums need over {_MOST_SUMS} registers; use a smaller tile or more threads"
    return None


def _square_tile_in_old_library(p: Parameters, _bytes: int, architecture: Architecture) -> str | None:
    build = architecture.clblast
    if p["GEMMK"] and p["MWG"] != p["NWG"] and (build is None or build.version < _FIXED_GEMMK_VERSION):
        return "before 1.6.3, CLBlast computes wrong products with GEMMK 1 unless MWG equals NWG"
    return None


SUMS_FIT_REGISTERS = Rule("sums-fit-registers", _sums_fit_registers)
SQUARE_TILE_IN_OLD_LIBRARY = Rule("square-tile-before-1.6.3", _square_tile_in_old_library)
