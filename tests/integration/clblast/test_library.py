"""The installed CLBlast, on the CPU."""

import pytest

from kernelfarm_kinds.clblast.subject import Subject
from kernelfarm_shared.protocol import Task
from kernelfarm_shared.spaces import Timing
from tests.integration.worker.conftest import cpu  # noqa: F401
from tests.integration.worker.scripted import measure
from tests.needs import missing


@pytest.fixture
def run(cpu, tmp_path):  # noqa: F811
    if not cpu.clblast:
        missing(cpu.why_no_clblast)

    def run(purpose, family, bits, size, **changes):
        subject = Subject.of(family, bits)
        parameters = subject.built_in(cpu.clblast.architecture) | changes
        task = Task(
            purpose=purpose, problem=subject.problem, size=size, solutions=[parameters], timing=Timing(), data={}
        )
        return measure(cpu, tmp_path, task)[0], subject.rejection(parameters, cpu.clblast.architecture)

    return run


@pytest.mark.parametrize(
    ("family", "bits", "size"),
    [
        ("xdot", 6464, (5001,)),
        ("xgemv", 3232, (67, 35)),
        ("xger", 64, (67, 35)),
        ("padtranspose", 32, (67, 35)),
        ("invert", 32, (128, 64, 16)),
    ],
)
def test_built_in_parameters_pass_the_finalist_checks(run, family, bits, size):
    measurement, rejection = run("race", family, bits, size)
    assert (measurement.outcome, measurement.detail, rejection) == ("ok", "", None)


def test_a_set_that_breaks_the_constraints_is_caught_as_wrong(run):
    measurement, rejection = run("screen", "xgemv_fast", 32, (256, 256), VW2=4, WGS2=16, WPT2=2)
    assert (measurement.outcome, rejection.rule) == ("wrong_result", "wpt2-multiple-of-vw2")


def test_a_precision_that_the_device_lacks_is_skipped_with_the_reason(run, cpu):  # noqa: F811
    measurement, _ = run("screen", "xdot", 16, (64,))
    expected = ("ok", False) if cpu.clblast.architecture.native_half else ("skipped", True)
    assert (measurement.outcome, "cl_khr_fp16" in measurement.detail) == expected


def test_on_a_size_that_bypasses_the_kernel_only_the_built_in_parameters_run(run):
    assert run("screen", "xaxpy", 32, (1001,))[0].outcome == "ok"
    assert "only on multiples of" in run("screen", "xaxpy", 32, (1001,), WGS=512, WPT=8)[0].detail
