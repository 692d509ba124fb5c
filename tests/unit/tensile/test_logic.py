import json
import math

import pytest
import yaml

from kernelfarm_kinds.gemm_kind.submission import config_submission
from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.releases.shrinking import fewest, shrunk
from kernelfarm_kinds.tensile.defaults import TENSILE_DEFAULTS
from kernelfarm_kinds.tensile.logic import logic_text, rewritten
from kernelfarm_kinds.tensile.logic_reader import read_logic
from kernelfarm_kinds.tensile.merging import merge
from kernelfarm_kinds.tensile.our_logic import retiming_config, shrunk_logic
from kernelfarm_kinds.workloads.type_names import in_letters
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.errors import InputError
from tests.needs import corpus
from tests.unit.library.winners import environment, tables, under, winner, winners_among

GEMM = kind_named("gemm")
SMALL, LARGE = (8, 8, 1, 8), (64, 64, 1, 64)


def ours(*winners):
    [content] = (content for name, content in GEMM.export("logic", winners).files.items() if name.endswith(".yaml"))
    return read_logic("ours.yaml", content)


def tensiles(*rows, solutions=({},), architecture="fallback", tail=()):
    problem_type = {"DataType": 0, "Batched": True, "TransposeB": False}
    listed = [{"KernelLanguage": "Source", "ProblemType": problem_type} | each for each in solutions]
    items = [{}, "hip", architecture, [], problem_type, listed, [2, 3, 0, 1], list(rows), None, *tail]
    return read_logic("theirs.yaml", json.dumps(items).encode())


def written(logic):
    return yaml.load(logic_text(logic.items, logic.solutions, logic.rows), yaml.CSafeLoader)


def depths(logic):
    return {
        row.size: row.solution.keys.get("KernelFarm", {}).get("Parameters", row.solution.keys)["DepthU"]
        for row in logic.rows
    }


def test_real_files_load_and_merging_each_with_itself_changes_nothing():
    paths = sorted((corpus() / "corpus/tensile/logic").iterdir())
    assert len(paths) == 6
    for path in paths:
        logic = read_logic(path.name, path.read_bytes())
        assert path.stem.endswith(logic.problem_type.name)
        merged = merge([logic, read_logic(path.name, path.read_bytes())], None)
        assert (merged.conflicts, [written(each) for each in merged.files]) == ([], [yaml.safe_load(path.read_bytes())])


def test_the_defaults_are_tensiles():
    facts = json.loads((corpus() / "facts/tensile-parameters.json").read_text())
    assert {name: fact["default"] for name, fact in facts.items() if "default" in fact} == TENSILE_DEFAULTS


@pytest.mark.parametrize("step", [1, -1])
def test_in_one_environment_the_faster_row_wins(step):
    first = ours(winner(SMALL, 100, DepthU=2), winner(LARGE, 900, DepthU=2))
    second = ours(winner(SMALL, 200, DepthU=8, job=2), winner(LARGE, 800, DepthU=8, job=2))
    [merged] = merge([first, second][::step], "base").files
    assert depths(merged) == {SMALL: 2, LARGE: 8}


@pytest.mark.parametrize(("prefer", "depth"), [(None, None), ("base", 32), ("new", 2), ("faster", None)])
@pytest.mark.parametrize("other", ["tensile", "environment"])
def test_otherwise_the_user_chooses(prefer, depth, other):
    base = tensiles([[*SMALL, 8, 8, 8, 8], [0, 0.5]], solutions=[{"DepthU": 32}])
    if other == "environment":
        base = ours(winner(SMALL, 5000, DepthU=32, where=environment(model="Other")))
    merged = merge([base, ours(winner(SMALL, 100, DepthU=2), winner(LARGE, DepthU=2))], prefer, mix=True)
    assert (len(merged.conflicts), merged.added) == (depth is None, 1)
    assert depths(merged.files[0]) == {SMALL: depth or 32, LARGE: 2}
    assert len(merged.files[0].solutions) == (1 if depth == 2 else 2)


