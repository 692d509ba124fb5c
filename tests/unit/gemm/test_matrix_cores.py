import csv

import pytest
from typer.testing import CliRunner

from kernelfarm.cli import app
from kernelfarm_kinds.gemm_kind.explanation import explain
from kernelfarm_shared.architectures import architecture_named
from kernelfarm_shared.errors import InputError
from tests.needs import corpus


def test_every_verdict_of_rocwmma_agrees():
    with (corpus() / "reference/matrix-core-predicates.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 2233
    for row in rows:
        block, threads = "{block_m}x{block_n}x{block_k}".format(**row), "{threads_x}x{threads_y}".format(**row)
        answer = explain(row["arch"], row["input_type"], block, threads, int(row["wave_size"]))
        assert answer.can_run == answer.can_build == (row["allowed"] == "1"), row


@pytest.mark.parametrize(
    ("options", "status", "lines"),
    [
        ("--type float16 --block 16x16x16", 0, ["can be built: yes", "can run: yes"]),
        ("--type F8 --block 32x32x16", 0, ["float8_fnuz;"]),
        ("--type float8 --block 32x32x16", 1, ["NO  input-type", "can run: no"]),
        ("--type half --block 16x32x16", 1, ["NO  square-block"]),
        ("--type half --block 16x16x16 --target gfx1100", 1, ["can be built: no", "can run: yes"]),
    ],
)
def test_the_command_prints_each_predicate_and_exits_with_1_for_a_no(options, status, lines):
    result = CliRunner().invoke(app, f"explain --arch gfx942 --threads 64x1 {options}")
    assert result.exit_code == status
    assert all(line in result.stdout for line in lines)


@pytest.mark.parametrize(
    ("text", "name", "path"),
    [("gfx11", "gfx1100", "wmma"), ("GFX1151", "gfx1151", "wmma"), ("gfx90a:sramecc+:xnack-", "gfx90a", "mfma")],
)
def test_families_members_and_target_ids_are_known(text, name, path):
    assert (architecture_named(text).name, architecture_named(text).paths[-1]) == (name, path)


def test_an_unknown_architecture_is_refused():
    with pytest.raises(InputError, match="Choose from"):
        architecture_named("gfx1300")
