"""The families of things that the farm can tune."""

from kernelfarm_kinds.clblast.kind import ClblastKind
from kernelfarm_kinds.clblast.subject import KIND as CLBLAST
from kernelfarm_kinds.gemm.problem_type import KIND as GEMM
from kernelfarm_kinds.gemm_kind.kind import GemmKind
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import Kind

KINDS: dict[str, Kind] = {GEMM: GemmKind(), CLBLAST: ClblastKind()}


def kind_named(name: str) -> Kind:
    try:
        return KINDS[name]
    except KeyError:
        raise InputError(f"unknown kind {name!r}. Choose from {', '.join(KINDS)}") from None
