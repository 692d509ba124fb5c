import itertools
from collections import Counter

import pytest

from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.user_kernels.computed import pack_flags, pack_variables
from kernelfarm_kinds.user_kernels.definition import Array, Check, Fill, KernelCode, KernelData, KernelJob, Scalar
from kernelfarm_kinds.user_kernels.kind import NOT_VALIDATED
from kernelfarm_kinds.user_kernels.submission import Misfit, checked_submission
from kernelfarm_shared.architectures import GENERIC
from tests.unit.user_kernels.files import EXAMPLES, read

KIND = kind_named("kernel")
Y = Array(name="y", type="float32", count="n")


def submission(code=None, data=None, **changes):
    code = {"function": "add", "source": "// body", "block": ("threads",), "grid": ("ceil(n / threads)",)} | (
        code or {}
    )
    job = {
        "language": "opencl",
        "code": KernelCode(**code),
        "parameters": (("threads", (32, 64, 2048)), ("tile", (0, 1, 2))),
        "size_names": ("n",),
        "sizes": ((1000,), (64,)),
        "data": KernelData(**{"arguments": (Y,)} | (data or {})),
    }
    return checked_submission("add.yaml", KernelJob(**job | changes))


def spaces(*arguments, **changes):
    return KIND.spaces(submission(*arguments, **changes), GENERIC)


def rules(space):
    points = itertools.product(*(range(len(each.values)) for each in space.axes))
    return Counter(getattr(space.solution(point), "rule", "passes") for point in points)


def test_each_rejection_names_the_first_rule_that_it_fails():
    [space] = spaces(restrictions=("threads / tile >= 32",), allowed=pack_flags(at != 5 for at in range(9)))
    expected = {"threads / tile >= 32": 4, "restrictions given as functions": 1, "thread limit": 2, "passes": 2}
    assert rules(space) == expected


def test_sizes_share_a_space_unless_their_kernels_restrictions_or_files_differ():
    assert [each.sizes for each in spaces()] == [[(1000,), (64,)]]
    assert [rules(each)["passes"] for each in spaces(restrictions=("threads < n",))] == [6, 3]
    sources = [KIND.kernel(x.problem, x.solution((0, 0)), GENERIC).source for x in spaces({"defines": {"N": "n"}})]
    assert [each.splitlines()[2] for each in sources] == ["#define N 1000", "#define N 64"]
    from_files = Y.model_copy(update={"fill": Fill(method="file", digests=("a" * 64, "b" * 64))})
    digests = [KIND.data_digests(each.data) for each in spaces(data={"arguments": (from_files,)})]
    assert digests == [["a" * 64], ["b" * 64]]


def test_reuse_is_keyed_by_the_source_the_headers_and_the_data_but_not_by_the_values_to_try():
    def key(*arguments, **changes):
        [space] = spaces(*arguments, **changes)
        return space.problem, space.data

    assert key() == key(parameters=(("threads", (32, 128)), ("tile", (1,))), restrictions=("tile < 9",))
    others = [key({"source": "// other"}), key({"headers": {"a.h": ""}}), key({"options": ("-DA",)})]
    others += [key(data={"arguments": (Y.model_copy(update={"fill": Fill(formula=1)}),)})]
    assert key() not in others


def test_cuda_gets_its_template_arguments_and_unroll_factors():
    code = {"function": "add<real, threads>", "source": "a\n  #pragma unroll loop_unroll_factor_k\nb"}
    parameters = ("threads", (32,)), ("real", ("float",)), ("loop_unroll_factor_k", (0, 4))
    [space] = spaces(code, language="cuda", parameters=parameters)
    automatic, four = (KIND.kernel(space.problem, space.solution((0, 0, at)), GENERIC) for at in range(2))
    assert (space.problem.kind, four.plan.launches[0].function) == ("cuda-kernel", "add<float, 32>")
    assert automatic.source.endswith("#line 1\na\n\nb")
    assert four.source.startswith("constexpr int loop_unroll_factor_k = 4;")
    assert "#pragma unroll loop_unroll_factor_k" in four.source


def test_what_functions_computed_stands_in_for_the_source_and_the_launch():
    rows = [({"threads": 32, "tile": 1}, {"source": "// made", "width": 7})]
    [space] = spaces({"computed": pack_variables(rows), "block": ("width",), "defines_parameters": False})
    assert rules(space)["passes"] == 1
    kernel = KIND.kernel(space.problem, space.solution((0, 1)), GENERIC)
    assert (kernel.source, kernel.plan.launches[0].threads) == ("#line 1\n// made", 7)


def test_a_launch_that_does_not_exist_on_a_size_is_skipped_there():
    scalar = Scalar(name="count", type="int8", value="n")
    [space] = spaces({"grid": ("n // threads",)}, {"arguments": (scalar,)})
    reasons = [KIND.broken_promise(space.problem, {"threads": 64}, (n,), space.data) for n in (64, 63, 1000)]
    assert reasons[0] is None
    assert "whole number from 1" in reasons[1]
    assert "the int8 count cannot hold" in reasons[2]


def test_the_demo_races_its_textbook_kernel_on_every_size_and_has_no_note():
    demo = read(
        (EXAMPLES / "matmul.yaml").read_bytes(), {"matmul.cl": (EXAMPLES / "matmul.cl").read_bytes()}
    ).submission
    assert [each.contest.baseline for each in KIND.spaces(demo, GENERIC)] == [{"rows": 1, "columns": 1}] * 2
    assert not KIND.notes(demo, GENERIC)


def test_a_job_without_a_reference_says_so():
    assert KIND.notes(submission(), GENERIC) == (NOT_VALIDATED,)
    assert not KIND.notes(submission(data={"checks": (Check(argument="y", expected=Fill()),)}), GENERIC)


@pytest.mark.parametrize(
    ("changes", "place", "cause"),
    [
        ({"restrictions": ("thread > 1",)}, ("restrictions", 0), "Did you mean 'threads'"),
        ({"parameters": (("threads", (32, 32)),)}, ("parameters", 0), "32 is given twice"),
        ({"sizes": ((1, 2),)}, ("sizes", 0), "a whole number for each of n"),
        ({"code": {"shared_bytes": 8}}, ("code", "shared_bytes"), "only CUDA"),
        ({"data": {"checks": (Check(argument="y"),)}}, ("data", "checks", 0), "expected values or a reference"),
        ({"data": {"checks": (Check(argument="z"),)}}, ("data", "checks", 0), "unknown array 'z'"),
    ],
)
def test_a_part_that_does_not_fit_is_named_with_its_place(changes, place, cause):
    with pytest.raises(Misfit, match=cause) as caught:
        submission(**changes)
    assert caught.value.place == place


@pytest.mark.parametrize("name", ["../a.h", "/a.h", "a//b.h"])
def test_a_header_stays_in_its_folder(name):
    with pytest.raises(ValueError, match="relative path"):
        submission({"headers": {name: ""}})
