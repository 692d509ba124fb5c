import pytest

from kernelfarm_kinds.gemm_kind.submission import config_submission, parse_sizes, type_submission
from kernelfarm_kinds.registry import kind_named
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import Submission
from tests.unit.tensile.configs import config_with


def stored_spaces(submission):
    stored = Submission.model_validate_json(submission.model_dump_json())
    assert stored == submission
    return kind_named(stored.kind).spaces(stored, GENERIC)


def test_sizes_are_typed_as_m_n_k_and_kept_as_m_n_batch_k():
    assert parse_sizes("64x100x32:16, 1X2X3,1 x 2 x 3:1,") == ((64, 100, 16, 32), (1, 2, 1, 3))


@pytest.mark.parametrize("text", ["", "64x64", "64x64x1x64", "64x64x-1", "0x1x1", "1x1x1:0", "1x1x3000000000", "1x1x²"])
def test_bad_sizes_are_refused(text):
    with pytest.raises(InputError, match="size"):
        parse_sizes(text)


def test_given_sizes_replace_those_of_the_config():
    content = config_with().encode()
    assert stored_spaces(config_submission("a.yaml", content, "8x9x10:2"))[0].sizes == ((8, 9, 2, 10),)
    assert stored_spaces(config_submission("a.yaml", content, None))[0].sizes == ((64, 64, 1, 64),)


def test_an_unbatched_type_takes_no_batch():
    with pytest.raises(InputError, match=r"a\.yaml:4: this problem type is not Batched"):
        config_submission("a.yaml", config_with(problem="DataType: s", sizes="").encode(), "8x8x8:2")


def test_a_config_without_sizes_needs_some():
    with pytest.raises(InputError, match="--sizes"):
        config_submission("a.yaml", config_with(sizes="").encode(), None)


def test_a_type_is_the_same_submission_however_it_is_spelt():
    submission = type_submission("hhs", "tn", "8x8x8")
    assert submission == type_submission("HHS", "TN", "8x8x8:1")
    assert {(each.problem.name, each.exhaustive) for each in stored_spaces(submission)} == {
        ("Cijk_Alik_Bljk_HHS_BH", False)
    }


def test_the_kind_generates_counts_and_skips():
    submission = config_submission("a.yaml", config_with(fork="AssertSummationElementMultiple: [4]").encode(), None)
    kind, (space,) = kind_named("gemm"), stored_spaces(submission)
    solution = space.solution((0,))
    assert "kernel" in kind.kernel(space.problem, solution, GENERIC).source
    assert kind.operations(space.problem, (2, 3, 5, 7, 9, 9, 9, 9)) == 420
    assert kind.broken_promise(space.problem, solution, (8, 8, 1, 8)) is None
    assert "multiple of 4" in kind.broken_promise(space.problem, solution, (8, 8, 1, 7))


def test_unknown_kinds_and_formats_name_the_known_ones():
    with pytest.raises(InputError, match="gemm"):
        kind_named("fft")
    with pytest.raises(InputError, match="logic"):
        kind_named("gemm").export("clblast", [])
