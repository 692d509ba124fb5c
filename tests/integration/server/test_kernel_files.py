"""Users' kernels from their files to their exports, with made-up timings."""

import hashlib
import json
import subprocess

import pytest

from kernelfarm.display import kernel_table, show_job
from kernelfarm.export_folder import add_export
from kernelfarm.kernel_tuning.metrics import Metrics, Objective
from kernelfarm.kernel_tuning.parameters import Parameters
from kernelfarm.kernel_tuning.results import results_of
from kernelfarm.kernel_tuning.running import EndedJob
from kernelfarm.local_records import LocalRecords
from kernelfarm.records import save_results
from kernelfarm_kinds.user_kernels.submission import submitted_job
from kernelfarm_server import queries, submitting
from kernelfarm_server.access import LOCAL_USER, Caller
from kernelfarm_shared.architectures import GENERIC, UserKernelSupport
from kernelfarm_shared.distrust import Distrust
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.views import Role
from tests import needs
from tests.integration.server.test_trust import revoke
from tests.unit.user_kernels.files import SOURCE, read, yaml_file

WILLING = GENERIC.model_copy(update={"user_kernels": UserKernelSupport()})
FAILURES = {1: "wrong_result", 2: "compile_error", 3: "timeout", 4: "crash"}
CHECKED = "{arrays: {y: {fill: i}}}"

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def tuned(farm, model="Card A", owner="first", **changes):
    """The block that is nearest to the size wins."""

    def judge(task, solution):
        return FAILURES.get(solution["threads"]) or 1000 + 10 * abs(solution["threads"] - task.size[0])

    card = farm.card(judge, model=model, slot=hashlib.sha256(model.encode()).hexdigest(), clblast=WILLING)
    card.architectures["kernel"] = WILLING
    submission = read(yaml_file(**{"reference": CHECKED} | changes)).submission
    caller = Caller(owner, Role.SUBMITTER, own_kernels=True)
    return farm.finish(submitting.submit(farm.farm, caller, submission, JobOptions(on=(model,))), card)


def save(farm, folder, *jobs):
    save_results(LocalRecords(farm.database), jobs, folder, as_json=False)


def loaded(folder, pattern):
    (path,) = folder.glob(pattern)
    return json.loads(path.read_bytes())


def output_of(folder, header, statements, compiler="gcc", standard="c99"):
    (folder / "main.c").write_text(f'#include "{header}"\n#include <stdio.h>\nint main(void) {{ {statements} }}\n')
    options = f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror", "-o", folder / "main"
    subprocess.run([needs.program(compiler), *options, folder / "main.c"], check=True)
    return subprocess.run([folder / "main"], check=True, capture_output=True, text=True).stdout


def test_the_start_always_races_and_the_gain_is_over_it(farm, capsys):
    sizes, threads = "[{n: 8}, {n: 100}, {n: 200}]", "{threads: [8, 16, 100, 200]}"
    job = tuned(farm, sizes=sizes, parameters=threads, restrictions="[threads <= n]", start="{threads: 100}")
    found = {each.size: (each.solution["threads"], each.baseline_ns, each.speedup) for each in job.winners}
    assert found == {(8,): (8, None, None), (100,): (100, 1000, 1), (200,): (200, 2000, 2)}
    assert job.notes == ["start fails threads <= n on 8, so no gain over it is given there"]
    show_job(job, as_json=False)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "kernel size start us tuned us gain +/- winner" in lines
    assert "scale 100 1.00 1.00 1.00x 0.0% threads=100 (the starting parameters)" in lines
    assert "scale 200 2.00 1.00 2.00x 0.0% threads=200" in lines
    mixed = [job.winners[2], job.winners[2].model_copy(update={"baseline": "cuBLAS"})]
    assert [each.header for each in kernel_table(mixed, "winner").columns][2:] == ["us", "+/-", "speedup", "winner"]


def test_one_users_measurements_are_not_reused_for_another(farm):
    assert [tuned(farm, owner=name).reused for name in ("first", "second", "first")] == [0, 0, 2]


