import pytest

from kernelfarm_kinds.gemm_kind.submission import config_submission, submitted_config
from kernelfarm_kinds.tensile.config import read_config
from kernelfarm_kinds.tensile.resizing import resized_text

ALTERNATE = "ProblemType: {OperationType: GEMM, DataType: s}\nProblemSizes: [Exact: [4, 4, 4]]\n"
STAGED_WITH_ALIASES = """\
BenchmarkProblems:
  - - &type {OperationType: GEMM, DataType: s, Batched: True}
    - &group
      BenchmarkCommonParameters:
        - ProblemSizes: [Exact: [4, 4, 1, 4]]
        - DepthU: [4, 8]
      BenchmarkForkParameters:
        - WorkGroupMapping: [1, 8]
      BenchmarkFinalParameters:
        - ProblemSizes: [Range: [[4, 8], 0, [1], 0]]
    - {<<: *group, BenchmarkFinalParameters: }
  - - {<<: *type, Batched: False}
"""


@pytest.mark.parametrize("text", [ALTERNATE, STAGED_WITH_ALIASES])
def test_a_resized_config_reads_back_as_the_job_that_ran(text):
    ran = submitted_config(config_submission("a.yaml", text.encode(), "16x24x8,8x8x32"))
    again = read_config("a.yaml", resized_text(text, ran))
    for old, new in zip(ran.groups, again.groups, strict=True):
        assert (new.problem_type, new.forks.every_axis) == (old.problem_type, old.forks.every_axis)
        step_sizes = {step.sizes.distinct() for step in new.forks.steps if step.sizes}
        assert {new.sizes, *step_sizes} == {((16, 24, 1, 8), (8, 8, 1, 32))}
