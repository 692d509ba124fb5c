"""Takes each solution of a batch from its parameters to a binary, ahead of the device."""

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass

from kernelfarm_kinds.registry import kind_named
from kernelfarm_runtime.backend import Binary
from kernelfarm_runtime.binary_cache import BinaryCache
from kernelfarm_runtime.errors import BuildError
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json, canonical_json
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.protocol import Outcome, Task
from kernelfarm_shared.spaces import SizeKey
from kernelfarm_worker.benches.bench import Candidate
from kernelfarm_worker.building.compilers import CompilePool, CompileTimeout
from kernelfarm_worker.verdict import Verdict


@dataclass(frozen=True)
class Build:
    """A kernel on its way through the compiler."""

    solution: Json
    kernel: Kernel
    kernel_hash: str
    binary: Future[Binary]

    def candidate(self) -> Candidate | Verdict:
        try:
            return Candidate(self.solution, self.kernel, self.kernel_hash, self.binary.result().code)
        except BuildError as error:
            return Verdict(Outcome.TIMEOUT if isinstance(error, CompileTimeout) else Outcome.COMPILE_ERROR, str(error))

    @property
    def log(self) -> str:
        return "" if self.binary.exception() else self.binary.result().log


class Builds:
    """The builds of one batch. A kernel is generated and compiled once, however many sizes it runs on."""

    def __init__(self, architecture: Architecture, pool: CompilePool, cache: BinaryCache) -> None:
        self._architecture = architecture
        self._pool = pool
        self._cache = cache
        self._builds: dict[str, Build] = {}

    def start_all(self, tasks: Iterable[Task], head_start: "Builds | None" = None) -> None:
        """Takes over from `head_start` what these tasks need, and calls off the rest of it."""
        # What another pool has built may be the work of another user's code.
        reusable = head_start._builds if head_start and head_start._pool is self._pool else {}
        for task in tasks:
            for solution in filter(None, (task.yardstick, *task.solutions)):
                if reusable and (key := _key(task, solution)) in reusable:
                    self._builds[key] = reusable.pop(key)
                self.start(task, solution)
        if head_start:
            head_start.cancel()

    def start(self, task: Task, solution: Json) -> Build | Verdict:
        """Returns a verdict if there is nothing to compile."""
        key = _key(task, solution)
        kind = kind_named(task.problem.kind)
        try:
            if promise := kind.broken_promise(task.problem, solution, task.size, task.data):
                return Verdict(Outcome.SKIPPED, promise)
            if key in self._builds:
                return self._builds[key]
            kernel = kind.kernel(task.problem, solution, self._architecture)
        except Exception as error:
            # A fault in the generator costs one candidate, as a fault in the compiler does.
            return Verdict(Outcome.COMPILE_ERROR, f"the generator failed: {error!r}")
        kernel_hash = kernel.hash
        binary = self._binary(kernel, kernel.binary_hash if kernel.build else kernel_hash, task.size)
        self._builds[key] = Build(solution, kernel, kernel_hash, binary)
        return self._builds[key]

    def unfinished(self) -> list[Future[Binary]]:
        return [each.binary for each in self._builds.values() if not each.binary.done()]

    def cancel(self) -> None:
        for binary in self.unfinished():
            binary.cancel()

    def _binary(self, kernel: Kernel, binary_hash: str, size: SizeKey) -> Future[Binary]:
        def keep(binary: Future[Binary]) -> None:
            # A library's kernel has no binary of its own: compiling it only fills the driver's cache.
            if not (binary.cancelled() or binary.exception() or kernel.call):
                self._cache.put(binary_hash, binary.result())

        if cached := self._cache.get(binary_hash):
            binary: Future[Binary] = Future()
            binary.set_result(cached)
        else:
            binary = self._pool.submit(kernel, size)
            binary.add_done_callback(keep)
        return binary


def _key(task: Task, solution: Json) -> str:
    return canonical_json([task.problem.model_dump(), solution])