def test_recordings_hold_every_outcome_and_reused_samples(farm, tmp_path):
    parameters = "{threads: [1, 2, 3, 4, 32, 64, 2048]}"
    tuned(farm, parameters=parameters)
    again = tuned(farm, parameters=parameters)
    assert again.reused
    save(farm, tmp_path, again)
    t4 = loaded(tmp_path, "card-a-*/scale-4.t4.json")
    results = {each["configuration"]["threads"]: each for each in t4["results"]}
    assert {key: (x["invalidity"], x["correctness"], x["times"]["runtimes"]) for key, x in results.items()} == {
        1: ("correctness", 0, []),
        2: ("compile", 0, []),
        3: ("timeout", 0, []),
        4: ("runtime", 0, []),
        32: ("correct", 1, [0.00128]),
        64: ("correct", 1, [0.0016]),
    }
    assert (t4["kernelfarm"]["winner"], t4["kernelfarm"]["validated"]) == ({"threads": 32}, True)
    (path,) = tmp_path.glob("*/scale-4.cache.json")
    # This is how Kernel Tuner opens a cache file to add to it.
    cache = json.loads(path.read_text().strip()[:-3] + ',"more": {"time": 1}}}')
    assert {key: each["time"] for key, each in cache["cache"].items()} == {
        **dict.fromkeys("134", "RuntimeFailedConfig"),
        "2": "CompilationFailedConfig",
        "32": 0.00128,
        "64": 0.0016,
        "2048": "InvalidConfig",
        "more": 1,
    }
    assert (cache["device_name"], cache["kernel_name"], cache["problem_size"]) == ("Card A", "scale", 4)


@pytest.mark.parametrize(("compiler", "standard"), [("gcc", "c99"), ("g++", "c++11")])
def test_the_header_keeps_text_as_text(farm, tmp_path, compiler, standard):
    model, text = 'Card "*/ \\ ??/ \u00e9', '"); */ ??/ %s'
    parameters = json.dumps({"threads": [32, 64], "class": [text], "p_class": [0.5], "NULL": [True]})
    changes = {"kernel": "'scale<threads /* */>'", "sizes": "[{n: 30}, {n: 130}]", "reference": None}
    save(farm, tmp_path, tuned(farm, model, parameters=parameters, **changes))
    statements = r"""
        const char *device = "Card \"*/ \\ ?\?/ \303\251";
        const scale_threads_tuned *row = scale_threads_tuned_for(device, 130);
        printf("%lld %s %g %lld\n", row->parameters.threads, row->parameters.p_p_class, row->parameters.p_class,
               row->parameters.p_NULL);
        printf("%s %zu %zu %d\n", row->function, row->block[0], row->grid[0], row->validated);
        printf("%lld\n%s", scale_threads_tuned_for(device, 30)->parameters.threads, row->defines);
        return scale_threads_tuned_for(device, 31) || scale_threads_tuned_for("Card", 30);"""
    assert output_of(tmp_path, "scale_threads_tuned.h", statements, compiler, standard).splitlines() == [
        *(f"64 {text} 0.5 1", "scale<64 /* */> 64 3 0", "32"),
        *("#define NULL 1", f"#define class {text}", "#define p_class 0.5", "#define threads 64"),
    ]
    written = [*tmp_path.glob("*.h"), *tmp_path.glob("card-*/*.json")]
    assert [b"NOT VALIDATED" in each.read_bytes() for each in written] == [True] * 5


def test_a_second_export_loses_nothing(farm, tmp_path):
    out = tmp_path / "out"
    save(farm, out, tuned(farm, sizes="[{n: 4}, {n: 60}]"))
    save(farm, out, tuned(farm, parameters="{threads: [8]}"))
    save(farm, out, tuned(farm, "Card B"))
    places = '"Card A", 4', '"Card A", 60', '"Card B", 4'
    statements = "".join(f'printf("%lld ", scale_tuned_for({each})->parameters.threads);' for each in places)
    assert output_of(out, "scale_tuned.h", statements) == "8 64 32 "
    cache = loaded(out, "card-a-*/scale-4.cache.json")
    assert (set(cache["cache"]), sorted(cache["tune_params"]["threads"])) == ({"8", "32", "64"}, [8, 32, 64])
    assert len(loaded(out, "card-a-*/scale-4.t4.json")["results"]) == 3

    before = (out / "scale_tuned.h").read_bytes()
    edited = tuned(farm, source=json.dumps(f"{SOURCE} // edited"), parameters="{threads: [16]}")
    save(farm, out, edited)
    assert [each.read_bytes() for each in out.glob("scale-*_tuned.h")] == [before]
    assert loaded(out, "card-a-*/scale-4-*.cache.json") == cache
    assert list(loaded(out, "card-a-*/scale-4.cache.json")["cache"]) == ["16"]
    save(farm, out, tuned(farm, source=json.dumps(f"{SOURCE} // edited"), reference=None))
    assert [b"NOT VALIDATED" in each.read_bytes() for each in out.glob("scale-*_tuned.h")] == [False, False]
    assert not list(out.rglob("*~"))
    assert len(LocalRecords(farm.database).export([1, 2, edited.id], "header").files) == 2


