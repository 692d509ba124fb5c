import json

import pytest

from benchmarks import search_replay
from tests import needs


def replay(capsys, *arguments):
    search_replay.main([*map(str, arguments), "--json"])
    return json.loads(capsys.readouterr().out)


def record(path, widths, times):
    cache = {str(width): {"width": width, "time": time} for width, time in times.items()}
    path.write_text(json.dumps({"tune_params_keys": ["width"], "tune_params": {"width": widths}, "cache": cache}))
    return path


def test_counts_failures_but_not_unrecorded_configurations(tmp_path, capsys):
    recording = record(tmp_path / "a.json", [1, 2, 4, 8, 16], {1: 9.0, 4: "CompilationFailedConfig", 8: 1.04, 16: 1.0})
    assert replay(capsys, recording, "--strategy", "exhaustive", "--runs", 2)["evaluations"] == [3, 3]
    missed = replay(capsys, recording, "--strategy", "exhaustive", "--limit", 2)
    assert (missed["median_evaluations"], missed["runs_within_200"]) == (None, 0)


def test_quartiles_leave_out_a_quarter_of_the_runs_at_each_end(tmp_path, capsys):
    widths = list(range(1, 200))
    recording = record(tmp_path / "a.json", widths, {width: float(width) for width in widths})
    report = replay(capsys, recording, "--strategy", "random", "--runs", 8)
    assert report["quartiles"] == sorted(report["evaluations"])[2:6:3]


def test_history_is_matched_by_value(tmp_path, capsys):
    recording = record(tmp_path / "a.json", [1, 2, 4], {1: 3.0, 2: 2.0, 4: 1.0})
    history = record(tmp_path / "b.json", [4, 2, 64], {4: 5.0, 2: 6.0, 64: 1.0})
    assert replay(capsys, recording, "--history", history)["median_evaluations"] == 1


@pytest.mark.parametrize("content", ["{}", "[]", "not JSON"])
def test_refuses_a_file_that_is_no_recording(tmp_path, capsys, content):
    (tmp_path / "bad.json").write_text(content)
    with pytest.raises(SystemExit, match="2"):
        replay(capsys, tmp_path / "bad.json")
    assert "bad.json" in capsys.readouterr().err


def test_recorded_cards_need_few_evaluations():
    """Fewer runs and looser limits than the benchmark's. Random search needs 800 to 2,000."""
    first_path, second_path = sorted((needs.corpus() / "corpus/search-spaces").glob("gemm_*.json.gz"))
    first = search_replay.read_recording(first_path)
    second = search_replay.read_recording(second_path, first.axes)
    for recording, other in [(first, second), (second, first)]:
        assert search_replay.replay(recording, runs=5, batch=8)["median_evaluations"] <= 120
        assert search_replay.replay(recording, [other], runs=5, batch=8)["median_evaluations"] <= 20


@pytest.mark.parametrize(("card", "most"), [("A4000", 90), ("MI250X", 50)])
def test_recorded_convolutions_need_few_evaluations(card, most):
    recording = search_replay.read_recording(needs.corpus() / f"corpus/search-spaces/convolution_milo_{card}.json.gz")
    assert search_replay.replay(recording, runs=11, batch=4, limit=most + 1)["median_evaluations"] <= most
