"""Projects, labels and sorted lists."""

from functools import partial

import pytest

from kernelfarm_kinds.gemm_kind.submission import config_submission, type_submission
from kernelfarm_kinds.releases.archive import unpack
from kernelfarm_server import queries, submitting
from kernelfarm_shared.canonical import digest
from kernelfarm_shared.comparison import compare
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.views import JobFilter
from tests.integration.server.simulation import config, usual_time

SHARED, OWN = (64, 64, 1, 64), {"alpha": (32, 32, 1, 32), "beta": (48, 48, 1, 48)}


def ids(client, path, **wanted):
    """Reads a list through pages of two, so that the keyset is put to work."""
    found, params = [], wanted | {"limit": 2}
    while True:
        page = client.get(path, params=params).raise_for_status().json()
        found += [each["id"] for each in page["items"]]
        if page["next"] is None:
            return found
        params["before"] = page["next"]


@pytest.mark.parametrize(("database_url", "order"), [("sqlite", 1), ("postgres", -1)], indirect=["database_url"])
def test_two_users_release_their_own_projects_in_either_order_with_no_flag(farm, client_for, order):
    card, users = farm.card(), {name: client_for("submitter", name) for name in OWN}
    # On the size that both have, beta's only kernel is the slower.
    configs = {"alpha": config([SHARED, OWN["alpha"]], DepthU=[8]), "beta": config([SHARED, OWN["beta"]], DepthU=[16])}
    jobs = {name: farm.finish(farm.submit(configs[name], name, project=name), card).id for name in OWN}
    for name in list(OWN)[::order]:
        by_job = users[name].post("/releases", json={"jobs": [jobs[name]]}).json()
        by_project = users[name].post("/releases", params={"project": name}, json={}).json()
        made = [(each["project"], each["number"], each["jobs"]) for each in (by_job, by_project)]
        assert made == [(name, 1, [jobs[name]]), (name, 2, [jobs[name]])]
    client = users["alpha"]
    for name in OWN:
        answer = client.get("/releases/2/archive", params={"project": name})
        assert {row.size for table in unpack("", answer.content).tables for row in table.rows} == {SHARED, OWN[name]}
        assert f"{name}-release-2.zip" in answer.headers["content-disposition"]
    assert (client.get("/releases").json()["items"], client.get("/releases/1").status_code) == ([], 404)
    listed = [tuple(each.values()) for each in client.get("/projects").json()]
    assert listed == [("default", 0, 0), ("alpha", 1, 2), ("beta", 1, 2)]

    mixed = client.post("/releases", json={"jobs": list(jobs.values())})
    assert (mixed.status_code, "is in the project beta" in mixed.text) == (422, True)
    users["beta"].patch(f"/jobs/{jobs['beta']}", json={"project": "alpha"}).raise_for_status()
    assert "slower than release 2 of alpha" in client.post("/releases", json={"jobs": [jobs["beta"]]}).text

    kernel = farm.job(jobs["alpha"]).winners[0].kernel_hash
    revoked = client_for("admin").post("/revocations", json={"kernel": kernel, "reason": "NaN"}).json()
    assert (revoked["releases"], revoked["releases_by_project"]) == ([], {"alpha": [1, 2]})
    assert client.get("/releases/1", params={"project": "beta"}).json()["revoked"] == {}


def test_jobs_and_their_results_are_found_and_sorted(farm, client_for):
    client, card = client_for("submitter"), farm.card(baseline_version="1")
    asked = {"job_name": "Nightly 100%", "project": "alpha", "label": ["nightly", "commit=abc"]}
    first = farm.finish(client.post("/jobs", params=asked, content=config()).json()["id"], card)
    assert (first.name, first.project, first.labels) == ("Nightly 100%", "alpha", ["commit=abc", "nightly"])
    card.baseline = {}
    farm.finish(farm.submit(config(DepthU=[16]), labels=["commit=abd"], name="b", priority=5, fresh=True), card)
    farm.submit(name="a", labels=["commitment", "Nightly"])
    farm.submit(name="z")
    farm.submit(name="b")

    for wanted, found in (
        ({"label": "commit"}, [2, 1]),
        ({"label": "commit=ab"}, []),
        ({"label": ["commit", "nightly"]}, [1]),
        ({"label": "Nightly"}, [3]),
        ({"name": "LY 100%"}, [1]),
        ({"name": "%"}, [1]),
        ({"project": "default"}, [5, 4, 3, 2]),
        ({"sort": "created"}, [1, 2, 3, 4, 5]),
        ({"sort": "name"}, [3, 2, 5, 1, 4]),
        ({"sort": "-priority"}, [2, 5, 4, 3, 1]),
        ({"sort": "finished"}, [1, 2, 3, 4, 5]),
        ({"sort": "-finished"}, [2, 1, 5, 4, 3]),
    ):
        assert ids(client, "/jobs", **wanted) == found, wanted
    assert ids(client, "/winners", project="alpha") == ids(client, "/winners", label="nightly") == [2, 1]
    assert ids(client, "/measurements", label="commit=abd") == ids(client, "/measurements", job=2)
    for path, wanted, key, field in (
        ("/winners", {}, "-gflops", "gflops"),
        ("/winners", {}, "speedup", "speedup"),
        ("/measurements", {"job": 1}, "time", "time_ns"),
    ):
        values = {each["id"]: each[field] for each in client.get(path, params=wanted).json()["items"]}
        known = sorted(filter(None, values.values()), reverse=key.startswith("-"))
        found = ids(client, path, sort=key, **wanted)
        assert sorted(found) == sorted(values)
        assert [values[each] for each in found] == known + [None] * (len(values) - len(known))
    farm.card(slot="1", model="A card")
    farm.card(slot="2", model="Card B")
    assert ids(client, "/devices", sort="model") == [2, 1, 3]
    assert client.get("/measurements?sort=time").status_code == 422
    assert "other than space" in client.get("/jobs?label=a b").json()["detail"]

    change = {"name": "new", "remove_labels": ["commit"], "add_labels": ["commit=def"]}
    assert client_for("submitter", "second").patch("/jobs/1", json=change).status_code == 403
    changed = client.patch("/jobs/1", json=change).json()
    assert (changed["name"], changed["labels"]) == ("new", ["commit=def", "nightly"])
    assert client.patch("/jobs/1", json={"add_labels": list(map(str, range(49)))}).status_code == 422
    again = client.post("/jobs/1/retime?label=driver=2").json()
    assert (again["name"], again["project"], again["labels"]) == ("new", "alpha", ["driver=2"])


