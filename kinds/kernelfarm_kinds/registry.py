"""The families of things that the farm can tune."""

from kernelfarm_kinds.clblast.kind import ClblastKind
from kernelfarm_kinds.clblast.subject import KIND as CLBLAST
from kernelfarm_kinds.gemm.problem_type import KIND as GEMM
from kernelfarm_kinds.gemm_kind.kind import GemmKind
from kernelfarm_kinds.user_kernels.definition import KIND_OF
from kernelfarm_kinds.user_kernels.kind import CudaKernelKind, OpenClKernelKind
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.kind import Kind
from kernelfarm_shared.spaces import SizeKey

KINDS: dict[str, Kind] = {
    GEMM: GemmKind(),
    CLBLAST: ClblastKind(),
    KIND_OF["opencl"]: OpenClKernelKind(),
    KIND_OF["cuda"]: CudaKernelKind(),
}


def kind_named(name: str) -> Kind:
    try:
        return KINDS[name]
    except KeyError:
        raise InputError(f"unknown kind {name!r}. Choose from {', '.join(KINDS)}") from None


def size_text(kind: str, size: SizeKey) -> str:
    """Spells a size as the kind of that name does."""
    return kind_named(kind).size_text(size)


def problem_text(kind: str, name: str) -> str:
    return kind_named(kind).problem_text(name)


def solution_text(kind: str, solution: Json) -> str:
    return kind_named(kind).solution_text(solution)


def speed_unit(kind: str, name: str, operations: float | None) -> str | None:
    return None if operations is None else kind_named(kind).speed_unit(name)


def problem_names(text: str) -> set[str]:
    """Returns the stored names that a filter's text may mean: itself, and those that a table spells like it."""
    return {text, *filter(None, (kind.problem_name(text) for kind in KINDS.values()))}
