"""How long configs take to plan, and hostile ones to refuse.

python benchmarks/planning.py CONFIG... [--arch sm_90]
"""

import argparse
import resource
import time
from pathlib import Path

from kernelfarm_kinds.tensile.config import read_config
from kernelfarm_kinds.tensile.document import config_text
from kernelfarm_kinds.tensile.plan import plan_config
from kernelfarm_shared.architectures import Architecture, architecture_named
from kernelfarm_shared.errors import InputError

_ALIASES = "".join(f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 9}]\n" for level in range(12))
_RANGE = "{BenchmarkFinalParameters: [ProblemSizes: [Range: [[1, 1, 2000000000]]]]}"
HOSTILE = {
    "alias bomb": f"a0: &a0 [x]\n{_ALIASES}",
    "deep nesting": "[" * 4_000_000,
    "two million nodes": f"a: [{'1,' * 2_000_000}]",
    "endless range": f"BenchmarkProblems: [[{{DataType: s}}, {_RANGE}]]",
}


def seconds_to_plan(path: Path, architecture: Architecture, rules: bool) -> float:
    start = time.process_time()
    plan_config(read_config(path.name, config_text(path.name, path.read_bytes())), architecture, rules=rules)
    return time.process_time() - start


def report_refusal(name: str, text: str) -> None:
    start = time.process_time()
    try:
        read_config(name, text)
    except InputError as error:
        print(f"{time.process_time() - start:6.2f} s  {error}")
    else:
        raise SystemExit(f"{name} was not refused")


def main() -> None:
    parser = argparse.ArgumentParser(description="Times are processor seconds, without starting Python.")
    parser.add_argument("configs", nargs="+", type=Path)
    parser.add_argument("--arch", default="generic", type=architecture_named)
    arguments = parser.parse_args()
    for name, text in HOSTILE.items():
        report_refusal(name, text)
    print(f"peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")
    for rules in (False, True):
        times = {path.name: seconds_to_plan(path, arguments.arch, rules) for path in arguments.configs}
        slowest = max(times, key=times.__getitem__)
        label = "with rules" if rules else "without rules"
        print(f"{times[slowest]:6.2f} s  slowest {label}: {slowest} (all {len(times)}: {sum(times.values()):.1f} s)")


if __name__ == "__main__":
    main()