def test_solutions_that_differ_only_in_names_or_omitted_defaults_are_shared():
    spelt_out = {"SolutionNameMin": "x", "WorkGroupMapping": 8, "PrefetchGlobalRead": True, "ThreadTile": [4, 4]}
    new = tensiles([LARGE, [1, 2]], [(9, 9, 1, 9), [0, 3]], solutions=[{"DepthU": 4}, spelt_out])
    [merged] = merge([tensiles([SMALL, [0, 1]]), new], None).files
    assert [row[1] for row in written(merged)[7]] == [[0, 1], [0, 2], [1, 3]]


def test_equal_stand_ins_of_different_kernels_are_not_shared():
    one, other = (ours(winner(size, BypassLds=True, RepackA=size == SMALL)) for size in (SMALL, LARGE))
    assert len(merge([one, other], None).files[0].solutions) == 2


def test_only_files_of_one_architecture_and_rule_pair_up():
    exact, grid = (tensiles(tail=[None, None, None, rule]) for rule in ("Equality", "GridBased"))
    parts = tensiles(architecture={"Architecture": "gfx942", "CUCount": 80}), tensiles(architecture="gfx942")
    assert (
        len(merge([exact, grid, tensiles(), *parts, tensiles(architecture={"Architecture": "gfx942"})], None).files)
        == 4
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("BenchmarkProblems: []", "1: this is not library logic"),
        ("[1, 1, 1, 1, {DataType: 0}, [{}], 1,\n[[[1, 1, 1], [1, 2]]], 1]", "2: this row names solution 1"),
        ("[1, 1, 1, 1, {DataType: 0}, [{}], 1, [[[1, 1], [0, 2]]], 1]", "a row must be"),
        ("[1, 1, 1, 1, {DataType: 0}, [{}], 1, [[[1, 1, 1], [0, .nan]]], 1]", "must be a number"),
        ("[1, 1, 1, 1, {DataType: 0, TransposB: 0}, [], 1, [], 1]", "Did you mean 'TransposeB'"),
        ("[1, 1, 1, 1, {DataType: 0}, [{KernelFarm: 3}], 1, [], 1]", "KernelFarm is damaged"),
        ("[!!python/name:os.system a, 1, 1, 1, {DataType: 0}, [], 1, [], 1]", "not valid YAML"),
        (
            "[&a [1,1,1,1,1,1,1,1,1,1]"
            + "".join(f", &{'a' * n}a [{f'*{chr(97) * n},' * 10}]" for n in range(1, 9))
            + "]",
            "limit",
        ),
    ],
)
def test_a_bad_file_is_refused_at_its_line(content, cause):
    with pytest.raises(InputError, match=cause):
        read_logic("a.yaml", content.encode())


def test_the_cover_is_the_smallest_where_the_widest_kernel_is_no_part_of_it():
    served = {"wide": (0, 1, 3, 4), "left": (0, 1, 2), "right": (3, 4, 5)}
    times = [{name: 100 if size in sizes else 200 for name, sizes in served.items()} for size in range(6)]
    assert fewest(times, 0.03) == ["left"] * 3 + ["right"] * 3


@pytest.mark.parametrize(("most_loss", "left"), [(0, 3), (0.05, 2), (0.5, 1)])
def test_shrinking_keeps_within_the_loss(most_loss, left):
    sizes = [(side, 64, 1, 64) for side in (2, 4, 16)]
    won = winners_among(
        [{"DepthU": m} for m, *_ in sizes], sizes, lambda each, size: 1000 + 20 * abs(each["DepthU"] - size[0])
    )
    before = ours(*won)
    after = shrunk_logic(before, most_loss)
    assert len(written(after)[5]) == left
    assert all(new.speed >= (1 - most_loss) * old.speed for old, new in zip(before.rows, after.rows, strict=True))
    [table] = (shrunk(each, most_loss) for each in tables(*won) if each.rows)
    assert len(table.kernels) == left + 1
    assert [table.kernels[row.kernel].solution["DepthU"] for row in table.rows] == list(depths(after).values())


