"""Decides which kernels are screened next, and on which sizes."""

from collections.abc import Mapping, Sequence

from kernelfarm_server.scheduling.pace import BATCH_SECONDS, LONGEST_SCREEN_SECONDS, MOST_PAIRS, Pace
from kernelfarm_server.scheduling.progress import NewBatch, RunProgress
from kernelfarm_server.scheduling.sweep import Sweep
from kernelfarm_server.scheduling.target import Target
from kernelfarm_server.scheduling.verdicts import Verdicts
from kernelfarm_server.store import measurements
from kernelfarm_server.store.batches import Work
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared.kind import Kind
from kernelfarm_shared.protocol import Outcome

BANNED_DETAIL = "its worker was lost each time that it ran, so it is not handed out again"

# Once the budget is spent, a size with no working kernel yet is still tried, within these bounds.
KERNELS_PER_LATE_ROUND = 2
_MOST_LATE_ROUNDS = 16
_MOST_LATE_KERNELS = 2000


class Screening:
    """Plans the screens of one run, a batch at a time."""

    def __init__(
        self,
        database: Database,
        kind: Kind,
        progress: RunProgress,
        sweeps: Mapping[int, Sweep],
        verdicts: Verdicts,
        pace: Pace,
        *,
        fresh: bool,
    ) -> None:
        self._database = database
        self._kind = kind
        self._progress = progress
        self._sweeps = sweeps
        self._verdicts = verdicts
        self._pace = pace
        self._fresh = fresh

    def is_over_for(self, target: Target) -> bool:
        if self._progress.totals.screening_over and not target.lacks_kernel:
            return True
        return all(self.has_stopped(self._sweeps[each]) for each in target.sweep_ids)

    def may_be_over_for_some(self) -> bool:
        """Says no at once for most of a long run, which spares asking `is_over_for` of every target."""
        return self._progress.totals.screening_over or any(map(self.has_stopped, self._sweeps.values()))

    def plan_batch(self, devices: int, seconds_left: float | None) -> bool:
        """Queues a batch of screens, and returns whether it got further. If all were known, it queues nothing."""
        work: list[Work] = []
        seconds, visited = 0.0, set[Sweep]()
        late = self._progress.totals.screening_over
        # Small spaces share a batch. Under a budget each has its own, so that none is cut off behind another.
        while seconds < BATCH_SECONDS / 4 and len(visited) < 50 and _pairs(work) < MOST_PAIRS / 2:
            ready = [sweep for sweep in self._sweeps.values() if self._is_ready(sweep, devices)]
            sweep = min(ready, key=self._turn, default=None)
            if sweep is None or sweep in visited or (work and seconds_left is not None):
                break
            visited.add(sweep)
            if not sweep.round:
                part = sweep.likely_share or sweep.sizes_served / sum(each.sizes_served for each in ready)
                share = None if seconds_left is None else seconds_left * devices * part / 2
                self._start_round(sweep, KERNELS_PER_LATE_ROUND if late else self._pace.kernels_in_round(sweep, share))
            piece = self._next_piece(sweep) if sweep.round else []
            kernels = len({each for task in piece for each in task.solution_ids})
            cost = self._pace.screen_seconds(sweep, kernels, _pairs(piece))
            # Even a round that needs no device moves the sweep back in the queue, and rounds that have
            # stopped finding anything move it further, so that time goes where the gain is.
            sweep.planned_seconds += cost * (1 + sweep.rounds_without_gain / 2) + 1e-3
            sweep.rounds_past_budget += late and bool(piece) and not sweep.round
            self._progress.save_cursor(sweep.id, sweep.cursor)
            work += piece
            seconds += cost
        if work:
            self._progress.queue(NewBatch("screen", work, LONGEST_SCREEN_SECONDS, ends_with_screening=not late))
        return bool(visited)

    def has_stopped(self, sweep: Sweep) -> bool:
        gave_up = sweep.rounds_past_budget >= _MOST_LATE_ROUNDS or sweep.kernels_past_budget >= _MOST_LATE_KERNELS
        return sweep.finished or (gave_up and not sweep.round)

    def _is_ready(self, sweep: Sweep, devices: int) -> bool:
        if self.has_stopped(sweep) or sweep.proposer.is_waiting:
            return False
        if self._progress.totals.screening_over:
            return any(target.lacks_kernel and not target.open_tasks for target in sweep.targets)
        # Cards are compared through a yardstick, and the first round has to provide it.
        awaits_yardstick = devices > 1 and not sweep.round and self._progress.has_open_screens(sweep.id)
        return not (awaits_yardstick and all(target.best_solution_id is None for target in sweep.targets))

    @staticmethod
    def _turn(sweep: Sweep) -> tuple[bool, float]:
        """Returns a sweep's place in the queue: sizes with nothing tried come first, then the least served sweep."""
        upcoming = sweep.targets[sweep.next_target]
        return not (upcoming.lacks_kernel and not upcoming.open_tasks), sweep.planned_seconds / sweep.weight

    def _start_round(self, sweep: Sweep, count: int) -> None:
        sweep.note_gain()
        sweep.round = sweep.proposer.draw(count)
        sweep.kernels_past_budget += count * self._progress.totals.screening_over
        problem_id = sweep.targets[0].problem_id
        rivals = [
            other
            for other in self._sweeps.values()
            if other is not sweep and other.targets and other.targets[0].problem_id == problem_id
        ]
        self._progress.add_solutions(sweep.round)
        for solution_id in sweep.round:
            self._progress.add_candidate(sweep.id, solution_id, sweep.proposer.points[solution_id])
            if owners := [other.id for other in rivals if solution_id in other.proposer.points]:
                sweep.borrowed[solution_id] = owners

    def _next_piece(self, sweep: Sweep) -> list[Work]:
        targets = sweep.targets[sweep.next_target : sweep.next_target + self._pace.sizes_in_batch(sweep)]
        late = self._progress.totals.screening_over
        wanted = [each for each in targets if each.takes_screens and (each.lacks_kernel or not late)]
        known = self._known(wanted, list(sweep.round))
        may_settle = late or known or self._progress.totals.has_bans
        piece = []
        for target in wanted:
            unknown = sweep.solutions_for(target)
            if may_settle:
                unknown = [each for each in unknown if not self._settle(sweep, target, each, known)]
            if unknown:
                piece.append(Work(target.id, sweep.id, unknown))
        sweep.advance(len(targets))
        return piece

    def _known(self, targets: Sequence[Target], solution_ids: Sequence[str]) -> dict[tuple[str, str], Row]:
        if self._fresh or not targets:
            return {}
        with self._database.read() as connection:
            experiments = [target.experiment for target in targets]
            return measurements.reusable(connection, self._progress.run_id, experiments, solution_ids)

    def _settle(self, sweep: Sweep, target: Target, solution_id: str, known: Mapping[tuple[str, str], Row]) -> bool:
        """Gives the verdict on a kernel and size if that needs no device, and returns whether it did."""
        # Workers check promises themselves, which spares the server. But late rounds are too few to waste.
        late = self._progress.totals.screening_over
        if late and (broken := self._kind.broken_promise(target.problem, sweep.round[solution_id], target.size)):
            self._verdicts.give(target, "screen", solution_id, Outcome.SKIPPED, broken)
        elif self._progress.totals.is_banned(ban_key(target, solution_id)):
            self._verdicts.give(target, "screen", solution_id, Outcome.CRASH, BANNED_DETAIL)
        elif original := known.get((target.experiment, solution_id)):
            self._progress.totals.count_reused_screen()
            self._verdicts.take(target, self._progress.record(target, "screen", **measurements.reused_values(original)))
        else:
            return False
        return True


def ban_key(target: Target, solution_id: str) -> str:
    return f"{target.problem_id}/{solution_id}"


def _pairs(work: Sequence[Work]) -> int:
    return sum(len(task.solution_ids) for task in work)
