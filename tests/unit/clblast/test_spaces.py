import itertools

import pytest

from kernelfarm_kinds.clblast import rules
from kernelfarm_kinds.clblast.families import FAMILIES
from kernelfarm_kinds.clblast.kind import ClblastKind
from kernelfarm_kinds.clblast.submission import clblast_submission, submitted
from kernelfarm_shared.architectures import Architecture, ClblastBuild
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import Rejection
from tests.unit.clblast.results import device

# What CLBlast's own tuners count on a device with these limits.
SETS = {
    "xaxpy": [96],
    "xdot": [6 * 6],
    "xgemv": [12],
    "xgemv_fast": [30],
    "xgemv_fast_rot": [68],
    "xger": [171],
    "copy": [144],
    "pad": [81],
    "transpose": [92],
    "padtranspose": [36],
    "invert": [2],
    "trsv_routine": [4],
    "xgemm": [120800, 16566],
    "xgemm_direct": [8420],
    "xconvgemm": [193],
}


def architecture(version=(1, 6, 3), **built_in):
    build = ClblastBuild(version=version, digest="0" * 32, device=device(), built_in=tuple(built_in.items()))
    return Architecture(name="clblast", max_threads=4096, local_memory_bytes=1 << 20, clblast=build)


def spaces(family, precision="s", sizes=None, on=None):
    return ClblastKind().spaces(clblast_submission([family], [precision], sizes), on or architecture())


def solutions(space):
    return [space.solution(point) for point in itertools.product(*(range(len(axis.values)) for axis in space.axes))]


@pytest.mark.parametrize("family", SETS)
def test_the_rules_admit_as_many_sets_as_clblasts_own(family, monkeypatch):
    monkeypatch.setattr(rules, "_MOST_SUMS", 1 << 20)
    assert [sum(not isinstance(each, Rejection) for each in solutions(space)) for space in spaces(family)] == SETS[
        family
    ]


def test_a_rejection_names_its_rule_and_the_values():
    [space] = spaces("xgemv_fast")
    assert space.solution((3, 0, 0)) == Rejection("wpt2-multiple-of-vw2", "WPT2 1 must be a multiple of VW2")


@pytest.mark.parametrize(("version", "shapes"), [((1, 5, 3), {True}), ((), {True}), ((1, 6, 3), {True, False})])
def test_tiles_that_old_libraries_get_wrong_are_left_out(version, shapes):
    admitted = [each for each in solutions(spaces("xgemm", on=architecture(version))[1]) if isinstance(each, dict)]
    assert {each["MWG"] == each["NWG"] for each in admitted} == shapes


def test_the_built_in_parameters_are_the_baseline_and_the_first_point():
    [space] = spaces("xaxpy", on=architecture(XaxpySingle=(2, 256, 1)))
    assert space.contest.baseline == space.solution(space.first_points((64,), 8)[0]) == {"VW": 2, "WGS": 256, "WPT": 1}


def test_all_is_sixteen_families_in_the_precisions_that_clblast_has():
    assert len(FAMILIES) == 16
    assert len(submitted(clblast_submission(["all"], ["all"], None))) == 16 * 5 - 3


def test_each_size_goes_to_the_families_of_its_form_and_products_get_the_whole_call():
    found = submitted(clblast_submission(["Xaxpy,xgemm-direct", "copy"], ["D"], "1000, 64 X 32 x 16:4"))
    assert [(subject.name, list(sizes)) for subject, sizes in found] == [
        ("XaxpyDouble", [(1000,)]),
        ("XgemmDirectDouble", [(64, 32, 4, 16)]),
        ("CopyDouble", [(1024, 1024)]),
        ("GemmDouble", [(64, 32, 4, 16)]),
    ]


@pytest.mark.parametrize(
    ("family", "typed"), [("xconvgemm", "66x34x32x8:16"), ("xconvgemm", "66x34x32x8"), ("xgemm", "64x32x16:2")]
)
def test_a_size_is_shown_as_it_was_typed(family, typed):
    _, [size] = submitted(clblast_submission([family], ["s"], typed))[0]
    assert ClblastKind().size_text(size) == typed


def test_a_product_that_never_reaches_a_family_has_no_say_in_its_winner():
    def sides(family, sizes):
        return [size[0] for size in spaces(family, sizes=sizes, on=architecture(GemmRoutineSingle=(896,)))[0].sizes]

    both = "256x256x256,2048x2048x2048"
    assert (sides("xgemm", both), sides("xgemm_direct", both), sides("xgemm", "256x256x256")) == ([2048], [256], [256])


def test_a_note_says_when_a_family_plays_no_part():
    submission = clblast_submission(["xgemm", "xgemm_direct"], [], "64x64x64,2048x2048x2048")
    small, large = ClblastKind().notes(submission, architecture(GemmRoutineSingle=(896,)))
    assert small.startswith("XgemmSingle plays no part in a call of 64x64x64")
    assert large.startswith("XgemmDirectSingle plays no part in a call of 2048x2048x2048")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["xgem"], [], None), "unknown CLBlast family 'xgem'"),
        ((["xgemm"], ["q"], None), "unknown precision"),
        ((["trsv_routine"], ["h"], None), "TRSV has no half"),
        ((["xgemm"], [], "64x64"), "Xgemm takes MxNxK:batch"),
        ((["copy"], [], "64x64:2"), "Copy takes MxN"),
        ((["xgemm"], [], "0x1x1"), "too small"),
        ((["xgemm"], [], "65536x65536x1"), "cannot index"),
        ((["xaxpy"], [], ",".join(map(str, range(1, 34)))), "1 to 32 sizes"),
    ],
)
def test_bad_requests(arguments, message):
    with pytest.raises(InputError, match=message):
        clblast_submission(*arguments)
