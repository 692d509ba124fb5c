"""Queues again what a batch left unmeasured, and hunts down a kernel that kills its workers."""

from collections.abc import Callable, Iterable

from kernelfarm_server.scheduling.progress import NewBatch, RunProgress
from kernelfarm_server.scheduling.screening import BANNED_DETAIL, KERNELS_PER_LATE_ROUND, ban_key
from kernelfarm_server.scheduling.verdicts import Verdicts
from kernelfarm_server.store.batches import Work
from kernelfarm_server.store.database import Row
from kernelfarm_shared.protocol import Outcome

# Hosts die for other reasons too, so one loss proves nothing.
_LOSSES_BEFORE_SPLITTING = 2
_LOSSES_BEFORE_BLAME = 3
_MOST_RETURNS = 25


def requeue(batch: Row, measured: set[tuple[int, int]], progress: RunProgress, verdicts: Verdicts) -> None:
    late = batch.purpose == "screen" and progress.totals.screening_over
    left = _nonempty(
        task._replace(solution_ids=[each for at, each in enumerate(task.solution_ids) if (index, at) not in measured])
        for index, task in enumerate(progress.work_of(batch.id))
        if not late or progress.target(task.target_id).lacks_kernel
    )
    losses = batch.losses + (batch.ending == "lost")
    returns = 0 if measured else batch.returns + (batch.ending == "final")
    if left and returns >= _MOST_RETURNS:
        progress.fail(f"workers gave the same batch back {returns} times with nothing measured. Their logs say why")
        return

    def kernel(task: Work, solution_id: str) -> str:
        return ban_key(progress.target(task.target_id), solution_id)

    kernels = list(dict.fromkeys(kernel(task, each) for task in left for each in task.solution_ids))
    stood_alone = len({kernel(task, each) for task in progress.work_of(batch.id) for each in task.solution_ids}) == 1
    if kernels and stood_alone and batch.ending == "lost" and losses >= _LOSSES_BEFORE_BLAME:
        progress.totals.ban(kernels[0])
    banned = set(filter(progress.totals.is_banned, kernels))
    for task in _only(left, kernel, banned):
        for solution_id in task.solution_ids:
            verdicts.give(progress.target(task.target_id), batch.purpose, solution_id, Outcome.CRASH, BANNED_DETAIL)
    kernels = [each for each in kernels if each not in banned]

    per_batch = max(len(kernels), 1)
    if batch.ending == "lost" and losses >= _LOSSES_BEFORE_SPLITTING:
        per_batch = (per_batch + 1) // 2
        # However often its company was lost, a kernel is blamed only for a loss that it suffers alone.
        losses = min(losses, _LOSSES_BEFORE_BLAME - 1)
    if late:
        per_batch = min(per_batch, KERNELS_PER_LATE_ROUND)
    for start in range(0, len(kernels), per_batch):
        work = _only(left, kernel, set(kernels[start : start + per_batch]))
        limited = batch.ends_with_screening and not late
        progress.queue(NewBatch(batch.purpose, work, batch.time_limit_seconds, limited, losses, returns))


def _only(work: list[Work], kernel: Callable[[Work, str], str], kept: set[str]) -> list[Work]:
    return _nonempty(
        task._replace(solution_ids=[each for each in task.solution_ids if kernel(task, each) in kept]) for task in work
    )


def _nonempty(work: Iterable[Work]) -> list[Work]:
    return [task for task in work if task.solution_ids]
