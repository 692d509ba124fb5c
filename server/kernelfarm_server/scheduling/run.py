"""Steers a job in one environment: read the reports, decide the races, queue the next batches."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kernelfarm_kinds.registry import kind_named
from kernelfarm_server.scheduling import layout
from kernelfarm_server.scheduling.heats import Heats
from kernelfarm_server.scheduling.history import earlier_experiments
from kernelfarm_server.scheduling.ledger import FencedWrite
from kernelfarm_server.scheduling.leftovers import requeue
from kernelfarm_server.scheduling.pace import Pace
from kernelfarm_server.scheduling.racing import FINALISTS, Racing
from kernelfarm_server.scheduling.roster import Guidance
from kernelfarm_server.scheduling.screening import Screening
from kernelfarm_server.scheduling.target import Target, TargetState
from kernelfarm_server.scheduling.verdicts import Verdicts
from kernelfarm_server.search import Strategy
from kernelfarm_server.store import devices, measurements, runs
from kernelfarm_server.store.database import Database, Row
from kernelfarm_server.submitting import describe_rejections
from kernelfarm_shared.jobs import JobOptions, JobState
from kernelfarm_shared.protocol import TimeSpent
from kernelfarm_shared.spaces import Point, Space, Submission

# After this long a step lets the other jobs have a turn.
_STEP_SECONDS = 0.25
_MOST_OF_BUDGET_FOR_RACES = 0.4


@dataclass(frozen=True)
class Situation:
    job_state: JobState
    batches: Sequence[Row]
    ready_devices: int
    idle_devices: int
    # A monotonic clock's reading, in seconds.
    clock: float


def _has_raced(target: Target) -> bool:
    return target.state is TargetState.RACING and not any(
        each.open_tasks or each.state is TargetState.SCREENING for each in target.peers
    )


def default_budget(sizes: int) -> float:
    """For a space that is too large to finish."""
    return min(60 + 15 * (sizes - 1), 1800)


class Run:
    def __init__(
        self, database: Database, write: FencedWrite, row: Row, submission: Submission, options: JobOptions
    ) -> None:
        self._database = database
        self._row = row
        self._options = options
        kind = kind_named(submission.kind)
        with database.read() as connection:
            self._environment = environment = devices.environment(connection, row.environment_id)
            is_new = not runs.sweeps_of(connection, row.id)
        spaces = kind.spaces(submission, environment.architecture)
        if is_new:
            layout.lay_out(write, row, kind, spaces, options)

        open_ended = not all(space.exhaustive for space in spaces)
        strategy = Strategy(options.search or ("model" if open_ended or options.budget_seconds else "exhaustive"))
        guidance = Guidance(strategy, options.seed, environment.compute_units, self._history, self._scores)
        self._ledger, self._sweeps = ledger, sweeps = layout.restore(database, write, row, spaces, guidance)
        screens = options.retime_of is None
        if is_new or not ledger.tally.started:
            ledger.tally.notes = list(kind.notes(submission, environment.architecture))
        if screens:
            ledger.tally.budget_seconds = options.budget_seconds or (
                default_budget(len(ledger.targets)) if open_ended else None
            )
        else:
            for sweep in sweeps.values():
                sweep.roster.used_up = True

        self._pace = Pace(environment)
        self._verdicts = Verdicts(ledger, sweeps, screens=screens)
        self._screening = Screening(database, kind, ledger, sweeps, self._verdicts, self._pace, fresh=options.fresh)
        self._racing = Racing(database, kind, environment, options, ledger, self._verdicts, self._pace)
        self._heats = Heats(database, ledger, sweeps if screens else {}, self._screening)
        self._undecided = [each for each in ledger.targets.values() if each.state is not TargetState.HEAT]
        self._served_since: float | None = None

    @property
    def started(self) -> bool:
        return self._ledger.tally.started

    def step(self, situation: Situation) -> bool:
        """Returns whether another step should follow at once."""
        ledger = self._ledger
        stopping = situation.job_state is JobState.CANCELLED or ledger.failure is not None
        working = situation.job_state in (JobState.QUEUED, JobState.RUNNING) and not stopping
        states = Counter(batch.state for batch in situation.batches)
        self._keep_time(situation, states, working)
        for batch in situation.batches:
            self._read(batch, stopping)
        races_seconds = sum(self._pace.race_seconds(each, FINALISTS) for each in self._undecided)
        races_seconds /= max(situation.ready_devices, 1)
        screening_left = self._screening_left(races_seconds)
        withdrawn = [batch.id for batch in situation.batches if self._is_unwanted(batch, stopping)]
        ledger.unsaved.withdrawn += withdrawn
        queued = states["queued"] - len(withdrawn) + len(ledger.unsaved.batches)
        self._estimate(situation, races_seconds)
        ledger.commit()

        again = bool(withdrawn) or (ledger.failure is not None and not stopping)
        if working and ledger.failure is None:
            self._heats.open_next()
            again |= self._decide_races()
            if situation.ready_devices:
                # One batch for each idle device, and enough to spare for those that are about to finish theirs.
                wanted = 1 + situation.idle_devices + states["leased"] // 2 - queued
                again |= self._queue(wanted, situation.ready_devices, screening_left, races_seconds)
        if not ledger.open_work and (stopping or not self._undecided):
            ledger.unsaved.run_changes["state"] = self._final_state(situation.job_state)
            ledger.commit()
            return True
        return again

    def _keep_time(self, situation: Situation, states: Counter[str], working: bool) -> None:
        """The budget runs while the run is served, and stands still while it waits for a device."""
        tally = self._ledger.tally
        claimed = any(batch.claimed_at for batch in situation.batches)
        served = working and (claimed or (not states["queued"] and situation.ready_devices > 0))
        if served and self._served_since is not None:
            tally.used_seconds += situation.clock - self._served_since
        self._served_since = situation.clock if working else None
        tally.started |= claimed

    def _read(self, batch: Row, stopping: bool) -> None:
        ledger = self._ledger
        if batch.reports > batch.reports_read:
            with self._database.read() as connection:
                reported = measurements.reported(connection, batch.id, batch.reports_read, batch.reports)
            for measurement in reported:
                self._verdicts.take(ledger.targets[measurement["target_id"]], measurement)
            ledger.change_batch(batch.id, reports_read=batch.reports)
        if batch.state == "ended":
            with self._database.read() as connection:
                measured = measurements.measured_positions(connection, batch.id)
            self._learn_pace(batch, measured)
            if not stopping:
                requeue(batch, measured, ledger, self._verdicts)
            ledger.close_batch(batch.id)

    def _learn_pace(self, batch: Row, measured: set[tuple[int, int]]) -> None:
        totals, work = self._ledger.tally.spent, self._ledger.open_work[batch.id]
        for name, seconds in (batch.spent or {}).items():
            totals[name] = min(totals.get(name, 0) + seconds, 1e9)
        if batch.ending != "final" or not measured:
            return
        spent = TimeSpent(**batch.spent or {"timing": max(batch.ended_at - batch.claimed_at, 0)})
        if batch.purpose == "screen":
            self._pace.learn_from_screen(work, measured, spent, self._sweeps)
        else:
            targets = self._ledger.targets
            expected = sum(self._pace.race_seconds(targets[task.target_id], len(task.solution_ids)) for task in work)
            self._pace.learn_from_race(expected, spent)

    def _screening_left(self, races_seconds: float) -> float | None:
        tally = self._ledger.tally
        if tally.budget_seconds is None:
            return None
        reserve = min(races_seconds, _MOST_OF_BUDGET_FOR_RACES * tally.budget_seconds)
        left = max(tally.budget_seconds - reserve - tally.used_seconds, 0)
        tally.screening_over |= left == 0
        if self._served_since is not None and (tally.started or not self._ledger.open_work):
            self._ledger.unsaved.run_changes["screening_seconds_left"] = 0 if tally.screening_over else left
        return left

    def _is_unwanted(self, batch: Row, stopping: bool) -> bool:
        if batch.state != "queued":
            return False
        if stopping or batch.purpose == "race" or not self._ledger.tally.screening_over:
            return stopping
        targets = (self._ledger.targets[task.target_id] for task in self._ledger.open_work[batch.id])
        return batch.ends_with_screening or not any(target.lacks_kernel for target in targets)

    def _decide_races(self) -> bool:
        deadline = time.monotonic() + _STEP_SECONDS
        finished = list(filter(_has_raced, self._undecided))
        for target in filter(_has_raced, finished):
            self._racing.decide(target)
            if time.monotonic() > deadline:
                break
        self._commit_decisions()
        return bool(finished)

    def _queue(self, wanted: int, ready_devices: int, screening_left: float | None, races_seconds: float) -> bool:
        tally, ledger = self._ledger.tally, self._ledger
        haste = None
        if tally.budget_seconds is not None:
            haste = max(tally.budget_seconds - tally.used_seconds, 0) / max(races_seconds, 1e-3)
        deadline = time.monotonic() + _STEP_SECONDS
        enough = len(ledger.open_work) + wanted
        while len(ledger.open_work) < enough and ledger.failure is None:
            if not (
                self._screening.plan_batch(ready_devices, screening_left)
                or self._racing.plan_batch(filter(self._is_ready_to_race, self._undecided), ready_devices, haste)
            ):
                return False
            self._commit_decisions()
            if time.monotonic() > deadline:
                return True
        return ledger.failure is not None

    def _is_ready_to_race(self, target: Target) -> bool:
        if target.state is not TargetState.SCREENING:
            return False
        if (stage := target.contest.stage) and any(each.contest.stage < stage for each in self._undecided):
            return False
        waiting = (each for each in target.peers if each.state is TargetState.SCREENING)
        return all(not each.open_tasks and self._screening.is_over_for(each) for each in waiting)

    def _commit_decisions(self) -> None:
        tally = self._ledger.tally
        tally.started |= tally.reused > 0
        self._ledger.commit()
        if len(self._undecided) > tally.sizes - tally.sizes_decided:
            self._undecided = [
                each for each in self._undecided if each.state not in (TargetState.WON, TargetState.LOST)
            ]

    def _estimate(self, situation: Situation, races_seconds: float) -> None:
        tally, pace = self._ledger.tally, self._pace
        seconds = sum(
            pace.screen_seconds(sweep, sweep.roster.kernels_left, sweep.pairs_left) for sweep in self._sweeps.values()
        )
        for batch in situation.batches:
            work = self._ledger.open_work.get(batch.id)
            if work and work[0].sweep_id is not None:
                sizes = [len(task.solution_ids) for task in work]
                share = 1 if batch.state == "queued" else 0.5
                seconds += share * pace.screen_seconds(self._sweeps[work[0].sweep_id], max(sizes), sum(sizes))
        seconds = seconds / max(situation.ready_devices, 1) + races_seconds
        if tally.budget_seconds is not None:
            seconds = min(seconds, max(tally.budget_seconds - tally.used_seconds, 0))
        tally.eta_seconds = round(seconds, 1) if situation.ready_devices else None

    def _final_state(self, job_state: JobState) -> str:
        ledger = self._ledger
        ledger.tally.eta_seconds = 0
        if job_state is JobState.CANCELLED:
            return "cancelled"
        if ledger.failure is not None:
            return "failed"
        if ledger.tally.sizes_won:
            return "done"
        if any(ledger.tally.outcomes.values()):
            ledger.fail(f"no kernel worked. {ledger.tally.notes[-1]}")
            return "failed"
        rosters = [sweep.roster for sweep in self._sweeps.values()]
        remedies = {rule: remedy for roster in rosters for rule, remedy in roster.remedies.items()}
        rejected = describe_rejections(sum((roster.rejections for roster in rosters), Counter()), remedies)
        ledger.fail(f"no candidate can run on {self._environment.device_model}{': ' * bool(rejected)}{rejected}")
        return "unsuited"

    def _history(self, space: Space, target: Target) -> Sequence[Mapping[Point, float]]:
        if self._options.fresh:
            return ()
        return earlier_experiments(self._database, self._row.id, self._row.environment_id, space.axes, target)

    def _scores(self, target: Target) -> Iterable[tuple[str, float | None]]:
        with self._database.read() as connection:
            return [(row.solution_id, row.score_ns) for row in measurements.scores(connection, target.id)]
