"""Joins logic files. A row gives way only to one that is known to be faster, or where the user says so."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from kernelfarm_kinds.tensile.claims import architecture_of, truthful_files
from kernelfarm_kinds.tensile.logic import rewritten
from kernelfarm_kinds.tensile.logic_reader import (
    ALT_HALF,
    DISTANCE,
    METRIC,
    PROBLEM_TYPE,
    RANGES,
    Logic,
    LogicRow,
    LogicSolution,
)
from kernelfarm_kinds.tensile.our_logic import with_times
from kernelfarm_kinds.tensile.problem_types import CONSTANT_STRIDES, UNSUPPORTED_KEYS
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.phrases import counted
from kernelfarm_shared.spaces import Export, SizeKey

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
    notes: list[str] = field(default_factory=list)


def merge(files: Sequence[Logic], prefer: Preference | None, *, mix: bool = False) -> Merge:
    """Merges the files that pair up. The first of each pair is the base, and gives the header.

    Only with `mix` do our rows and Tensile's come into one file.
    """
    result = Merge()
    places: defaultdict[str, list[int]] = defaultdict(list)
    for file in files:
        parts, notes = truthful_files(file)
        result.notes += notes
        for new in parts:
            alike = places[_subject(new)]
            place = next((at for at in alike if _select_alike(result.files[at], new)), None)
            if place is None:
                alike.append(len(result.files))
                result.files.append(new)
                continue
            if not mix:
                _refuse_to_mix(result.files[place], new)
            result.files[place] = _merged(result.files[place], new, prefer, result)
    result.notes += _notes_on_strangers(result.files)
    return result


def with_earlier_sizes(new: Logic, earlier: Logic) -> Export:
    """Returns an export's logic file, with an earlier export's rows for the sizes that it lacks."""
    own = {row.size: row for row in new.rows}
    environments = {each.ours.environment for each in new.solutions if each.ours}
    solutions = [each for each in earlier.solutions if each.ours and each.ours.environment in environments]
    if earlier.problem_type != new.problem_type or not solutions:
        return Export({}, ())
    ours = set(solutions)
    earlier = earlier.holding(solutions, [row for row in earlier.rows if row.solution in ours])
    kept = [row for row in earlier.rows if row.size not in own]
    notes = [f"{new.file} keeps {counted(len(kept), 'row')} of other sizes from an earlier export"] if kept else []
    if unlike := sum(row.size in own and not _are_alike(row, own[row.size]) for row in earlier.rows):
        notes.append(f"{new.file}: the new rows replace {unlike:,} that an earlier export timed under other conditions")
    joined = _with_rows(new, earlier, sorted([*new.rows, *kept], key=lambda row: row.size))
    return Export({new.file: rewritten(replace(joined, content=earlier.content, is_as_read=False))}, notes)


def _subject(logic: Logic) -> str:
    variants = [bool(logic.item(at)) for at in (ALT_HALF, DISTANCE + 1)]
    # These change the product, and are no part of its name.
    unnamed = [logic.item(PROBLEM_TYPE).get(key) or None for key in (*CONSTANT_STRIDES, *UNSUPPORTED_KEYS)]
    return repr([logic.problem_type.name, architecture_of(logic), variants, unnamed])


def _is_ours(logic: Logic) -> bool:
    return bool(logic.solutions) and all(each.ours for each in logic.solutions)


def _refuse_to_mix(base: Logic, new: Logic) -> None:
    held = {(row.size, row.solution.identity) for row in base.rows}
    entering = (row for row in new.rows if (row.size, row.solution.identity) not in held)
    if any(bool(row.solution.ours) != _is_ours(base) for row in entering):
        message = (
            f"merging it with {base.file} would put our rows and Tensile's in one file. Ours were timed on "
            "kernelfarm's OpenCL kernels, not on the code that Tensile generates. Nothing was written. "
            "To do it all the same, give --mix"
        )
        raise InputError(Mistake(message, new.file))


def _notes_on_strangers(files: Sequence[Logic]) -> Iterator[str]:
    """Says where a file of ours stays apart from Tensile's of its problem type, because of its architecture."""
    theirs: defaultdict[str, set[str]] = defaultdict(set)
    for file in files:
        if not _is_ours(file):
            theirs[file.problem_type.name].add(architecture_of(file))
    for file in filter(_is_ours, files):
        if (others := theirs[file.problem_type.name]) and architecture_of(file) not in others:
            yield (
                f"{file.file} stays a file of its own: it is for {architecture_of(file)}, "
                f"and was not timed on {' or '.join(sorted(others))}"
            )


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
    shared = _shared([*_with_rivals_like(base, rows), *_with_rivals_like(new, rows)])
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
    return base.holding(solutions, kept)


def _speed(row: LogicRow) -> float:
    return row.speed


def _are_alike(one: LogicRow, other: LogicRow) -> bool:
    """Says whether two rows are known to have been timed under the same conditions."""
    own, others = one.conditions, other.conditions
    return bool(own and others and own.data is not None and own.is_like(others))


def _may_be_alike(one: LogicRow, other: LogicRow) -> bool:
    """Says whether two rows have times that nothing in their files sets apart. Tensile records no conditions."""
    own, others = one.conditions, other.conditions
    return math.inf not in (one.speed, other.speed) and (own.is_like(others) if own and others else own is others)


def _takes_new(held: LogicRow, offered: LogicRow, prefer: Preference | None) -> bool | None:
    if _are_alike(held, offered):
        return offered.speed > held.speed
    if held.solution.identity == offered.solution.identity and held.conditions == offered.conditions:
        return False
    if prefer == "faster" and _may_be_alike(held, offered):
        return offered.speed > held.speed
    return {"base": False, "new": True}.get(prefer or "")


def _told(row: LogicRow, logic: Logic) -> str:
    timer = f"kernelfarm on {row.conditions.environment} with {row.conditions.text}" if row.conditions else "Tensile"
    return f"{row.speed:g} in {logic.file}, timed by {timer}"


def _with_rivals_like(logic: Logic, rows: Sequence[LogicRow]) -> list[LogicSolution]:
    """Returns a file's solutions, without their times on sizes whose row is now one of other conditions."""
    final = {row.size: row for row in rows}
    stale = {row.size for row in logic.rows if (kept := final[row.size]) is not row and not _are_alike(kept, row)}
    return [
        with_times(each, [pair for pair in each.ours.other_times_ns if pair[0] not in stale]) if each.ours else each
        for each in logic.solutions
    ]


def _shared(solutions: Sequence[LogicSolution]) -> dict[str, LogicSolution]:
    """Joins equal solutions. The first stays, and gains the others' times."""
    shared: dict[str, LogicSolution] = {}
    for each in solutions:
        first = shared.setdefault(each.identity, each)
        if first.ours and each.ours:
            times = dict(each.ours.other_times_ns) | dict(first.ours.other_times_ns)
            shared[each.identity] = with_times(first, times.items())
    return shared
