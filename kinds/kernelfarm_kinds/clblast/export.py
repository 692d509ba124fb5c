"""What a job's winners become: database headers, tuner JSON, a header of overrides, or sections to merge."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from pydantic import TypeAdapter

from kernelfarm_kinds.clblast.database import merged
from kernelfarm_kinds.clblast.families import WHOLE_GEMM, size_text
from kernelfarm_kinds.clblast.override_header import OVERRIDE_FILE, override_header
from kernelfarm_kinds.clblast.sections import Section, Values
from kernelfarm_kinds.clblast.space import every_solution
from kernelfarm_kinds.clblast.subject import Subject, idle_families
from kernelfarm_kinds.clblast.tuner_json import CONDITIONS, NOT_FOR_UPSTREAM, Timings, tuner_files
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.spaces import Export, Winner

SECTIONS_FORMAT = "clblast-sections"
SECTIONS_FILE = "clblast-sections.json"
SECTIONS = TypeAdapter(list[Section])


def _by_subject(winners: Sequence[Winner]) -> Iterator[tuple[Environment, Subject, list[Winner]]]:
    """Groups winners by environment and subject. Where jobs overlap, the latest that has raced counts."""
    groups: defaultdict[tuple[Environment, str], list[Winner]] = defaultdict(list)
    # A leader that has just failed its race has no timing.
    for winner in (each for each in winners if any(solution == each.solution for solution, _ in each.timings)):
        groups[winner.environment, winner.problem.name].append(winner)
    for (environment, _), group in groups.items():
        subject, latest = Subject.from_problem(group[0].problem), max((each.raced, each.job) for each in group)
        if subject.family is not WHOLE_GEMM:
            yield environment, subject, [each for each in group if (each.raced, each.job) == latest]


def _sections(winners: Sequence[Winner]) -> list[tuple[Environment, Section]]:
    sections = []
    for environment, (family, precision), group in sorted(_by_subject(winners), key=lambda each: each[2][0].job):
        on_sizes: defaultdict[Values, list[float]] = defaultdict(list)
        for solution, time_ns in (timing for each in group for timing in each.timings):
            on_sizes[tuple(solution[name] for name in family.names)].append(time_ns / 1e6)
        most = max(map(len, on_sizes.values()))
        times = {values: statistics.geometric_mean(each) for values, each in on_sizes.items() if len(each) == most}
        # The sizes of an unfinished job may each have another leader.
        leaders = {tuple(each.solution[name] for name in family.names) for each in group}
        winner = min(leaders & set(times) or times, key=times.__getitem__)
        assert environment.architecture.clblast
        sizes = sorted(each.size for each in group)
        timed = ", ".join([*map(size_text, sizes), group[0].conditions.text])
        section = Section(
            device=environment.architecture.clblast.device,
            family=family.id,
            precision=precision.bits,
            winner=winner,
            times=list(times.items()),
            origin=f"job {group[0].job} on {environment.name} ({timed})",
            on_default_size=sizes == sorted(family.default_sizes),
        )
        sections.append((environment, section))
    return sections


def _headers(winners: Sequence[Winner]) -> Export:
    exported = merged({}, [section for _, section in _sections(winners)])
    return Export(exported.files, [*exported.notes, *_notes_on_whole_calls(winners)])


def _notes_on_whole_calls(winners: Sequence[Winner]) -> Iterator[str]:
    for call in (each for each in winners if each.raced and each.problem.definition["family"] == WHOLE_GEMM.id):
        precision, (m, n, _, k) = Subject.from_problem(call.problem).precision, call.size
        place = call.job, call.environment, precision.bits
        tuned = {
            each.problem.definition["family"]: each.solution
            for each in winners
            if (each.job, each.environment, each.problem.definition["precision"]) == place
        }
        if "gemm_routine" in tuned:
            yield from idle_families(tuned, precision, [call.size], tuned["gemm_routine"], "tuned")
        if not call.solution["Tuned"]:
            yield (
                f"on {call.environment.device_model}, the whole {call.problem.name} call of {m}x{n}x{k} was not "
                "clearly faster with these winners than with the built-in parameters, and may be slower"
            )


def _sections_to_merge(winners: Sequence[Winner]) -> Export:
    return Export(
        {SECTIONS_FILE: SECTIONS.dump_json([section for _, section in _sections(winners)])},
        list(_notes_on_whole_calls(winners)),
    )


def _tuner_json(winners: Sequence[Winner]) -> Export:
    files: dict[str, bytes] = {}
    notes = []
    unfit: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for environment, subject, group in _by_subject(winners):
        if subject.family.id == "gemm_routine":
            notes.append("GemmRoutine has no tuner JSON, because upstream scores it on other sizes")
            continue
        for winner in group:
            folder = f"{environment.name}/tuner-json"
            if winner.size not in subject.family.default_sizes:
                folder += "/" + "x".join(map(str, winner.size))
            # An importer takes the least time for the best. Unconfirmed screens, and sets that lose on other sizes,
            # must not undercut the winner.
            own_ns = min(time for solution, time in winner.timings if solution == winner.solution)
            timings = [(solution, time / 1e6) for solution, time in winner.timings if time >= own_ns]
            remarks = {CONDITIONS: winner.conditions.text}
            if reason := _unfit_for_upstream(subject, winner, timings):
                remarks[NOT_FOR_UPSTREAM] = f"Do not send this file to CLBlast's database: {reason}"
                unfit[reason][subject.name] = None
            for name, content in tuner_files(subject, winner.size, environment, timings, remarks).items():
                files[f"{folder}/{name}"] = content
    for reason, names in unfit.items():
        notes.append(f"if you contribute to CLBlast's own database, leave out {', '.join(names)}: {reason}")
    return Export(files, list(dict.fromkeys(notes)))


def _unfit_for_upstream(subject: Subject, winner: Winner, timings: Timings) -> str | None:
    if winner.size not in subject.family.default_sizes:
        return "upstream accepts the default sizes only"
    if winner.conditions.cache == "cold":
        return "upstream's tuners time with a warm cache"
    # Upstream picks a default among the sets that all devices timed, so a set that one file lacks is out for all.
    listed = [solution for solution, _ in timings]
    wanted = every_solution(subject, winner.environment.architecture)
    if wanted is None or any(each not in listed for each in wanted):
        return "results of a partial search could spoil the defaults of other devices"
    return None


def _override_headers(winners: Sequence[Winner]) -> Export:
    by_environment: defaultdict[Environment, list[Section]] = defaultdict(list)
    for environment, section in _sections(winners):
        by_environment[environment].append(section)
    files = {f"{each.name}/{OVERRIDE_FILE}": override_header(each, own) for each, own in by_environment.items()}
    return Export(files, ())


EXPORTERS: dict[str, Callable[[Sequence[Winner]], Export]] = {
    "clblast": _headers,
    "clblast-json": _tuner_json,
    "clblast-override": _override_headers,
    SECTIONS_FORMAT: _sections_to_merge,
}