def test_retiming_tries_exactly_the_files_kernels():
    won = [winner(SMALL, letters="BBS", DepthU=2), winner(LARGE, letters="BBS", BypassLds=True, RepackA=True)]
    submission = config_submission("a", retiming_config([ours(*won)], [(5, 6, 2, 7)]), None)
    [space] = GEMM.spaces(submission, GENERIC)
    assert (space.problem, space.sizes, [len(axis.values) for axis in space.axes]) == (
        won[0].problem,
        ((5, 6, 2, 7),),
        [2],
    )
    assert [space.solution((at,)) for at in range(2)] == [each.solution for each in won]
    with pytest.raises(InputError, match="no kernel of kernelfarm's"):
        retiming_config([tensiles()], None)


@pytest.mark.parametrize("name", ["bf16+bias", "fp8+scales", "F8BS"])
def test_the_export_says_which_types_it_left_out(name):
    export = GEMM.export("logic", [winner(), beyond := winner(letters=in_letters(name))])
    assert not any(beyond.problem.name in name for name in export.files)
    assert f"Library logic (the .yaml files) leaves out 1 size of {name} " in export.notes[-1]


def test_a_cold_time_is_not_held_against_a_warm_one():
    def cold(*arguments, **parameters):
        return under(winner(*arguments, **parameters), cache="cold")

    base = ours(cold(SMALL, 900, DepthU=2))
    [conflict] = merge([base, ours(winner(SMALL, 100, DepthU=8))], None).conflicts
    assert "a cold cache" in conflict
    assert depths(merge([base, ours(cold(SMALL, 100, DepthU=8))], None).files[0]) == {SMALL: 8}
    [both] = merge([ours(winner(LARGE, DepthU=2)), base], None).files
    again = read_logic("both.yaml", logic_text(both.items, both.solutions, both.rows).encode())
    assert (len(again.solutions), {row.size: row.cold for row in again.rows}) == (1, {SMALL: True, LARGE: False})

    warm = ours(
        *winners_among(
            [{"DepthU": 2}, {"DepthU": 8}],
            [SMALL, LARGE],
            lambda each, size: 150 + (each["DepthU"] == 2) * (size[0] - 9),
        )
    )
    assert merge([warm, base], None).conflicts
    assert depths(shrunk_logic(merge([warm, base], "new").files[0], 0)) == {SMALL: 2, LARGE: 8}


@pytest.mark.parametrize("other", [{"method": 1}, {"data": {"a": "zero"}}, {"protocol": "config"}])
def test_rows_of_unlike_conditions_do_not_compete(other):
    base, easier = ours(winner(SMALL, 900, DepthU=2)), ours(under(winner(SMALL, 100, DepthU=8), **other))
    assert [len(merge([base, easier], prefer).conflicts) for prefer in (None, "faster")] == [1, 1]


def test_rows_whose_conditions_are_not_recorded_compete_only_on_request():
    old = [ours(under(winner(SMALL, time, DepthU=depth), data=None)) for time, depth in ((900, 32), (100, 2))]
    theirs = [tensiles([SMALL, [0, speed]], solutions=[{"DepthU": depth}]) for speed, depth in ((1, 32), (9, 2))]
    for files in (old, theirs):
        assert len(merge(files, None).conflicts) == 1
        assert depths(merge(files, "faster").files[0]) == {SMALL: 2}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("prefer", [None, "new"])
def test_our_rows_and_tensiles_come_into_one_file_only_on_request(step, prefer):
    files = [tensiles([SMALL, [0, 1]], solutions=[{"DepthU": 32}]), ours(winner(LARGE, DepthU=2))][::step]
    with pytest.raises(InputError, match="give --mix"):
        merge(files, prefer)
    assert depths(merge(files, prefer, mix=True).files[0]) == {SMALL: 32, LARGE: 2}


