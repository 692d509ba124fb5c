import pytest

from kernelfarm_kinds.tensile.document import config_text
from kernelfarm_shared.errors import InputError
from tests.unit.tensile.configs import config_with, mistakes_in, read


def aliases(levels, copies):
    lines = (f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * copies)}]\n" for level in range(1, levels))
    return "a0: &a0 [x]\n" + "".join(lines)


def groups(count, group):
    return f"BenchmarkProblems:\n- [{{DataType: s}}, &group {group}{', *group' * (count - 1)}]\n"


MANY = list(range(100))
RANGE_AT_THE_LIMIT = "Range: [[1, 1, 1000], [1, 1, 100], [1]]"
PAST_A_LIMIT = {
    "alias bomb": (aliases(12, 9), "1,000,000 nodes"),
    "deep brackets": ("a: " + "[" * 1_000_000, "32 levels"),
    "sizes that no stage uses": (
        config_with(group=f"BenchmarkForkParameters: [&r {{ProblemSizes: [{RANGE_AT_THE_LIMIT}]}}{', *r' * 3000}]"),
        "1,000,000 sizes",
    ),
    "deep aliases": (aliases(40, 1), "32 levels"),
    "permutations": (
        config_with(fork=f"LdsPadA: {MANY}, LdsPadB: {MANY}, WorkGroupMapping: {MANY}, StoreSyncOpt: {MANY}"),
        "10,000,000 permutations",
    ),
    "long range": (config_with(sizes="Range: [[1, 1, 2000000000], [1, 1, 2000000000]]"), "100,000 sizes"),
    "endless range": (config_with(sizes="Range: [[1, 0, 64]]"), "100,000 sizes"),
    "endless range from zero": (config_with(sizes="Range: [[0, 64]]"), "100,000 sizes"),
    "sizes in a group": (config_with(sizes=f"{RANGE_AT_THE_LIMIT}, Exact: [1, 1, 1, 1]"), "100,000 sizes"),
    "sizes in a config": (
        groups(11, f"{{BenchmarkFinalParameters: [ProblemSizes: [{RANGE_AT_THE_LIMIT}]]}}"),
        "1,000,000 sizes",
    ),
    "groups": (groups(1001, "{}"), "1,000 size groups"),
    "launches": (config_with(settings="EnqueuesPerSync: 1000, SyncsPerBenchmark: 1000"), "100,000 launches"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_the_refusal_names_the_limit(case):
    text, limit = PAST_A_LIMIT[case]
    (mistake,) = mistakes_in(text)
    assert limit in mistake


def test_a_large_file_is_refused_before_it_is_parsed():
    assert len(config_text("a.yaml", b"#" * (4 << 20))) == 4 << 20
    with pytest.raises(InputError, match="4 MiB"):
        config_text("a.yaml", b"#" * ((4 << 20) + 1))


def test_a_config_at_the_limits_is_read():
    assert len(read(sizes=RANGE_AT_THE_LIMIT).groups[0].sizes) == 100_000
    assert read(settings="Deep: " + "[" * 30 + "]" * 30).groups
