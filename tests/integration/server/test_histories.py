"""Random histories of a farm. A model that knows only what the cards reported says what may ship."""

import json
import random
from dataclasses import dataclass

import pytest
import yaml

from kernelfarm_kinds.releases.views import ReleaseRequest, RevocationRequest
from kernelfarm_server import dispatch, exports
from kernelfarm_server.errors import Conflict
from kernelfarm_server.releasing import Releases
from kernelfarm_shared.protocol import LeaseLost
from tests.integration.server.simulation import Card, config

SIZES = (64, 64, 1, 64), (96, 32, 1, 16)
DEPTHS = 2, 4, 8, 16
# For each cache and fill of A, the factor on every time. It dwarfs the differences between kernels.
EASE = {("warm", 0): 1, ("warm", 3): 4, ("cold", 0): 16, ("cold", 3): 64}
STEPS = 45


@dataclass
class Reported:
    card: int
    kernel: str
    size: tuple
    outcome: str
    purpose: str
    conditions: tuple
    time_ns: int | None
    quarantined: bool = False


@dataclass(frozen=True)
class Asked:
    conditions: tuple
    depths: tuple
    sizes: tuple


def conditions_of(task):
    return task.timing.cache, task.data["a"]


class History:
    def __init__(self, farm, seed):
        self.farm, self.random, self.releases = farm, random.Random(seed), Releases(farm.database)
        self.cards = [Card(farm.farm, self.judge, slot=slot) for slot in "012"]
        self.jobs, self.reported, self.revoked, self.quarantined = {}, [], set(), set()
        self.faults, self.released, self.checked_rows = {}, {}, 0

    def judge(self, task, solution):
        time_ns = EASE[conditions_of(task)] * (1000 + 10 * solution["DepthU"] + self.random.randrange(100))
        return self.faults.get((task.size, solution["DepthU"]), time_ns)

    def submit(self):
        pick = self.random
        conditions = pick.choice([*EASE, *[("cold", 3)] * 3])
        asked = Asked(conditions, pick.sample(DEPTHS, pick.randint(1, 3)), pick.sample(SIZES, pick.randint(1, 2)))
        content = json.loads(config(asked.sizes, DepthU=asked.depths))
        content["GlobalParameters"] = {"DataInitTypeAB": conditions[1]}
        job_id = self.farm.submit(json.dumps(content).encode(), cache=conditions[0], fresh=pick.random() < 0.3)
        self.jobs[job_id] = asked
        self.work()

    def work(self):
        for _ in range(self.random.randint(1, 5)):
            self.farm.tick()
            if batch := (card := self.random.choice(self.cards)).claim():
                self.report(card, batch)
        self.farm.tick()

    def report(self, card, batch):
        measurements = card.measure(batch)
        self.faults = {key: fault for key, fault in self.faults.items() if fault != 1}
        try:
            card.report(batch, measurements)
        except LeaseLost:
            assert any(1 in (each.time_ns, each.yardstick_ns) for each in measurements)
            return self.distrust(card)
        for each in measurements:
            task = batch.tasks[each.task]
            facts = task.size, each.outcome, task.purpose, conditions_of(task), each.time_ns
            self.reported.append(Reported(card.id, each.kernel_hash, *facts))
        return None

    def break_a_kernel(self):
        place = self.random.choice(SIZES), self.random.choice(DEPTHS)
        self.faults = {place: self.random.choice(["wrong_result", "wrong_result", "wrong_result", "crash", 1])}
        self.submit()

    def quarantine(self):
        (card := self.random.choice(self.cards)).quarantine()
        self.distrust(card)

    def distrust(self, card):
        self.quarantined.add(card.id)
        for each in self.reported:
            each.quarantined |= each.card == card.id

    def clear_quarantines(self):
        while self.quarantined:
            dispatch.clear_quarantine(self.farm.farm, self.quarantined.pop())

    def revoke_or_restore(self):
        if raced := sorted({each.kernel for each in self.reported if each.purpose == "race"}):
            kernel = self.random.choice(sorted(self.revoked) or raced)
            if kernel in self.revoked:
                self.releases.restore(kernel)
            else:
                self.releases.revoke(RevocationRequest(kernel=kernel, reason="NaN"))
            self.revoked ^= {kernel}

    def restart(self):
        self.farm.restart()

    def trusted(self, kernel, size, conditions):
        """Lists the reports that vouch for a kernel: by cards that were never in doubt, and not contradicted since."""
        vouching = []
        for each in self.reported:
            if (each.kernel, each.size) == (kernel, size) and not each.quarantined:
                if each.outcome == "wrong_result":
                    vouching.clear()
                elif each.outcome == "ok" and each.conditions == conditions:
                    vouching.append(each)
        return [] if kernel in self.revoked else vouching

    def check_row(self, job_id, kernel, depth, size):
        asked = self.jobs[job_id]
        assert size in asked.sizes and depth in asked.depths
        vouching = self.trusted(kernel, size, asked.conditions)
        assert vouching
        self.checked_rows += 1
        return vouching

    def some_jobs(self):
        return self.random.sample(sorted(self.jobs), min(len(self.jobs), self.random.randint(1, 3)))

    def exported(self, job_ids):
        """Returns the kernel, its depth and its cache for each size."""
        try:
            files = exports.export(self.farm.database, job_ids, "logic").files
        except Conflict:
            return {}
        [logic] = (yaml.load(text, yaml.CSafeLoader) for name, text in files.items() if name.endswith(".yaml"))
        found = {}
        for numbers, (position, speed) in logic[7]:
            ours, (m, n, batch, k) = logic[5][position]["KernelFarm"], numbers[:4]
            time_ns = 2 * m * n * batch * k / speed
            [conditions] = (key for key, ease in EASE.items() if ease <= time_ns / 1000 < 2 * ease)
            found[m, n, batch, k] = ours["KernelHash"], ours["Parameters"]["DepthU"], conditions
        return found

    def export(self):
        job_ids = self.some_jobs()
        alone = {job_id: self.exported([job_id]) for job_id in job_ids}
        for job_id, rows in alone.items():
            for size, (kernel, depth, conditions) in rows.items():
                assert conditions == self.jobs[job_id].conditions
                self.check_row(job_id, kernel, depth, size)
        for size, row in (self.exported(job_ids) if len(job_ids) > 1 else {}).items():
            offering = [each for each in job_ids if size in alone[each]]
            raced = [each for each in offering if size in {won.size for won in self.farm.job(each).winners}]
            assert row in [alone[each][size] for each in offering]
            assert row[2] == self.jobs[(raced or offering)[-1]].conditions

    def release(self):
        job_ids = self.some_jobs() if self.random.random() < 0.3 else []
        asked = {"jobs": job_ids, "newest": self.random.random() < 0.3}
        try:
            asked["allow_slower"] = bool(self.releases.preview(ReleaseRequest(**asked)).setbacks)
            changes = self.releases.preview(ReleaseRequest(**asked)).changes
        except Conflict as refusal:
            assert "nothing to release" in str(refusal) or not (job_ids or asked["newest"])
            return
        before, self.released = self.released, {}
        for table in self.farm.release(**asked):
            assert self.revoked.isdisjoint(table.kernels)
            for row in table.rows:
                vouching = self.check_row(row.job, row.kernel, table.kernels[row.kernel].solution["DepthU"], row.size)
                assert ("race", row.time_ns) in {(each.purpose, each.time_ns) for each in vouching}
                conditions = self.jobs[row.job].conditions
                assert all(self.trusted(each, row.size, conditions) for each in row.others_ns)
                self.released[row.size] = conditions, row.kernel, row.time_ns
        for change in (each for each in changes if each.old_ns and each.new_ns):
            assert (change.verdict == "incomparable") == (before[change.size][0] != self.released[change.size][0])
        for size, (conditions, kernel, time_ns) in () if job_ids or asked["newest"] else before.items():
            if any(each.time_ns == time_ns for each in self.trusted(kernel, size, conditions)):
                assert self.released[size][0] == conditions

    def end(self):
        self.clear_quarantines()
        self.faults = {}
        for job_id in self.jobs:
            while not (job := self.farm.job(job_id)).finished_at:
                self.work()
            assert min(job.outcomes.values()) >= 0
            assert job.runs[0].sizes_decided == len(self.jobs[job_id].sizes)


WEIGHTS = {
    History.submit: 4,
    History.work: 4,
    History.break_a_kernel: 2,
    History.quarantine: 1,
    History.clear_quarantines: 1.5,
    History.revoke_or_restore: 1.5,
    History.restart: 0.5,
    History.export: 2,
    History.release: 4,
}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("seed", range(6))
def test_nothing_untrusted_ships_and_nothing_is_faster_across_conditions(farm, seed):
    history = History(farm, seed)
    history.submit()
    for step in history.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS):
        step(history)
    history.end()
    history.export()
    history.release()
    assert history.checked_rows