def test_rows_that_a_file_labels_falsely_never_enter_that_architectures_file():
    mislabelled = read_logic("old.yaml", ours(winner(LARGE)).content.replace(b"- fallback", b"- gfx1030"))
    theirs = tensiles([SMALL, [0, 1]], architecture="gfx1030")
    merged = merge([theirs, mislabelled], "new", mix=True)
    assert rewritten(merged.files[0]) == theirs.content
    assert (yaml.safe_load(rewritten(merged.files[1]))[2:4], merged.added) == (["fallback", ["Card"]], 0)
    assert merged.notes == [
        "old.yaml says gfx1030, but 1 of its rows were timed on Card. They go into a file that says fallback",
        "old.yaml stays a file of its own: it is for fallback, and was not timed on gfx1030",
    ]


def test_a_merge_keeps_comments_and_a_file_that_gains_nothing_keeps_every_byte():
    text = "# Licence\r\n[{}, 'a # b', fallback, [c#d], {DataType: 0, Batched: 1, TransposeB: 0}, # type\r\n"
    base = read_logic("a.yaml", f"{text}[{{}}], 0, [[[8, 8, 1, 8], [0, 1]]], null] #end".encode())
    assert rewritten(merge([base, tensiles([SMALL, [0, 1]])], None).files[0]) == base.content
    once = rewritten(merge([base, ours(winner(LARGE))], None, mix=True).files[0])
    twice = rewritten(merge([read_logic("a.yaml", once), ours(winner((9, 9, 1, 9)))], None, mix=True).files[0])
    assert once.startswith(b"# Licence\n# type\n#end\n# Tuned by kernelfarm")
    assert once.partition(b"\n- ")[0] == twice.partition(b"\n- ")[0]


def test_a_speed_of_infinity_is_read_and_kept_and_is_no_time():
    base = read_logic("a.yaml", tensiles([SMALL, [0, 777]]).content.replace(b"777", b".inf"))
    new = tensiles([SMALL, [0, 5]], [LARGE, [0, 5]], solutions=[{"DepthU": 8}])
    merged = merge([base, new], "faster")
    assert (len(merged.conflicts), written(merged.files[0])[7][0]) == (1, [list(SMALL), [0, math.inf]])


def test_files_of_other_constant_strides_do_not_pair_up():
    shared_b = tensiles().content.replace(b'"Batched"', b'"SetConstStrideB": [[2, 0]], "Batched"')
    assert len(merge([tensiles(), read_logic("b.yaml", shared_b)], None).files) == 2


@pytest.mark.parametrize(
    "content",
    [
        b"[1, 1, 1, 1, {DataType: 0}, [], 1, [], null, null, DeviceEfficiency, GridBased]",
        b"[1, 1, 1, 1, {DataType: 11, DestDataType: 4, ComputeDataType: 0, UseBias: 0}, [], 1, [], null]",
        b"[1, 1, 1, 1, {DataType: 14, DataTypeA: 14, TileA: 0}, [], 1, [], null]",
        b"{ScheduleName: a, ProblemType: {DataType: 0}, Solutions: [], ExactLogic: []}",
    ],
)
def test_tensilelites_logic_is_refused_by_name_in_one_line(content):
    with pytest.raises(InputError, match=r"\Aa\.yaml:1: .*hipBLASLt's TensileLite.*\Z"):
        read_logic("a.yaml", content)


def test_retiming_keeps_the_data_that_the_rows_were_timed_on():
    data = {"a": "zero", "beta": "two", "c_equals_d": True, "offsets": [1, 2, 4, 4]}
    submission = config_submission("a", retiming_config([ours(under(winner(), data=data))], None), None)
    assert GEMM.data_conditions(GEMM.spaces(submission, GENERIC)[0].data) == data
