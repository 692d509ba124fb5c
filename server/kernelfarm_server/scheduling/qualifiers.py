"""Qualifiers: spaces with no winner, whose speeds decide the candidates of the next space."""

from collections.abc import Mapping

from kernelfarm_server.scheduling.progress import RunProgress
from kernelfarm_server.scheduling.screening import Screening
from kernelfarm_server.scheduling.sweep import Sweep
from kernelfarm_server.store import measurements
from kernelfarm_server.store.database import Database
from kernelfarm_shared.phrases import counted
from kernelfarm_shared.spaces import Point


class Qualifiers:
    """Opens each waiting space once the qualifier before it is over.

    It stores nothing of its own. After a restart it works the same lists out again from the measurements.
    """

    def __init__(
        self, database: Database, progress: RunProgress, sweeps: Mapping[int, Sweep], screening: Screening
    ) -> None:
        self._database = database
        self._progress = progress
        self._sweeps = sweeps
        self._screening = screening
        in_order = list(sweeps.values())
        self._waiting = {
            sweep: before if before and before.proposer.contest.is_qualifier else None
            for before, sweep in zip([None, *in_order], in_order, strict=False)
            if sweep.proposer.is_waiting
        }

    def open_next(self) -> None:
        for sweep, qualifier in list(self._waiting.items()):
            if qualifier is None or self._is_over(qualifier):
                del self._waiting[sweep]
                speeds = self._speeds(qualifier) if qualifier else {}
                if qualifier and not any(each > 0 for each in speeds.values()):
                    self._progress.totals.note(
                        f"{qualifier.proposer.contest.name} timed no kernel, so its first values go on"
                    )
                sweep.proposer.open(speeds)
                kernels = len(set(filter(None, sweep.proposer.listed.values())))
                self._progress.totals.note(
                    f"{sweep.proposer.contest.name} takes {counted(kernels, 'kernel')} "
                    f"to {counted(len(sweep.targets), 'size')}"
                )

    def _is_over(self, qualifier: Sweep) -> bool:
        if qualifier.proposer.is_waiting or any(target.open_tasks for target in qualifier.targets):
            return False
        if self._progress.totals.screening_over:
            return self._screening.has_stopped(qualifier) or not any(
                target.lacks_kernel for target in qualifier.targets
            )
        # A space that shares a size may be about to time some of these kernels for both.
        return qualifier.finished and not any(
            self._sweeps[each].round for one in qualifier.targets for each in one.sweep_ids
        )

    def _speeds(self, qualifier: Sweep) -> dict[Point, float]:
        """Returns each point's best speed on any size: 0 if it was not timed, and -1 if the rules reject it."""
        best: dict[str, float] = {}
        with self._database.read() as connection:
            for target in qualifier.targets:
                # With no count of operations, a speed is a share of the size's best.
                work = (target.best_score_ns or 0) if target.operations is None else target.operations
                for row in measurements.scores(connection, target.id):
                    if row.score_ns:
                        best[row.solution_id] = max(best.get(row.solution_id, 0), work / row.score_ns)
        return {point: best.get(key, 0) if key else -1 for point, key in qualifier.proposer.listed.items()}
