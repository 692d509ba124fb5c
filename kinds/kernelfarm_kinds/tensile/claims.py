"""The architecture that a logic file claims, which must be the one that our rows in it were timed on."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from kernelfarm_kinds.tensile.logic import ANY_GPU, architecture_name
from kernelfarm_kinds.tensile.logic_reader import ARCHITECTURE, DEVICES, SCHEDULE, Logic, LogicSolution
from kernelfarm_kinds.tensile.schedules import DEFAULT_SCHEDULE, truthful_schedule
from kernelfarm_shared.environment import Environment


def architecture_of(logic: Logic) -> str:
    """Names a file's architecture, with the count of compute units if the file is only for that count."""
    given = logic.item(ARCHITECTURE)
    if not isinstance(given, dict):
        return str(given)
    return str(given.get("Architecture")) + "".join(
        f"-{key}{given[key]}" for key in ("CUCount", "IsAPU") if given.get(key)
    )


def truthful_name(logic: Logic) -> str:
    """Returns a file's name, or the default one if its rows are all ours and the name is another architecture's."""
    name = Path(logic.file).name
    timed_on = [architecture_name(each.ours.environment) for each in logic.solutions if each.ours]
    if len(timed_on) == len(logic.solutions) and any(truthful_schedule(name, each) != name for each in set(timed_on)):
        return f"{DEFAULT_SCHEDULE}_{logic.problem_type.name}.yaml"
    return name


def truthful_files(logic: Logic) -> tuple[list[Logic], list[str]]:
    """Moves our rows that were timed on another architecture into files that say so, and returns notes on that."""
    claimed = architecture_of(logic).partition("-")[0].partition(":")[0]
    homes: defaultdict[Environment | None, list[LogicSolution]] = defaultdict(list)
    for solution in logic.solutions:
        timed_on = solution.ours.environment if solution.ours else None
        is_foreign = timed_on is not None and claimed not in (ANY_GPU, architecture_name(timed_on))
        homes[timed_on if is_foreign else None].append(solution)
    if not any(homes):
        return [logic], []
    files, notes = [], []
    for environment, solutions in sorted(homes.items(), key=lambda each: each[0] is not None):
        items, own = list(logic.items), set(solutions)
        rows = [row for row in logic.rows if row.solution in own]
        if environment:
            items[ARCHITECTURE], items[DEVICES] = architecture_name(environment), [environment.device_model]
            items[SCHEDULE] = truthful_schedule(str(items[SCHEDULE]), items[ARCHITECTURE])
            notes.append(
                f"{logic.file} says {claimed}, but {len(rows):,} of its rows were timed on "
                f"{environment.device_model}. They go into a file that says {items[ARCHITECTURE]}"
            )
        files.append(replace(logic, items=items, solutions=solutions, rows=rows, is_as_read=False))
    return files, notes
