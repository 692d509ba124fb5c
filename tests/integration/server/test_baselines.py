from kernelfarm_kinds.releases.archive import unpack


def test_a_winner_is_judged_against_the_best_algorithm_and_keeps_the_first_choice(farm, client_for):
    job = farm.finish(farm.submit(), farm.card(baseline_version="12.1"))
    won, client = job.winners[0], client_for("submitter")
    assert (won.baseline_ns, won.first_choice_ns, won.baseline_version) == (900, 1990, "12.1")
    assert (won.speedup, won.keep_baseline, won.conditions.method) == (900 / 995, True, 2)

    client.post("/releases", json={})
    rows = [row for table in unpack("", client.get("/releases/1/archive").content).tables for row in table.rows]
    assert [(row.baseline_ns, row.first_choice_ns) for row in rows] == [(900, 1990)] * 2


def test_a_race_is_run_again_for_a_baseline_that_is_new_or_of_another_version(farm):
    def races_with(version):
        job = farm.finish(farm.submit(), card := farm.card(baseline_version=version))
        return card.pairs("race"), job.winners[0].baseline_version

    found = [races_with(each) for each in (None, "12.1", "12.1", "13.0", None)]
    assert found == [(12, None), (12, "12.1"), (0, "12.1"), (12, "13.0"), (0, "13.0")]
