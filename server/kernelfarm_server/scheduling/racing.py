"""Picks a target's finalists, sends them to race, and names the winner."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from kernelfarm_server.scheduling import choice
from kernelfarm_server.scheduling.incumbents import Incumbents
from kernelfarm_server.scheduling.pace import BATCH_SECONDS, Pace
from kernelfarm_server.scheduling.progress import NewBatch, RunProgress
from kernelfarm_server.scheduling.screening import BANNED_DETAIL, ban_key
from kernelfarm_server.scheduling.target import Target, TargetState
from kernelfarm_server.scheduling.verdicts import Verdicts
from kernelfarm_server.store import devices, measurements, revocations, runs, winners
from kernelfarm_server.store.batches import Work
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared.canonical import Json, digest
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.kind import Kind
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.spaces import SizeKey, is_noise

FINALISTS = 6
FEWEST_FINALISTS = 2
_TARGETS_PER_BATCH = 50
_TOO_BUSY = (
    "the device was too busy to time on: some times are uncertain by a factor of over 1.5. No speedup is claimed "
    "from them, and their races are not reused. Run the job again when it is idle"
)


class Racing:
    """Runs the races of one run."""

    def __init__(
        self,
        database: Database,
        kind: Kind,
        environment: Environment,
        options: JobOptions,
        progress: RunProgress,
        verdicts: Verdicts,
        pace: Pace,
        incumbents: Incumbents,
    ) -> None:
        self._database = database
        self._kind = kind
        self._environment = environment
        self._options = options
        self._progress = progress
        self._hashes: dict[tuple[str, str], str] = {}
        self._verdicts = verdicts
        self._pace = pace
        self._incumbents = incumbents

    def plan_batch(self, ready: Iterable[Target], device_count: int, affordable_share: float | None) -> bool:
        """Queues a batch of races, and returns whether any target was dealt with.

        `affordable_share` is the share of the races' expected time that the budget can still pay for. Below 1, races
        get fewer finalists and a time limit.
        """
        work: list[Work] = []
        seconds, full_seconds, visited = 0.0, 0.0, 0
        finalists = (
            FINALISTS
            if affordable_share is None
            else max(FEWEST_FINALISTS, min(FINALISTS, round(FINALISTS * affordable_share)))
        )
        for visited, target in enumerate(ready, 1):
            runners = self._enter(target, finalists)
            if not target.entrants:
                self._give_up(target)
            elif runners and not self._reuse_race(target):
                work.append(Work(target.id, None, runners))
                seconds += self._pace.race_seconds(target, len(target.entrants))
                full_seconds += self._pace.race_seconds(target, FINALISTS)
            if visited >= _TARGETS_PER_BATCH or seconds > BATCH_SECONDS / min(device_count, 4):
                break
        if work:
            limit = None if affordable_share is None else full_seconds * affordable_share
            self._progress.queue(NewBatch("race", work, limit))
        return visited > 0

    def decide(self, target: Target) -> None:
        """Names the winner. Call it once every entrant is measured, on each of the sizes that share a winner."""
        racing = [each for each in target.peers if each.state is TargetState.RACING]
        entrants = {each for peer in racing for each in peer.entrants}
        with self._database.read() as connection:
            results = {peer: measurements.of_solutions(connection, peer.id, entrants) for peer in target.peers}
        # What fails on one size is fit for none of them.
        harmless = Outcome.OK, Outcome.SKIPPED
        entrants -= {row.solution_id for rows in results.values() for row in rows if row.outcome not in harmless}
        entrants -= {
            row.solution_id for rows in results.values() for row in rows if row.purpose == "race" and row.doubt
        }
        passed = {
            peer: {
                row.solution_id: row
                for row in results[peer]
                if (row.purpose, row.outcome) == ("race", Outcome.OK) and row.solution_id in entrants
            }
            for peer in racing
        }
        for peer in passed:
            self._progress.save_target(peer)
        solution_id = choice.winner(list(passed.values()), _baseline_id(target))
        for peer, rows in passed.items():
            if solution_id in rows:
                self._crown_if_it_was_timed(peer, rows[solution_id], rows)
            elif solution_id:
                self._give_up(peer)
            else:
                self._fall_back(peer)

    def _crown_if_it_was_timed(self, target: Target, first: Row, race: Mapping[str, Row]) -> None:
        kernel = self._kernel(target, first.solution_id)
        if kernel.hash != first.kernel_hash:
            self._progress.fail(
                f"device {first.device_id} timed kernel {first.kernel_hash or 'nothing'}, but the server generates "
                f"{kernel.hash} for that solution. Install the same kernelfarm on the server and on every worker"
            )
        else:
            self._crown(target, first, kernel, race)

    def _enter(self, target: Target, finalists: int) -> list[str]:
        """Names the entrants, and returns those that may run."""
        # Sizes that share a winner get the same entrants, when the first of them starts.
        if all(each.state is not TargetState.RACING for each in target.peers):
            nominees = self._nominate(target, finalists)
            for peer in (each for each in target.peers if each.state is TargetState.SCREENING):
                peer.entrants = nominees
                self._progress.save_target(peer)
        chosen = target.entrants
        with self._database.read() as connection:
            judged = measurements.of_solutions(connection, target.id, chosen)
        spent = {row.solution_id for row in judged if row.outcome != Outcome.OK or row.purpose == "race"}
        # Sorted, so that a tie is broken the same way whichever kernel happened to screen faster.
        target.entrants = sorted(set(chosen) - spent)
        target.outsiders = sorted(set(chosen) - {row.solution_id for row in judged})
        target.state = TargetState.RACING
        self._progress.save_target(target)
        banned = [each for each in target.entrants if self._progress.totals.is_banned(ban_key(target, each))]
        for solution_id in banned:
            self._verdicts.give(target, "race", solution_id, Outcome.CRASH, BANNED_DETAIL)
        return [each for each in target.entrants if each not in banned]

    def _nominate(self, target: Target, finalists: int) -> list[str]:
        fixed = {digest(each): each for each in filter(None, (target.contest.baseline, *target.contest.entrants))}
        self._progress.add_solutions(fixed)
        unscreened = list(fixed)
        for peer in target.peers:
            unscreened += self._earlier_finalists.get((peer.problem_id, peer.size), [])
        gpu = self._environment.device_type != "cpu"
        with self._database.read() as connection:
            revoked = revocations.hashes(connection) if unscreened else set()
            screened = choice.finalists(connection, target.peers, finalists, _baseline_id(target), gpu=gpu)
        nominees = [each for each in unscreened if not (revoked and self._hash(target, each, fixed) in revoked)]
        if not (self._options.fresh or target.contest.tier):
            nominees += filter(None, map(self._incumbents.nominee, target.peers))
        return nominees + screened

    def _hash(self, target: Target, solution_id: str, unsaved: Mapping[str, Json]) -> str:
        if (key := (target.problem_id, solution_id)) not in self._hashes:
            self._hashes[key] = self._kernel(target, solution_id, unsaved.get(solution_id)).hash
        return self._hashes[key]

    @cached_property
    def _earlier_finalists(self) -> dict[tuple[str, SizeKey], list[str]]:
        if self._options.retime_of is None:
            return {}
        with self._database.read() as connection:
            rows = winners.finalists_of_job(connection, self._options.retime_of, self._environment.device_model)
        return {(row.problem_id, row.size): row.entrants for row in rows}

    def _reuse_race(self, target: Target) -> bool:
        """Takes over an earlier race if all of these entrants ran in it, and its winner is among them."""
        if self._options.fresh or len(target.peers) > 1:
            return False
        with self._database.read() as connection:
            earlier = winners.latest(connection, target.experiment)
            if earlier is None or earlier.solution_id not in target.entrants:
                return False
            results = {row.solution_id: row for row in measurements.trusted_race(connection, earlier.target_id)}
            # No library races against a user's own kernel.
            offered = () if self._kind.runs_users_code else devices.baseline_versions(connection, self._environment.id)
        if offered and earlier.baseline_version not in offered:
            return False
        if not all(each in results and results[each].outcome == Outcome.OK for each in target.entrants):
            return False
        first = results[earlier.solution_id]
        if _is_noise(first) or _baseline_is_noise(first, results.get(_baseline_id(target))):
            return False
        kernel = self._kernel(target, earlier.solution_id)
        passed = {key: results[key] for key in target.entrants}
        # It may have won as a compromise with other sizes.
        was_compromise = (
            target.contest.one_winner and choice.winner([passed], _baseline_id(target)) != earlier.solution_id
        )
        if kernel.hash != earlier.kernel_hash or was_compromise:
            return False
        for row in passed.values():
            self._progress.record(target, "race", **measurements.reused_values(row))
        self._crown(target, first, kernel, passed, reused=True)
        return True

    def _crown(
        self, target: Target, first: Row, kernel: Kernel, race: Mapping[str, Row], *, reused: bool = False
    ) -> None:
        baseline = race.get(_baseline_id(target))
        is_outsider = not target.contest.entrants and all(first.solution_id in each.outsiders for each in target.peers)
        standing = first.standing or {"low_ns": first.time_ns, "high_ns": first.time_ns}
        baseline_ns = baseline.time_ns if baseline else None
        if noisy := _is_noise(first):
            self._progress.totals.note(_TOO_BUSY)
            standing = {name: standing[name] for name in ("low_ns", "high_ns")}
        elif _baseline_is_noise(first, baseline):
            self._progress.totals.note(_TOO_BUSY)
            baseline_ns = None
        self._progress.crown(
            target,
            kernel,
            **{name: getattr(first, name) for name in ("solution_id", "kernel_hash", "device_id", "time_ns")},
            timing_method=first.timing_method,
            low_ns=standing["low_ns"],
            high_ns=standing["high_ns"],
            ties=choice.ties(first, race),
            fastest_ns=min(row.time_ns for row in race.values()),
            baseline=target.contest.baseline_name if baseline else standing.get("baseline"),
            baseline_ns=baseline_ns or standing.get("baseline_ns"),
            first_choice_ns=baseline_ns or standing.get("first_choice_ns"),
            baseline_version=standing.get("baseline_version"),
            incumbent=first is baseline or (is_outsider and self._options.retime_of is None),
            reused=reused,
            tuned=len(race) > 1 or baseline is None,
        )
        if not (self._options.fresh or noisy) and (note := self._incumbents.better_outside(target, first.time_ns)):
            self._progress.totals.note(note)
        target.forget_best()
        target.offer(first.solution_id, first.kernel_hash, first.time_ns, first.time_ns)
        target.state = TargetState.WON

    def _fall_back(self, target: Target) -> None:
        """Returns a target to screening after every finalist failed its checks, so that the next best can race."""
        target.forget_best()
        target.state = TargetState.SCREENING
        with self._database.read() as connection:
            next_best = [row.solution_id for row in measurements.fastest_unraced(connection, target.id, 1, scaled=True)]
            for row in measurements.of_solutions(connection, target.id, next_best):
                target.offer(row.solution_id, row.kernel_hash, row.time_ns, row.score_ns)

    def _give_up(self, target: Target) -> None:
        with self._database.read() as connection:
            example = measurements.a_failure(connection, target.id)
        cause = f"{example.outcome}: {example.detail[:300]}" if example else "it has no trusted kernel to try"
        self._progress.totals.note(f"{no_winner_note(target)} ({cause})")
        target.forget_best()
        target.state = TargetState.LOST
        self._progress.totals.count_decided_size(won=False)

    def _kernel(self, target: Target, solution_id: str, solution: Json | None = None) -> Kernel:
        if solution is None:
            with self._database.read() as connection:
                solution = runs.solution_definitions(connection, [solution_id])[solution_id]
        return self._kind.kernel(target.problem, solution, self._environment.architecture)


def no_winner_note(target: Target) -> str:
    return f"{target.text} has no winner"


def _is_noise(row: Row) -> bool:
    return bool(row.standing) and is_noise(row.standing["low_ns"], row.standing["high_ns"])


def _baseline_is_noise(first: Row, baseline: Row | None) -> bool:
    """A baseline is one of the entrants, or else a library, which the worker reports on with each of them."""
    return _is_noise(baseline) if baseline else bool((first.standing or {}).get("baseline_was_noise"))


def _baseline_id(target: Target) -> str:
    return digest(target.contest.baseline)
