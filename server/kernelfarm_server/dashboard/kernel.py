"""The Kernel page: why is a kernel fast, or why did it fail?"""

import re

import sqlalchemy as sa
from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from kernelfarm_kinds.registry import kind_named
from kernelfarm_server import queries
from kernelfarm_server.dashboard import charts, dimensions
from kernelfarm_server.dashboard.command_lines import command_line
from kernelfarm_server.dashboard.races import shared_rounds
from kernelfarm_server.dashboard.roofline import roofline
from kernelfarm_server.errors import NotFound
from kernelfarm_server.store import activity, jobs, measurements, runs, speeds, winners
from kernelfarm_server.store.database import Database
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.kernel_records import KernelRecord, parse_record_name
from kernelfarm_shared.views import Doubt

_WINNERS_FOR_ROOF = 2000
_MOST_SAMPLES_SHOWN = 2000
# As NVIDIA's compiler reports them, for each function.
_IN_BUILD_LOG = {
    "registers": re.compile(r"Used ([0-9]{1,9}) registers"),
    "spilled_bytes": re.compile(r"\b([0-9]{1,9}) bytes spill stores"),
    "local_bytes": re.compile(r"\b([0-9]{1,9}) bytes smem"),
}


def details(database: Database, name: str, farm_url: str) -> Json:
    record = queries.kernel_record(database, name)
    verdict = record.verdict
    target_id, solution_id = parse_record_name(name)
    with database.read() as connection:
        job = jobs.get(connection, record.job)
        target = runs.targets_with_problems(connection, [target_id])[target_id]
        best = runs.solution_definitions(connection, [target.best_solution_id or ""]).get(target.best_solution_id)
        kernel = _kernel(connection, record)
        doubts = [
            Doubt(row.doubt) for row in measurements.of_solutions(connection, target_id, [solution_id]) if row.doubt
        ]
        is_rival = target.state == "won" and target.best_solution_id != solution_id
        early = shared_rounds(connection, target, target.best_solution_id, solution_id) if is_rival else None
        scaled_ns = next((row.score_ns for row in speeds.of_kernel(connection, target_id, solution_id)), None)
        size_legend = dimensions.legend(connection, [target])
        others = activity.latest_winners(connection, record.environment.id, _WINNERS_FOR_ROOF)
    build_log = next((each.build_log for each in record.measurements if each.build_log), "")
    samples = {each.purpose: each.samples_ns[:_MOST_SAMPLES_SHOWN] for each in record.measurements if each.samples_ns}
    kind = kind_named(record.problem.kind)
    planned = kind.resources(record.problem, record.solution, record.environment.architecture) if kernel else {}
    return {
        "record": record,
        "verdict": verdict,
        "doubt": next(iter(doubts), None),
        "conditions": record.timing.conditions(
            record.environment.name, kind.data_conditions(record.data), verdict.timing_method
        ),
        "job": job,
        "target": target,
        "size_legend": size_legend,
        "is_best": target.best_solution_id == solution_id,
        "best": best,
        "early": early,
        "scaled_ns": scaled_ns,
        "kernel": kernel,
        "source": _highlighted(kernel.source) if kernel and kernel.source else None,
        "source_name": kernel and _file_name(kernel),
        "headers": kernel.build.headers if kernel and kernel.build else {},
        "build_log": build_log,
        "resources": {**planned, **_reported(build_log)},
        "samples": samples,
        "samples_chart": charts.samples({str(purpose): times for purpose, times in samples.items()}),
        "roofline": roofline(record, others),
        "command": command_line(database, farm_url, [job], "rerun", name),
    }


def source(database: Database, name: str) -> tuple[str, str]:
    """Returns a name for the kernel's file, and its text."""
    record = queries.kernel_record(database, name)
    with database.read() as connection:
        kernel = _kernel(connection, record)
    if not (kernel and kernel.source):
        raise NotFound("the farm has no source for this kernel")
    return _file_name(kernel), kernel.source


def _file_name(kernel: Kernel) -> str:
    return "kernel.cu" if kernel.build and kernel.build.language == "cuda" else "kernel.cl"


def _kernel(connection: sa.Connection, record: KernelRecord) -> Kernel | None:
    """Returns the kernel that ran. Only winners are stored; any other is generated again, and checked by its hash."""
    if not (ran := next((each.kernel_hash for each in record.measurements if each.kernel_hash), None)):
        return None
    kernel = winners.stored_kernel(connection, ran) or kind_named(record.problem.kind).kernel(
        record.problem, record.solution, record.environment.architecture
    )
    return kernel if kernel.hash == ran else None


def _highlighted(text: str) -> Markup:
    """Marks source up as HTML. Pygments escapes the text.

    A user's source follows the farm's definitions and `#line 1`. Its lines get the numbers that the compiler reports.
    """
    definitions, restart, own = text.partition("\n#line 1\n")
    parts = [(definitions + restart, False), (own, "inline")] if restart else [(text, "inline")]
    lexer = get_lexer_by_name("cpp", stripnl=False)
    return Markup(
        "".join(highlight(part, lexer, HtmlFormatter(linenos=numbers, cssclass="source")) for part, numbers in parts)
    )


def _reported(build_log: str) -> dict[str, int]:
    found = {name: pattern.findall(build_log) for name, pattern in _IN_BUILD_LOG.items()}
    return {name: max(map(int, numbers)) for name, numbers in found.items() if numbers}