def test_a_filter_of_many_labels_finds_the_jobs_that_have_them_all(farm):
    labels = [f"part{number}" for number in range(50)]
    whole, _ = farm.submit(labels=labels), farm.submit(labels=labels[1:])
    assert [job.id for job in queries.every_job(farm.database, JobFilter(label=labels))] == [whole]


def test_a_sorted_list_goes_on_where_it_was_though_its_last_row_has_changed_or_gone(farm, client_for):
    client, card = client_for("submitter"), farm.card()
    for _ in range(3):
        farm.finish(farm.submit(config([SHARED], DepthU=[8])), card)
    for _ in range(3):
        farm.submit()

    def rest_after(change, path, **wanted):
        first = client.get(path, params=wanted | {"limit": 1}).json()
        change().raise_for_status()
        return ids(client, path, before=first["next"], **wanted)

    assert rest_after(lambda: client.post("/jobs/6/cancel"), "/jobs", sort="-state") == [5, 4, 3, 2, 1, 6]
    assert rest_after(lambda: client.delete("/jobs/1"), "/winners", sort="time") == [2, 3]
    for wrong in {"sort": "name", "before": 3}, {"sort": "priority", "before": '3:"a"'}, {"before": "3:1"}:
        assert "the same sort" in client.get("/jobs", params=wrong).json()["detail"]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_misspelt_project_or_label_is_refused(farm, client_for):
    client = client_for("submitter")
    farm.finish(farm.submit(), farm.card())
    farm.release()
    for path in "/releases?projekt=a", "/release-previews?projekt=a", "/jobs/1/retime?labels=a":
        assert client.post(path, json={}).status_code == 422, path
    for end in "", "/archive", "/changes-since/1":
        assert client.get(f"/releases/1{end}?projekt=a").status_code == 422, end


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_compare_takes_the_last_jobs_with_a_label(farm):
    def compared(a, b, project=None):
        finders = (partial(each, farm.database) for each in (queries.every_winner, queries.every_job))
        return compare(a, b, *finders, project)

    card = farm.card()
    for factor, labels in (1, ["nightly"]), (3, []), (2, ["nightly"]):
        card.judge = lambda _, solution, factor=factor: factor * usual_time(solution)
        farm.finish(farm.submit(config(DepthU=[8]), labels=labels, fresh=True), card)
    result = compared("label:nightly~1", "label:nightly")
    assert (result.geometric_mean.ratio, result.gaps) == (pytest.approx(0.5), [])
    assert result.notes == ["label:nightly~1 is job 1", "label:nightly is job 3"]

    farm.submit(labels=["nightly"])
    assert "is 4, which is queued" in compared("label:nightly~1", "label:nightly").gaps[0]
    assert compared("label:nightly", "2").gaps == []
    with pytest.raises(InputError, match="is on 2 jobs in the state done, and this takes 3"):
        compared("label:nightly~2", "1")
    farm.submit(labels=["nightly"], project="other")
    with pytest.raises(InputError, match="the projects default, other"):
        compared("1", "label:nightly")
    assert compared("1", "label:nightly", "default").sizes[0].b.job == 3

    # One command submits two files with one label, so the job before the last is not last night's.
    for name in "a.yaml", "b.yaml":
        submission = config_submission(name, config(DepthU=[8]), None)
        farm.finish(submitting.submit(farm.farm, "first", submission, JobOptions(labels=["both"], fresh=True)), card)
    assert "different files, a.yaml and b.yaml" in compared("label:both~1", "label:both").gaps[0]
    farm.finish(farm.submit(config(DepthU=[8]), labels=["both"], name="renamed", fresh=True), card)
    assert compared("label:both~1", "label:both").gaps == []


def test_a_request_with_no_new_option_keeps_the_digest_by_which_its_stored_job_is_resumed():
    submission = type_submission("S", "NT", "64x64x64")
    old_options = {"budget_seconds": None, "on": [], "priority": 0, "search": None, "seed": 0, "protocol": None}
    old_options |= {"cache": None, "fresh": False, "retime_of": None}
    stored = digest([submission.model_dump(mode="json", include={"kind", "name", "definition"}), old_options])
    assert submitting.request_digest(submission, JobOptions()) == stored
    assert submitting.request_digest(submission, JobOptions(project="alpha")) != stored
