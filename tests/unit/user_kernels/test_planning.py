import itertools
import json
from collections import Counter

import pytest

from kernelfarm_kinds.user_kernels.planning import outline, plan_kernel
from kernelfarm_kinds.user_kernels.space import spaces_of
from kernelfarm_kinds.user_kernels.submission import submitted_job
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import Rejection
from tests.unit.user_kernels.files import read, yaml_file

PARAMETERS = "{threads: [0, 3, 64, 2048], a: [-7, 0, 1, 2, 6], b: [-2, 0, 0.5, 3], t: [f, d], one: [1]}"


def submission(restrictions, parameters=PARAMETERS, **changes):
    return read(yaml_file(parameters=parameters, restrictions=json.dumps(restrictions), **changes)).submission


@pytest.mark.parametrize(
    "restriction",
    [
        "threads % a == 1 or threads // b < -1",
        "a == 0 or threads / a > b",
        "not (threads / a > b)",
        "a != 0 and threads % a",
        "b < a <= threads / a",
        "(a if t == 'f' else threads / b) > one",
        "a * b + threads in [3, 64, 1 / a]",
        "a * b - threads not in (0, -3)",
        "max(a, b, threads / a) - min(a, -b) > ceil(threads / n) + abs(int(a * b))",
        "(threads * a) & 2 or (a * b) & 1",
        "(threads * 2**52 + a) % 3 == b",
        "t * a and b",
        "a ** b > threads",
        "all(x > 0 for x in [a, b, threads])",
        "[a, b, threads][a * one] > 0",
        "n < 0",
    ],
)
def test_the_plan_counts_what_the_space_rejects(restriction):
    asked = submission([restriction, "a != 6"])
    job = submitted_job(asked)
    (space,) = spaces_of(job, job.sizes, GENERIC)
    solutions = list(map(space.solution, itertools.product(*(range(len(axis.values)) for axis in space.axes))))
    rejected = Counter(each.rule for each in solutions if isinstance(each, Rejection))
    (group,) = plan_kernel(asked, GENERIC)["groups"]
    assert (Counter(group["rejected"]), group["kernels"]) == (rejected, len(solutions) - rejected.total())


def test_ten_million_configurations_take_little_work():
    parameters = json.dumps(dict.fromkeys(["threads", *"abcdef"], "range(1, 11)"))
    asked = submission(["a + b + c + d + e + f + threads > 8", "a != 10"], parameters)
    (group,) = plan_kernel(asked, GENERIC, most_work=50_000)["groups"]
    assert (list(group["rejected"].values()), group["kernels"]) == ([8, 1_000_000], 8_999_992)
    assert group["rejection_examples"]["a != 10"] == "such as a=10"


def test_a_server_counts_nothing_that_takes_too_long():
    asked = submission(["sum([a, b, threads]) > 8"], json.dumps(dict.fromkeys(["threads", *"ab"], "range(200)")))
    assert not outline(asked, GENERIC, 300_000).rules_applied
    with pytest.raises(InputError, match="take too long to count here"):
        plan_kernel(asked, GENERIC, most_work=300_000)


def test_sizes_are_apart_where_a_restriction_reads_them():
    sizes = "[{n: 64, m: 1}, {n: 96, m: 1}, {n: 64, m: 2}]"
    launch = "{block: threads, grid: n / threads}"
    planned = plan_kernel(submission(["threads < n"], "{threads: [32, 64]}", sizes=sizes, launch=launch), GENERIC)
    assert [(each["sizes"], each["kernels"]) for each in planned["groups"]] == [([[64, 1], [64, 2]], 1), ([[96, 1]], 2)]
    no_reference, skipped = planned["notes"]
    assert "no reference" in no_reference
    assert skipped.startswith("the size 96x1 skips 1 kernel whose grid is not whole")
