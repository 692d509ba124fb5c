"""Joins logic files. A row gives way only to one that is known to be faster, or where the user says so."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from kernelfarm_kinds.tensile.logic_reader import (
    ALT_HALF,
    ARCHITECTURE,
    DISTANCE,
    METRIC,
    OURS,
    RANGES,
    Logic,
    LogicRow,
    LogicSolution,
)
from kernelfarm_shared.canonical import canonical_json
from kernelfarm_shared.spaces import SizeKey

Preference = Literal["base", "new", "faster"]


@dataclass
class Merge:
    """The result of a merge: its files, and what became of the later files' rows."""

    files: list[Logic] = field(default_factory=list)
    added: int = 0
    replaced: int = 0
    kept: int = 0
    # Rows that only the user can decide. They are as in the base.
    conflicts: list[str] = field(default_factory=list)


def merge(files: Sequence[Logic], prefer: Preference | None) -> Merge:
    """Merges the files that pair up. The first of each pair is the base, and gives the header."""
    result = Merge()
    places: defaultdict[str, list[int]] = defaultdict(list)
    for new in files:
        alike = places[_subject(new)]
        place = next((at for at in alike if _select_alike(result.files[at], new)), None)
        if place is None:
            alike.append(len(result.files))
            result.files.append(new)
        else:
            result.files[place] = _merged(result.files[place], new, prefer, result)
    return result


def architecture_of(logic: Logic) -> str:
    """Names a file's architecture, with the count of compute units if the file is only for that count."""
    given = logic.item(ARCHITECTURE)
    if not isinstance(given, dict):
        return str(given)
    return str(given.get("Architecture")) + "".join(
        f"-{key}{given[key]}" for key in ("CUCount", "IsAPU") if given.get(key)
    )


def _subject(logic: Logic) -> str:
    variants = [bool(logic.item(at)) for at in (ALT_HALF, DISTANCE + 1)]
    return canonical_json([logic.problem_type.name, architecture_of(logic), variants])


def _select_alike(one: Logic, other: Logic) -> bool:
    """Says whether two files select kernels in the same way, such as by exact hit or by nearest size."""
    return None in (one.item(DISTANCE), other.item(DISTANCE)) or one.item(DISTANCE) == other.item(DISTANCE)


def _merged(base: Logic, new: Logic, prefer: Preference | None, result: Merge) -> Logic:
    rows = {at: [row] for at, row in enumerate(base.rows)}
    places: defaultdict[SizeKey, list[int]] = defaultdict(list)
    for at, row in enumerate(base.rows):
        places[row.size].append(at)
    incoming: defaultdict[SizeKey, list[LogicRow]] = defaultdict(list)
    for row in new.rows:
        incoming[row.size].append(row)
    same_metric = (base.item(METRIC) or "DeviceEfficiency") == (new.item(METRIC) or "DeviceEfficiency")
    for size, offered in incoming.items():
        if size not in places:
            rows[len(rows)] = offered
            result.added += 1
            continue
        # Of a file's rows for one size, Tensile takes the fastest.
        held, best = max((base.rows[at] for at in places[size]), key=_speed), max(offered, key=_speed)
        takes_new = _takes_new(held, best, None if prefer == "faster" and not same_metric else prefer)
        if takes_new is None:
            result.conflicts.append(f"{base.problem_type.name} {list(size)}: {_told(held, base)}; {_told(best, new)}")
        elif takes_new:
            rows |= {at: offered if at == places[size][0] else [] for at in places[size]}
            result.replaced += 1
        else:
            result.kept += 1
    return _with_rows(base, new, [row for each in rows.values() for row in each])


def _with_rows(base: Logic, new: Logic, rows: list[LogicRow]) -> Logic:
    """Returns the base with these rows, and without the solutions that lost their last row."""
    offered = [*base.solutions, *new.solutions]
    # Rivals' times do not state their conditions, so they go where the two files differ in those.
    held = {row.size: row for row in base.rows if row.conditions}
    unlike = {row.size for row in new.rows if row.conditions and not _are_alike(held.get(row.size, row), row)}
    shared = _shared(offered, unlike)
    current = {each: shared[each.identity] for each in offered}
    # Twins within the base stay apart, so that its rows name the positions that they did.
    firsts = {each.identity: each for each in reversed(base.solutions)}
    current |= {each: each for each in base.solutions if each is not firsts[each.identity]}
    kept = [row._replace(solution=current[row.solution]) for row in rows]
    dropped = {current[row.solution] for row in (*base.rows, *new.rows)} - {row.solution for row in kept}
    if base.item(RANGES):
        # That table names the base's solutions by their positions.
        dropped -= {current[each] for each in base.solutions}
    solutions = [each for each in dict.fromkeys(current.values()) if each not in dropped]
    return replace(base, solutions=solutions, rows=kept)


def _speed(row: LogicRow) -> float:
    return row.speed


def _are_alike(one: LogicRow, other: LogicRow) -> bool:
    return bool(one.conditions and other.conditions and one.conditions.is_like(other.conditions))


def _takes_new(held: LogicRow, offered: LogicRow, prefer: Preference | None) -> bool | None:
    if _are_alike(held, offered):
        return offered.speed > held.speed
    if held.solution.identity == offered.solution.identity and not held.solution.ours:
        return False
    return None if prefer is None else {"base": False, "new": True, "faster": offered.speed > held.speed}[prefer]


def _told(row: LogicRow, logic: Logic) -> str:
    timer = f"kernelfarm on {row.conditions.environment} with {row.conditions.text}" if row.conditions else "Tensile"
    return f"{row.speed:g} in {logic.file}, timed by {timer}"


def _shared(solutions: Sequence[LogicSolution], forgotten: Collection[SizeKey]) -> dict[str, LogicSolution]:
    """Joins equal solutions. The first stays, and gains the others' times."""
    shared: dict[str, LogicSolution] = {}
    for each in solutions:
        first = shared.setdefault(each.identity, each)
        if first.ours and each.ours:
            known = dict(each.ours.other_times_ns) | dict(first.ours.other_times_ns)
            times = sorted(pair for pair in known.items() if pair[0] not in forgotten)
            if set(times) != set(first.ours.other_times_ns):
                keys = first.keys | {
                    OURS: first.keys[OURS] | {"OtherTimesNs": [[list(size), ns] for size, ns in times]}
                }
                shared[each.identity] = LogicSolution(
                    keys, first.ours.model_copy(update={"other_times_ns": tuple(times)})
                )
    return shared
