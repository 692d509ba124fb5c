"""Finds out what a device can do, by running a small validated kernel on each path."""

import logging
from concurrent.futures import Future
from dataclasses import dataclass

from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.problem_type import KIND as GEMM
from kernelfarm_kinds.gemm.proofs import proof
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_runtime.backend import Binary
from kernelfarm_runtime.errors import BuildError
from kernelfarm_runtime.listing import Listing
from kernelfarm_shared.architectures import Architecture, KernelPath
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.spaces import Rejection, SizeKey, Timing
from kernelfarm_worker.benches.bench import Candidate, Setup
from kernelfarm_worker.building.compilers import CompilePool
from kernelfarm_worker.sandbox.runner import Trial
from kernelfarm_worker.sandbox.sandbox import Sandbox

log = logging.getLogger(__name__)


class ProofFailed(Exception):
    pass


class ProofKernel:
    """Starts compiling as soon as it is made."""

    def __init__(self, path: KernelPath, architecture: Architecture, pool: CompilePool) -> None:
        self._architecture = architecture
        self._problem_type, parameters, self._size = proof(path)
        solution = resolve(self._problem_type, parameters, architecture)
        if isinstance(solution, Rejection):
            raise ProofFailed(solution.message)
        if solution.path is not path:
            raise ProofFailed(f"its kernel falls back to the {solution.path} path")
        self._solution = solution.to_json()
        self._kernel = generate(self._problem_type, solution, architecture)
        self._binary: Future[Binary] = pool.submit(self._kernel)

    def candidate(self) -> Candidate:
        try:
            return Candidate(self._solution, self._kernel, self._kernel.hash, self._binary.result().code)
        except BuildError as error:
            raise ProofFailed(f"{Outcome.COMPILE_ERROR}: {error}") from None

    def trial(self, sandbox: Sandbox, size: SizeKey | None = None) -> Trial:
        size = size or self._size
        operations = self._problem_type.operations(*size)
        setup = Setup(self._problem_type.to_problem(), size, {}, self._architecture, operations)
        return Trial(setup, Timing(), sandbox.deadline_seconds(operations))

    def prove(self, sandbox: Sandbox) -> None:
        verdict = sandbox.validate(self.trial(sandbox), self.candidate(), finalist=False)
        if verdict.outcome is not Outcome.OK:
            raise ProofFailed(f"{verdict.outcome}: {verdict.detail}")


@dataclass(frozen=True)
class Proved:
    architecture: Architecture
    # The vector path's proof, which also serves for calibration.
    kernel: ProofKernel


def prove(listing: Listing, sandbox: Sandbox, pool: CompilePool, *, vector_only: bool = False) -> Proved:
    """Raises ProofFailed if even the vector path fails."""
    claimed = listing.claimed_architecture()
    if vector_only:
        claimed = listing.with_paths(claimed, (KernelPath.VECTOR,))
    vector = ProofKernel(KernelPath.VECTOR, claimed, pool)
    others: dict[KernelPath, ProofKernel] = {}
    failures: dict[KernelPath, ProofFailed] = {}
    for path in claimed.paths[1:]:
        try:
            others[path] = ProofKernel(path, claimed, pool)
        except ProofFailed as failure:
            failures[path] = failure
    sandbox.start_benches(GEMM)
    vector.prove(sandbox)
    for path, kernel in others.items():
        try:
            kernel.prove(sandbox)
        except ProofFailed as failure:
            failures[path] = failure
    for path, reason in failures.items():
        log.warning("%s fails the proof of the %s path, and will not use it: %s", listing.name, path, reason)
    return Proved(listing.with_paths(claimed, tuple(path for path in claimed.paths if path not in failures)), vector)
