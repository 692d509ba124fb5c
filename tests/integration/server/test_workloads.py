import io
from collections import Counter

from kernelfarm_kinds.gemm import automatic
from kernelfarm_kinds.workloads import submission
from kernelfarm_kinds.workloads.logs import read_log
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_server import submitting
from kernelfarm_shared.jobs import JobOptions

LOG = "m,n,k,type,trans,calls,beta\n256,256,256,S,NN,1,0\n256,256,256,S,NT,5000,1\nTotal,,,,,5001\n"


def test_the_api_reads_a_log_that_is_longer_than_a_config_may_be(client_for):
    read = client_for("viewer").post("/workloads", content=LOG + ("#" * 4000 + "\n") * 1200).json()
    assert read["problems"][0] == {"problem_type": "Cijk_Ailk_Bjlk_SB", "size": [256, 256, 1, 256], "calls": 5000}
    assert read["ignored_lines"] == 1
    refusal = client_for("submitter").post("/workloads/jobs", content="hello")
    assert (refusal.status_code, "holds no GEMM call" in refusal.json()["detail"]) == (422, True)


def test_the_budget_goes_where_the_application_spends_its_time(farm, client_for):
    asked = {"name": "app.log", "budget": "60s", "search": "random"}
    job_id = client_for("submitter").post("/workloads/jobs", params=asked, content=LOG).json()["id"]
    card = farm.card(lambda task, solution: 1000)
    job = farm.finish(job_id, card, seconds_per_round=4)
    assert (job.state, len(job.winners)) == ("done", 2)
    assert job.notes == ["1 ignored: a row without a size, first at app.log:4"]
    screens = Counter()
    for task in (task for batch in card.batches for task in batch.tasks if task.purpose == "screen"):
        screens[task.problem.name, task.data["beta"]] += len(task.solutions)
    assert screens["Cijk_Ailk_Bjlk_SB", 1] > 10 * screens["Cijk_Ailk_Bljk_SB", 0] > 0


def test_a_long_tail_is_left_out_with_a_note(farm, client_for, monkeypatch):
    monkeypatch.setattr(submission, "_ALWAYS_TUNED", 1)
    job_id = client_for("submitter").post("/workloads/jobs?budget=1s", content=LOG.replace("256", "128")).json()["id"]
    job = farm.finish(job_id, farm.card(lambda task, solution: 1000), seconds_per_round=1)
    assert [each.problem_type for each in job.winners] == ["Cijk_Ailk_Bjlk_SB"]
    assert "Of 2 products the 1 heaviest are tuned" in job.notes[-1]


def test_submission_does_not_choose_kernels_for_every_size(farm, monkeypatch):
    farm.card()
    seen, traits_of = [], automatic.traits_of
    monkeypatch.setattr(automatic, "traits_of", lambda *given: seen.append(given) or traits_of(*given))
    log = "m,n,k,type\n" + "".join(f"{m},8,8,S\n" for m in range(100, 150))
    read_log(workload := Workload(), "app.log", io.BytesIO(log.encode()))
    submitting.submit(farm.farm, "first", submission.workload_submission("app.log", workload), JobOptions())
    assert len(seen) == 1
