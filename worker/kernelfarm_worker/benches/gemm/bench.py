"""Checks and runs GEMM kernels on one size."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache

import pyopencl as cl

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.promises import broken_promise
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_kinds.gemm.timed_data import TimedData
from kernelfarm_runtime.opencl import BoundKernel, load
from kernelfarm_worker.benches.bench import Baseline, Candidate, Run, Setup, WrongResult
from kernelfarm_worker.benches.gemm.baselines.call import Call
from kernelfarm_worker.benches.gemm.baselines.choice import vendor_gemm
from kernelfarm_worker.benches.gemm.cases import Case, exact_case, extreme_cases, in_place, real_case, without_c
from kernelfarm_worker.benches.gemm.checkers import Checkers
from kernelfarm_worker.benches.gemm.matrices import Matrices
from kernelfarm_worker.benches.gemm.product import Product
from kernelfarm_worker.benches.gemm.reference import Reference, compare, reference_for
from kernelfarm_worker.benches.gemm.timed_case import timed_case
from kernelfarm_worker.timing.stopwatch import CacheFlusher

_LOADED_PROGRAMS = 256
_REPEATED_RUNS = 3
# Tiles and loop depths divide this, or come close, so a size that keeps its remainders keeps its edges and tails.
_PERIOD = 256

Check = tuple[Case, Reference]


class GemmBenches:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self.checkers = Checkers(queue)
        self.program = lru_cache(_LOADED_PROGRAMS)(lambda code: load(queue.context, queue.device, code))

    def bench(self, setup: Setup) -> "GemmBench":
        problem_type = ProblemType.from_problem(setup.problem)
        data = TimedData.model_validate(setup.data)
        size = Size.of(problem_type, setup.size).at_offsets(*data.offsets)
        return GemmBench(self, Product(problem_type, size, setup.architecture.float8_encoding), data)


class GemmBench:
    def __init__(self, shared: GemmBenches, product: Product, data: TimedData) -> None:
        self._shared = shared
        self._product = product
        self._data = data
        self._matrices = Matrices(shared.checkers, product)

    def validate(self, candidate: Candidate, before_launch: Callable[[], None]) -> None:
        self._pass(self._first_checks, candidate, before_launch)

    def gate(self, candidate: Candidate, before_launch: Callable[[], None]) -> None:
        self._pass(self._further_checks, candidate, before_launch)
        bench = self._smaller or self
        if broken_promise(self._product.problem_type, Solution.from_json(candidate.solution), bench._product.size):
            bench = self
        bench._pass(bench._extreme_checks, candidate, before_launch)
        # Races show when every unit of a GPU is contended. A CPU's few cores are contended at any size.
        if not self._shared.checkers.queue.device.type & cl.device_type.CPU:
            bench = self
        exact, reference = bench._first_checks[0]
        repeated = replace(exact, name="repeated exact check"), reference
        bench._pass([repeated] * _REPEATED_RUNS, candidate, before_launch)

    def load_timed_data(self) -> None:
        self._matrices.load(self._timed)

    def timed_run(self, candidate: Candidate) -> Run:
        return self._bound(candidate, self._timed).enqueue

    def baseline(self, correct: Candidate, flusher: CacheFlusher | None) -> Baseline | None:
        case, queue = self._timed, self._shared.checkers.queue
        call = Call(queue, self._product, self._matrices.buffers(case), self._alpha(case), case.beta, flusher)
        if not self._product.problem_type.strided_batched:
            return None
        self.load_timed_data()
        self.timed_run(correct)()
        first_column = call.first_column()
        self.load_timed_data()
        return vendor_gemm(call, first_column)

    def _alpha(self, case: Case) -> complex:
        return case.alpha / math.prod(self._product.scales) if self._product.problem_type.scaled else case.alpha

    def _pass(self, checks: list[Check], candidate: Candidate, before_launch: Callable[[], None]) -> None:
        path = Solution.from_json(candidate.solution).path
        try:
            for case, reference in checks:
                before_launch()
                kernel = self._bound(candidate, case)
                self._matrices.load(case)
                kernel.enqueue()
                seen = self._matrices.take_result(reference.weights, case.name)
                compare(seen, reference, self._product, path, case.name)
        except WrongResult:
            self._matrices.restore_guards()
            raise

    def _bound(self, candidate: Candidate, case: Case) -> BoundKernel:
        return BoundKernel(
            self._shared.checkers.queue,
            self._shared.program(candidate.code),
            candidate.kernel.plan,
            self._product.size.variables,
            {"alpha": self._alpha(case), "beta": case.beta},
            self._matrices.buffers(case),
        )

    def _check(self, case: Case, seed: int) -> Check:
        return case, reference_for(case, self._product, seed)

    @cached_property
    def _timed(self) -> Case:
        return timed_case(self._product, self._data)

    @cached_property
    def _first_checks(self) -> list[Check]:
        return [self._check(exact_case(self._product, 1), 1), self._check(real_case(self._product, 1), 1)]

    @cached_property
    def _further_checks(self) -> list[Check]:
        second, third = exact_case(self._product, 2), exact_case(self._product, 3)
        return [self._check(in_place(second) if self._timed.in_place else second, 2), self._check(without_c(third), 3)]

    @cached_property
    def _extreme_checks(self) -> list[Check]:
        exact, reference = self._first_checks[0]
        return [(case, reference) for case in extreme_cases(self._product, exact)]

    @cached_property
    def _smaller(self) -> "GemmBench | None":
        size = smaller_size(self._product.problem_type, self._product.size)
        return None if size is None else GemmBench(self._shared, replace(self._product, size=size), self._data)


def smaller_size(problem_type: ProblemType, size: Size) -> Size | None:
    """Keeps the edges, the tail of K, the alignment and the gaps between columns. None if it saves little."""
    m, n, k = (min(each, 2 * _PERIOD + each % _PERIOD) for each in (size.m, size.n, size.k))
    tight = Size.of(problem_type, (m, n, min(size.batch, 3), k))
    if 2 * tight.multiply_adds >= size.multiply_adds:
        return None
    layouts = zip((size.d, size.c, size.a, size.b), (tight.d, tight.c, tight.a, tight.b), strict=True)
    leading = (new.rows + (old.leading - old.rows) % _PERIOD for old, new in layouts)
    offsets = (each.offset % _PERIOD for each in (size.a, size.b, size.c, size.d))
    return Size.of(problem_type, (*tight[:4], *leading)).at_offsets(*offsets)
