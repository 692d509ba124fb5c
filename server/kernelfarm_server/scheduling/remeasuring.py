"""Takes back what a faulty device measured for a run, and has it measured again."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from kernelfarm_server.scheduling.pace import LONGEST_SCREEN_SECONDS, MOST_PAIRS
from kernelfarm_server.scheduling.progress import NewBatch, RunProgress
from kernelfarm_server.scheduling.racing import no_winner_note
from kernelfarm_server.scheduling.sweep import Sweep
from kernelfarm_server.scheduling.target import Target, TargetState
from kernelfarm_server.store import measurements
from kernelfarm_server.store.batches import Work
from kernelfarm_server.store.database import Database, Row
from kernelfarm_server.store.devices import Quarantines
from kernelfarm_shared.protocol import Outcome

_KERNELS_PER_BATCH = 16
_NOTE = "A device was quarantined, or the farm was upgraded, so some of this job's measurements were made again"


class Remeasuring:
    """Watches one run for measurements that must be made again."""

    def __init__(
        self, database: Database, progress: RunProgress, sweeps: Mapping[int, Sweep], *, screens: bool
    ) -> None:
        self._database = database
        self._progress = progress
        self._sweeps = sweeps
        self._screens = screens
        self._quarantines: Quarantines | None = None
        self._is_due = False

    def is_due(self, quarantines: Quarantines) -> bool:
        """Says whether the run has such measurements. Until they are taken back, it must decide nothing."""
        if quarantines != self._quarantines:
            self._quarantines, self._is_due = quarantines, bool(self._faulty())
        return self._is_due

    def take_back(self) -> bool:
        """Voids them, reopens their sizes and queues their screens. Returns False if it must wait for reports."""
        progress = self._progress
        if progress.has_open_races:
            return False
        faulty = self._faulty()
        if not all(row.is_read for row in faulty):
            return False
        screens = [row for row in faulty if row.purpose == "screen"]
        self._refund(len(screens))
        touched = {progress.target(row.target_id) for row in faulty}
        touched |= self._requalify(touched)
        faulty_ids = {row.id for row in faulty}
        for target in self._with_dependants(touched):
            self._reopen(target, faulty_ids)
        self._queue(screens)
        progress.totals.note(_NOTE)
        progress.commit()
        return True

    def _faulty(self) -> Sequence[Row]:
        with self._database.read() as connection:
            return measurements.to_make_again(connection, self._progress.run_id)

    def _refund(self, void_screens: int) -> None:
        totals = self._progress.totals
        totals.refund_budget(void_screens / max(totals.verdict_count, void_screens, 1))

    def _requalify(self, touched: set[Target]) -> set[Target]:
        """If a qualifier's speeds are void, has the later spaces choose their points again. Returns their targets."""
        qualifiers = (each for each in self._sweeps.values() if each.proposer.contest.is_qualifier)
        if not any(touched.intersection(each.targets) for each in qualifiers):
            return set()
        later = [each for each in self._sweeps.values() if each.proposer.contest.qualify]
        for sweep in later:
            sweep.proposer.used_up = False
            self._progress.save_cursor(sweep.id, sweep.cursor)
        return {target for sweep in later for target in sweep.targets}

    def _with_dependants(self, touched: set[Target]) -> set[Target]:
        """Adds the targets that share a winner with these, and higher tiers, which raced with their winners."""
        lowest = min((each.contest.tier for each in touched), default=0)
        higher = {each for each in self._progress.targets if each.contest.tier > lowest}
        return higher | {peer for target in touched for peer in target.peers}

    def _reopen(self, target: Target, faulty_ids: set[int]) -> None:
        with self._database.read() as connection:
            rows = measurements.of_target(connection, target.id)
        # A race is run again as a whole, so that its times compare.
        void = [row for row in rows if row.id in faulty_ids or (row.purpose, row.outcome) == ("race", Outcome.OK)]
        void_ids = {row.id for row in void}
        kept = [row for row in rows if row.id not in void_ids]
        totals = self._progress.totals
        self._progress.void(void_ids)
        totals.replace_counts(self._counted(rows), self._counted(kept))
        totals.uncount_reused_screens(sum(row.purpose == "screen" and bool(row.reused_from) for row in void))
        if target.state in (TargetState.WON, TargetState.LOST):
            self._progress.undecide(target)
            totals.drop_notes(no_winner_note(target))
        if target.state is not TargetState.QUALIFIER:
            target.state = TargetState.SCREENING
        target.forget_best()
        failed = {row.solution_id for row in kept if row.outcome != Outcome.OK}
        passed = (row for row in kept if row.score_ns and row.solution_id not in failed)
        if best := min(passed, key=lambda row: row.score_ns, default=None):
            target.offer(best.solution_id, best.kernel_hash, best.time_ns, best.score_ns)
        self._progress.save_target(target)

    def _counted(self, rows: Iterable[Row]) -> Counter[Outcome]:
        """Counts a target's outcomes as `Verdicts` does: each kernel once, and a failed race over a screen."""
        outcomes: dict[str, Outcome] = {}
        for row in sorted(rows, key=lambda row: row.purpose == "race"):
            overrules = row.outcome != Outcome.OK and row.solution_id in outcomes
            if row.purpose == "screen" or overrules or not self._screens:
                outcomes[row.solution_id] = Outcome(row.outcome)
        return Counter(outcomes.values())

    def _queue(self, screens: Iterable[Row]) -> None:
        """Queues the screens again. The kernels that looked best go first, in case the budget ends."""
        by_sweep: defaultdict[int, dict[str, list[int]]] = defaultdict(dict)
        for row in sorted(screens, key=lambda row: (row.score_ns is None, row.score_ns, row.id)):
            sweep_ids = self._progress.target(row.target_id).sweep_ids
            sweep_id = next(each for each in sweep_ids if row.solution_id in self._sweeps[each].proposer.points)
            by_sweep[sweep_id].setdefault(row.solution_id, []).append(row.target_id)
        for sweep_id, target_ids in by_sweep.items():
            kernels = list(target_ids)
            for start in range(0, len(kernels), _KERNELS_PER_BATCH):
                self._queue_round(sweep_id, {each: target_ids[each] for each in kernels[start:][:_KERNELS_PER_BATCH]})

    def _queue_round(self, sweep_id: int, target_ids: Mapping[str, Sequence[int]]) -> None:
        by_target: defaultdict[int, list[str]] = defaultdict(list)
        for solution_id, own in target_ids.items():
            for target_id in own:
                by_target[target_id].append(solution_id)
        work = [Work(target_id, sweep_id, solution_ids) for target_id, solution_ids in sorted(by_target.items())]
        step = MOST_PAIRS // _KERNELS_PER_BATCH
        for start in range(0, len(work), step):
            self._progress.queue(NewBatch("screen", work[start : start + step], LONGEST_SCREEN_SECONDS, True))
