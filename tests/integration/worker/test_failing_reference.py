"""What the failure of a reference kernel costs in the sandbox."""

from contextlib import closing

from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.user_kernels.definition import Array, Check, KernelCode, KernelData, KernelJob
from kernelfarm_kinds.user_kernels.submission import checked_submission
from kernelfarm_runtime.backends import Backends
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.spaces import Timing
from kernelfarm_worker.benches.bench import Candidate, Setup
from kernelfarm_worker.sandbox.runner import Trial
from kernelfarm_worker.sandbox.sandbox import Sandbox

SOURCE = """kernel void one(global int *y) { y[0] = 1; }
kernel void stray(global volatile int *y) { y[1L << 50] = 1; }"""


def trial_and_candidate(cpu, reference):
    code = KernelCode(function="one", source=SOURCE, block=(1,), grid=(1,))
    data = KernelData(
        arguments=(Array(name="y", type="int32", count="n"),),
        checks=(Check(argument="y"),),
        reference=code.model_copy(update={"function": reference}),
    )
    job = KernelJob(language="opencl", code=code, parameters=(), size_names=("n",), sizes=((1,),), data=data)
    kind = kind_named("kernel")
    [space] = kind.spaces(checked_submission("one", job), GENERIC)
    kernel = kind.kernel(space.problem, {}, GENERIC)
    candidate = Candidate({}, kernel, kernel.hash, Backends(cpu.listing).opencl.compile(kernel).code)
    return Trial(Setup(space.problem, (1,), space.data, GENERIC, None), Timing(), 60), candidate


def test_a_reference_that_crashes_gets_the_blame_and_runs_only_once(cpu):
    trial, candidate = trial_and_candidate(cpu, "stray")
    with closing(Sandbox(cpu.listing, for_users=True)) as sandbox:
        first = sandbox.screen(trial, candidate, None, None)
        assert first.outcome == "skipped" and first.detail.startswith("the reference kernel failed: the process died")
        assert sandbox.screen(trial, candidate, None, None) == first and not sandbox.running
