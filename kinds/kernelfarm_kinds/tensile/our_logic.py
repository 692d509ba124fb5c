"""What only our own rows of a logic file allow: to load their kernels, shrink them, and time them on other sizes."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence

import yaml

from kernelfarm_kinds.gemm.timed_data import Fill, TimedData
from kernelfarm_kinds.tensile.logic import problem_type_keys, rounded_speed, row_size, size_in_row
from kernelfarm_kinds.tensile.logic_reader import ARCHITECTURE, DEVICES, OURS, SCHEDULE, Logic, LogicSolution
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.distrust import Distrust
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.spaces import SizeKey


def own_times(logic: Logic) -> dict[int, dict[LogicSolution, int]]:
    """Returns, for each of our rows by position, the nanoseconds of each solution that its environment timed there."""
    others: defaultdict[tuple[str, SizeKey], dict[LogicSolution, int]] = defaultdict(dict)
    for solution in logic.solutions:
        for size, time in solution.ours.other_times_ns if solution.ours else ():
            others[_environment_id(solution), size][solution] = time
    times = {}
    for at, row in enumerate(logic.rows):
        if row.solution.ours and row.speed > 0:
            own = max(round(logic.problem_type.operations(*row.size[:4]) / row.speed), 1)
            rivals = others[_environment_id(row.solution), row.size]
            times[at] = {each: max(time, own) for each, time in rivals.items()} | {row.solution: own}
    return times


def shrunk_logic(logic: Logic, most_loss: float) -> Logic:
    """Keeps the fewest of our kernels within the loss. Rows that Tensile timed stay as they are."""
    from kernelfarm_kinds.releases.shrinking import fewest

    times, rows = own_times(logic), list(logic.rows)
    for at, solution in zip(times, fewest(list(times.values()), most_loss), strict=True):
        if solution is not (row := rows[at]).solution:
            speed = rounded_speed(row.speed * times[at][row.solution] / times[at][solution])
            rows[at] = row._replace(speed=speed, solution=solution)
    used = {row.solution for row in rows}
    return logic.holding([each for each in logic.solutions if each in used or not each.ours], rows)


def trusted_logic(logic: Logic, distrust: Distrust) -> tuple[Logic, int]:
    """Returns a file without the rows and times of ours that are not trusted, and the count of those rows."""
    environments = {each.ours.environment.name: each.ours.environment for each in logic.solutions if each.ours}
    pairs = {
        (name, kernel_hash, size_in_row(logic.problem_type, size))
        for name, environment in environments.items()
        for kernel_hash, size in distrust.pairs(environment, logic.problem_type.name)
    }

    def is_trusted(solution: LogicSolution, size: SizeKey) -> bool:
        if not (ours := solution.ours):
            return True
        return ours.kernel_hash not in distrust.revoked and (ours.environment.name, ours.kernel_hash, size) not in pairs

    rows = [row for row in logic.rows if is_trusted(row.solution, row.size)]
    unused = {row.solution for row in logic.rows} - {row.solution for row in rows}
    kept = {each: each for each in logic.solutions if each not in unused}
    for each in kept:
        if each.ours:
            kept[each] = with_times(each, [pair for pair in each.ours.other_times_ns if is_trusted(each, pair[0])])
    trusted = logic.holding(list(kept.values()), [row._replace(solution=kept[row.solution]) for row in rows])
    return trusted, len(logic.rows) - len(rows)


def with_times(solution: LogicSolution, times: Collection[tuple[SizeKey, int]]) -> LogicSolution:
    """Returns one of our solutions with these as its times on the sizes that other kernels won."""
    assert solution.ours
    if set(times) == set(solution.ours.other_times_ns):
        return solution
    listed = sorted(times)
    keys = solution.keys | {OURS: solution.keys[OURS] | {"OtherTimesNs": [[list(size), ns] for size, ns in listed]}}
    return LogicSolution(keys, solution.ours.model_copy(update={"other_times_ns": tuple(listed)}))


def retiming_config(files: Sequence[Logic], sizes: Sequence[SizeKey] | None) -> bytes:
    """Writes a config whose only candidates are the files' kernels. Without `sizes`, it has the files' own."""
    problems = [_problem(each, sizes) for each in files]
    first = files[0]
    names = {"ScheduleName": first.item(SCHEDULE), "ArchitectureName": first.item(ARCHITECTURE)}
    config = {
        "GlobalParameters": _data_settings(files),
        "BenchmarkProblems": problems,
        "LibraryLogic": {key: each for key, each in names.items() if isinstance(each, str)}
        | {"DeviceNames": first.item(DEVICES)},
    }
    return yaml.safe_dump(config, sort_keys=False, default_flow_style=None).encode()


def _data_settings(files: Sequence[Logic]) -> Json:
    """Returns the settings for the data that all of our rows were timed on, or else for the usual data."""
    stated = [row.conditions.data or {} for each in files for row in each.rows if row.conditions]
    data = stated[0] if stated and all(each == stated[0] for each in stated) else {}
    settings: Json = {"CEqualD": data.get("c_equals_d", False)}
    for name, usual in TimedData():
        if isinstance(usual, Fill):
            settings[f"DataInitType{name.title()}"] = int(Fill.__members__.get(str(data.get(name)).upper(), usual))
    if isinstance(offsets := data.get("offsets"), list):
        settings |= {f"BufferOffset{matrix}": offset for matrix, offset in zip("ABCD", offsets, strict=False)}
    return settings


def _problem(logic: Logic, sizes: Sequence[SizeKey] | None) -> list[Json]:
    kernels = {json.dumps(each.ours.parameters): each.ours.parameters for each in logic.solutions if each.ours}
    if not kernels:
        raise InputError(Mistake("it holds no kernel of kernelfarm's, and Tensile's own cannot run here", logic.file))
    if not logic.problem_type.batched and any(size[2] > 1 for size in sizes or ()):
        raise InputError(Mistake(f"{logic.problem_type.name} is not batched. Give sizes without a batch", logic.file))
    wanted = dict.fromkeys(sizes or [row.size for row in logic.rows])
    group = {
        "ForkParameters": [{"Groups": [list(kernels.values())]}],
        "BenchmarkFinalParameters": [
            {"ProblemSizes": [{"Exact": row_size(logic.problem_type, each)} for each in wanted]}
        ],
    }
    keys = problem_type_keys(logic.problem_type)
    return [{name: value for name, value in keys.items() if "Ind" not in name}, group]


def _environment_id(solution: LogicSolution) -> str:
    return solution.ours.environment.id if solution.ours else ""
