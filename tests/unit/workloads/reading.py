"""Reads a log from a string."""

import io

from kernelfarm_kinds.workloads.logs import read_log
from kernelfarm_kinds.workloads.workload import Workload


def read(text, *defaults):
    read_log(workload := Workload(), "log", io.BytesIO(text if isinstance(text, bytes) else text.encode()), *defaults)
    return workload


def found(text, *defaults):
    return [(" ".join(each.problem_type.spelling), each.size, each.calls) for each in read(text, *defaults).products]
