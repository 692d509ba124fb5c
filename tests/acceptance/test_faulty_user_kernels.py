"""A space whose candidates fail in every way that a user's kernel can."""

from kernelfarm.tuning import local_run
from kernelfarm_kinds.user_kernels.definition import Array, Check, Fill, KernelCode, KernelData, KernelJob, Scalar
from kernelfarm_kinds.user_kernels.submission import checked_submission
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.views import MeasurementFilter
from kernelfarm_worker.sandbox.sandbox import Sandbox

# The fault is an argument, so that the kernel is compiled only twice.
SOURCE = """kernel void twice(global volatile float *x, global float *y, int n, int fault) {
  const int at = get_global_id(0);
#if BROKEN
  undeclared();
#endif
  if (fault == 1) while (x[0] >= 0) {}
  if (fault == 2) y[(long)n << 36] = 0;
  if (at < n + (fault == 3)) y[at] = (fault > 4 ? 3 : 2) * x[at];
}"""
OUTCOMES = {0: "ok", 1: "timeout", 2: "crash", 3: "wrong_result", 4: "compile_error"}
# Generated kernels would be stopped long before this many wrong ones.
OUTCOMES |= dict.fromkeys(range(5, 45), "wrong_result")


def test_each_gets_its_outcome_and_the_right_one_wins(tmp_path, monkeypatch):
    monkeypatch.setattr(Sandbox, "deadline_seconds", lambda self, operations: 5)
    arguments = (
        Array(name="x", type="float32", count="n", fill=Fill(formula="i"), access="read"),
        Array(name="y", type="float32", count="n", access="write"),
        Scalar(name="n", type="int32", value="n"),
        Scalar(name="fault", type="int32", value="fault"),
    )
    launch = {"block": (16,), "grid": ("ceil(n / 16)",)}
    job = KernelJob(
        language="opencl",
        code=KernelCode(
            function="twice", source=SOURCE, defines_parameters=False, defines={"BROKEN": "fault == 4"}, **launch
        ),
        # The right one comes first, and the later wrong results of the same binary must not count against it.
        parameters=(("fault", tuple(OUTCOMES)),),
        size_names=("n",),
        sizes=((1000,),),
        data=KernelData(arguments=arguments, checks=(Check(argument="y", expected=Fill(formula="2 * i")),)),
    )
    with local_run(checked_submission("twice", job), JobOptions(), data=tmp_path, device_text="cpu") as run:
        done = run.records.job(run.job_id)
        measured = {each.solution["fault"]: each for each in run.records.measurements(MeasurementFilter())}
    assert {fault: each.outcome for fault, each in measured.items()} == OUTCOMES
    assert "it wrote to y[1000]" in measured[3].detail
    assert ":4:3" in measured[4].detail
    assert (done.state, [each.solution for each in done.winners]) == ("done", [{"fault": 0}])
