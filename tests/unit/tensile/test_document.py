import pytest

from kernelfarm_kinds.tensile.config import read_config
from kernelfarm_kinds.tensile.document import config_text
from kernelfarm_shared.errors import InputError
from tests.unit.tensile.configs import config_with, mistake_with, mistakes_in, read


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", " # 行列積, größer\n").encode(),
        lambda text: text.replace("True", "1").encode(),
        lambda text: text.replace("True", "true").replace("DataType: s", "DataType: SINGLE").encode(),
        lambda text: text.replace("64", "0x40").encode(),
        lambda text: text.replace("64", "64.0").encode(),
        lambda text: text.rstrip().encode(),
    ],
)
def test_a_config_means_the_same_however_it_is_saved(save):
    text = config_with(fork="DepthU: [64]")
    assert read_config("a.yaml", config_text("a.yaml", save(text))) == read_config("a.yaml", text)


def test_anchors_merge_keys_and_repeated_keys_work_as_in_yaml():
    text = (
        "BenchmarkProblems:\n"
        "  - [&base {DataType: d, DataType: s, Batched: true}, &group {ForkParameters: [DepthU: [8, 16]]}]\n"
        "  - [{<<: *base, TransposeA: true}, *group]\n"
    )
    groups = read_config("a.yaml", text).groups
    assert [(each.problem_type.name, each.forks.permutations) for each in groups] == [
        ("Cijk_Ailk_Bjlk_SB", 2),
        ("Cijk_Alik_Bjlk_SB", 2),
    ]


def test_other_encodings_are_refused_at_their_line():
    with pytest.raises(InputError, match=r"a\.yaml:2: .* Save it as UTF-8"):
        config_text("a.yaml", "a: 1\n# größer\n".encode("latin-1"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "a.yaml:1: the config is empty"),
        ("- {MinimumRequiredVersion: 4.33.0}\n- hip\n", "a.yaml:1: this is not a benchmark config"),
        ("GlobalParameters:\n", "a.yaml:1: the config has no BenchmarkProblems"),
        ("BenchmarkProblems:\n", "a.yaml:1: BenchmarkProblems must be a list of problems"),
        ("BenchmarkProblems:\n- DataType: s\n", "a.yaml:2: BenchmarkProblems must be a list of problems"),
        ("a: 1\nb: [1, 2\n", "a.yaml:2: not valid YAML"),
        ("a:\n\t- 1\n", "Use spaces instead of tabs"),
        ("a:\n  b:\xa01\n  c: 2\n", "Use spaces instead of NO-BREAK SPACE"),
        ("```yaml\na: 1\n```\n", "Remove the Markdown fence"),
        ("a: 1\n---\nb: 1\n", "a.yaml:2: a second YAML document"),
        ("a: *nowhere\n", "undefined alias"),
        ("# é\nb: \0\n", "a.yaml:2: YAML allows no control characters"),
        ("a: 1\n<<: 2\n", "'<<' merges mappings only"),
        ("[a]: 1\n", "a.yaml:1: a key must be a name"),
        ("a: &loop [*loop]\n", "inside its own anchor"),
    ],
)
def test_what_is_not_a_config_is_refused(text, expected):
    (mistake,) = mistakes_in(text)
    assert expected in mistake


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("'16'", "not '16'. Remove the quotes"),
        ("016", "not 016. Remove the leading zero"),
        ("1:30", "not 1:30"),
        ("2020-13-45", "not 2020-13-45"),
        ("!!int x", "not x"),
        ("!!bool x", "not x"),
        ("!!null [1]", "not [1]"),
        ("!!python/name:os.getcwd x", "not x"),
        (".nan", "not .nan"),
        ("9" * 5000, "999..."),
    ],
)
def test_an_odd_value_is_never_guessed_at(value, expected):
    assert expected in mistake_with(fork=f"DepthU: [{value}]")


def test_all_mistakes_come_together_in_file_order():
    text = config_with(
        settings="NumWarmups: many",
        problem="DataType: s",
        common="EdgeType: [Shift]",
        fork="DepthV: [8], VectorWidth: [5, 7]",
        sizes="Exact: [1, 2], Exact: [1, 2, -3]",
    )
    assert [int(mistake.split(":")[1]) for mistake in mistakes_in(text)] == [1, 4, 5, 5, 5, 6, 6]


def test_a_flood_of_mistakes_is_cut_short():
    mistakes = mistakes_in(config_with(fork=", ".join(f"Unknown{number}: [1]" for number in range(500))))
    assert len(mistakes) == 101
    assert mistakes[-1] == "a.yaml: stopped after 100 mistakes"


def test_a_misspelt_section_gets_a_suggestion():
    assert read(group="ForkParams: []").notes == (
        "a.yaml:7: unknown size group key 'ForkParams' is ignored. Did you mean 'ForkParameters'?",
    )
