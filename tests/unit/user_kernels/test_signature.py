"""What is read from a kernel's source, and the notes on a file that disagrees with it."""

import json

import pytest

from kernelfarm_kinds.user_kernels.signature import only_assigned
from tests.unit.user_kernels.files import job_in, yaml_file


@pytest.mark.parametrize(
    ("body", "positions"),
    [
        ("out[at[0]] = 1; // out[0] is set", {0}),
        ("if (at[0]) out [1].x\n= 2;", {0}),
        ("at[0] = 1; out[0] += 1;", {1}),
        ("if (out[0] == 0) out[0] = at[0];", set()),
        ("atomic_max(out, at[0]);", set()),
        ("if (at[0]) if (out[0]) { out[0] = 1; }", set()),
        ("float *alias = out + at[0];", set()),
    ],
)
def test_an_array_counts_as_read_unless_it_is_only_assigned_to(body, positions):
    assert only_assigned("k", [f"kernel void k(global float *out, global int *at) {{ {body}\n}}"]) == positions


def test_a_signature_that_a_macro_writes_shows_nothing():
    for parameters in ("ARRAY(out)", "ARGUMENTS"):
        assert only_assigned("k", [f"kernel void k({parameters}) {{ out[0] += 1; }}"]) == set()


Y, X = "y: {type: float, count: n}", "x: {type: float, count: n, fill: i}"


@pytest.mark.parametrize(
    ("arguments", "note"),
    [
        (f"{Y}, {X}, n: int", None),
        (f"{Y}, {X}, length: {{type: int, value: n}}", None),
        (f"{Y}, {X}", "the kernel takes (y, x, n), and not (y, x)"),
        (f"{X}, {Y.replace('}', ', fill: 0}')}, n: int", "the kernel takes (y, x, n), and not (x, y, n)"),
        (f"{Y}, x: {{type: float, count: n}}, n: int", "x has no fill, so it holds zeros"),
    ],
)
def test_slips_in_the_arguments_are_noted_at_their_line(arguments, note):
    source = json.dumps("kernel void scale(global float *y, global float *x, int n) { y[0] = x[0]; }")
    notes = job_in(yaml_file(source=source, arguments=f"{{{arguments}}}")).notes
    assert [f"k.yaml:5: {note}" in each for each in notes] == ([True] if note else [])
