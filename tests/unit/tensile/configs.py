"""Small configs, built around the part that a test is about."""

import pytest

from kernelfarm_kinds.tensile.config import read_config
from kernelfarm_shared.errors import InputError


def config_with(*, settings="", problem="DataType: s, Batched: True", common="", fork="", sizes=None, group=""):
    """Each part has a line of its own: settings 1, problem 3, common 4, fork 5, sizes 6, the rest of the group 7."""
    sizes = "{Exact: [64, 64, 1, 64]}" if sizes is None else sizes
    return (
        f"GlobalParameters: {{{settings}}}\n"
        "BenchmarkProblems:\n"
        f"  - - {{{problem}}}\n"
        f"    - BenchmarkCommonParameters: [{common}]\n"
        f"      ForkParameters: [{fork}]\n"
        f"      BenchmarkFinalParameters: [ProblemSizes: [{sizes}]]\n"
        f"      {group}\n"
    )


def read(**parts):
    return read_config("a.yaml", config_with(**parts))


def mistakes_in(text):
    with pytest.raises(InputError) as caught:
        read_config("a.yaml", text)
    return [str(mistake) for mistake in caught.value.mistakes]


def mistake_with(**parts):
    (mistake,) = mistakes_in(config_with(**parts))
    return mistake