def test_earlier_results_of_a_revoked_kernel_are_dropped(farm, tmp_path):
    first = tuned(farm, sizes="[{n: 4}, {n: 60}]")
    save(farm, tmp_path, first)
    second, distrust = tuned(farm, parameters="{threads: [8]}"), Distrust(revoked={first.winners[1].kernel_hash})
    for export_format in ("header", "kernel-tuner"):
        exported = LocalRecords(farm.database).export([second.id], export_format)
        assert "drops 1 result" in add_export(exported, tmp_path, lambda *_: distrust).notes[-1]
    assert first.winners[1].kernel_hash not in (tmp_path / "scale_tuned.h").read_text()
    assert set(loaded(tmp_path, "*/scale-4.cache.json")["cache"]) == {"8", "32"}


def test_a_revoked_winner_leaves_its_header_when_another_kernel_is_exported(farm, tmp_path):
    save(farm, tmp_path, first := tuned(farm, sizes="[{n: 4}, {n: 60}]"))
    other = tuned(farm, kernel="other")
    for winner, rows_left in zip(first.winners, (1, 0), strict=True):
        revoke(farm, winner.kernel_hash)
        save(farm, tmp_path, other)
        header = (tmp_path / "scale_tuned.h").read_text()
        assert (header.count('"Card A"'), "#error" in header) == (rows_left, not rows_left)


def test_the_least_time_is_the_winners_although_a_race_is_slower_than_a_screen(farm, tmp_path):
    card = farm.card(
        lambda task, each: (1000 + each["threads"]) * (2 if task.purpose == "race" else 1), clblast=WILLING
    )
    card.architectures["kernel"] = WILLING
    submission = read(yaml_file(reference=CHECKED, parameters="{threads: [8, 16, 500]}")).submission
    save(farm, tmp_path, job := farm.finish(submitting.submit(farm.farm, LOCAL_USER, submission, JobOptions()), card))
    times = {key: each["time"] for key, each in loaded(tmp_path, "*/*.cache.json")["cache"].items()}
    assert times == {"8": 0.002016, "16": 0.002032, "500": 0.003}

    ended = EndedJob(
        job, {job.winners[0].environment: queries.device(farm.database, card.id).details}, farm.measurements()[::-1]
    )
    parameters = Parameters({"threads": [8, 16, 500]})
    metrics = Metrics(None, parameters)
    results, _ = results_of(ended, submitted_job(submission), parameters, metrics, Objective(None, None, None, metrics))
    assert {str(each["threads"]): each["time"] for each in results} == times


def test_rest_takes_and_plans_a_file_that_comes_alone(client_for):
    client, digest = client_for("submitter", own_kernels=True), hashlib.sha256(bytes(16)).hexdigest()
    content = yaml_file(arguments=f"{{x: {{type: float, count: n, sha256: {digest}}}}}", restrictions="threads < 50")
    (group,) = client.post("/plans", content=content).json()["groups"]
    assert (group["kernels"], group["rejected"]) == (1, {"threads < 50": 1})
    assert "the farm lacks data" in client.post("/jobs?kind=kernel", content=content).json()["detail"]
    client.put(f"/data/{digest}", content=bytes(16)).raise_for_status()
    assert client.post("/jobs?kind=kernel", content=content).json()["kind"] == "kernel"
    specification = {"Language": "OpenCL", "KernelName": "scale", "KernelFile": SOURCE, "ProblemSize": 4}
    t1 = {"ConfigurationSpace": {"TuningParameters": []}, "KernelSpecification": specification}
    job = client.post("/jobs", json=t1 | {"Search": {"Name": "Random"}}).json()
    assert (job["kind"], job["options"]["search"]) == ("kernel", "random")
