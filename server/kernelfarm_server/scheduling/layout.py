"""Lays a run out in the store as sweeps and targets, and reads it back with whatever progress it has made."""

from collections.abc import Sequence

from kernelfarm_server.scheduling.history import axis_names_digest, describe_axes
from kernelfarm_server.scheduling.progress import FencedWrite, RunProgress
from kernelfarm_server.scheduling.proposer import Guidance, Proposer
from kernelfarm_server.scheduling.sweep import Sweep
from kernelfarm_server.scheduling.target import Target, TargetState
from kernelfarm_server.store import batches, runs, trust
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared.canonical import Json, digest
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.kernel import GENERATOR_VERSION
from kernelfarm_shared.kind import Kind
from kernelfarm_shared.spaces import Problem, SizeKey, Space


def problem_id(problem: Problem) -> str:
    return digest(problem.model_dump(mode="json"))


def lay_out(
    write: FencedWrite, run: Row, environment: Environment, kind: Kind, spaces: Sequence[Space], options: JobOptions
) -> None:
    new_sweeps = []
    new_targets: dict[tuple[str, SizeKey], Json] = {}
    for position, space in enumerate(spaces):
        place = {"run_id": run.id, "problem_id": (key := problem_id(space.problem))}
        axes = {"axes": describe_axes(space.axes), "axis_names_digest": axis_names_digest(space.axes)}
        new_sweeps.append(place | axes | {"position": position, "cursor": {}})
        timing = space.timing.model_dump(mode="json") | options.model_dump(
            include={"protocol", "cache"}, exclude_none=True
        )
        settings: Json = {"timing": timing, "data": space.data}
        # Reuse asks for more than like conditions: the same counts, limits and generator too.
        setup = digest([run.environment_id, key, settings, GENERATOR_VERSION])
        if tier := space.contest.tier:
            # What it times depends on this run's winners, so no other run can stand in for it.
            settings, setup = settings | {runs.TIER_SETTING: tier}, digest([setup, run.id])
        # Spaces that compete for a size must be timed alike, so the first one's settings hold.
        for size in space.sizes:
            if (key, size) not in new_targets:
                operations = kind.operations(space.problem, size)
                new_targets[key, size] = place | {
                    "size": size,
                    "operations": None if operations is None else float(operations),
                    "least_ns": trust.least_ns(environment, operations),
                    "settings": settings,
                    "experiment": digest([setup, size]),
                    "state": TargetState.QUALIFIER,
                    "entrants": (),
                    "outsiders": (),
                }
            if not space.contest.is_qualifier:
                new_targets[key, size]["state"] = TargetState.SCREENING
    with write() as connection:
        runs.lay_out(connection, _problems(spaces), new_sweeps, list(new_targets.values()))


def restore(
    database: Database, write: FencedWrite, run: Row, spaces: Sequence[Space], guidance: Guidance
) -> tuple[RunProgress, dict[int, Sweep]]:
    problems = _problems(spaces)
    sweeps: dict[int, Sweep] = {}
    with database.read() as connection:
        targets = {
            (row.problem_id, row.size): Target.from_row(row, problems[row.problem_id])
            for row in runs.targets_of(connection, run.id)
        }
        for space, row in zip(spaces, runs.sweeps_of(connection, run.id), strict=True):
            key = problem_id(space.problem)
            own = [targets[key, size] for size in dict.fromkeys(space.sizes)]
            for target in own:
                target.sweep_ids.append(row.id)
                target.contest, target.peers = space.contest, own if space.contest.one_winner else [target]
            sweep = sweeps[row.id] = Sweep(row.id, own, Proposer(space, own, guidance))
            if row.cursor:
                definitions = runs.solution_definitions(connection, row.cursor["round"])
                sweep.round = {each: definitions[each] for each in row.cursor["round"]}
                sweep.next_target, sweep.borrowed = row.cursor["next_target"], row.cursor["borrowed"]
                sweep.planned_seconds, sweep.proposer.used_up = row.cursor["planned_seconds"], row.cursor["used_up"]
        for candidate in runs.candidates_of(connection, run.id):
            sweeps[candidate.sweep_id].proposer.points[candidate.solution_id] = tuple(candidate.point)
        progress = RunProgress(write, run, targets.values(), batches.open_work(connection, run.id))
    return progress, sweeps


def _problems(spaces: Sequence[Space]) -> dict[str, Problem]:
    return {problem_id(space.problem): space.problem for space in spaces}
