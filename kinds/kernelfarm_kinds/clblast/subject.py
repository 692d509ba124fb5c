"""A family in one precision: CLBlast's kind of problem type."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple, Self

from kernelfarm_kinds.clblast.families import FAMILIES, WHOLE_GEMM, Family
from kernelfarm_kinds.clblast.precisions import PRECISIONS, Precision
from kernelfarm_kinds.clblast.rules import Parameters
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.spaces import Problem, Rejection, SizeKey

KIND = "clblast"


class Subject(NamedTuple):
    family: Family
    precision: Precision

    @classmethod
    def of(cls, family_id: str, bits: int) -> Self:
        return cls(WHOLE_GEMM if family_id == WHOLE_GEMM.id else FAMILIES[family_id], PRECISIONS[bits])

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        return cls.of(problem.definition["family"], problem.definition["precision"])

    @property
    def name(self) -> str:
        """Returns the name of its entry in the headers: `XgemmSingle`."""
        return self.family.camel + self.precision.name

    @property
    def problem(self) -> Problem:
        definition = {"family": self.family.id, "precision": self.precision.bits}
        return Problem(kind=KIND, name=self.name, definition=definition)

    def built_in(self, architecture: Architecture) -> dict[str, int] | None:
        if self.family is WHOLE_GEMM:
            return {"Tuned": 0}
        values = dict(architecture.clblast.built_in).get(self.name) if architecture.clblast else None
        return dict(zip(self.family.names, values, strict=True)) if values else None

    def sizes_that_reach_it(self, sizes: Sequence[SizeKey], architecture: Architecture) -> Sequence[SizeKey]:
        """Leaves out products that CLBlast gives to its other GEMM kernel, unless that is all of them."""
        threshold = Subject.of("gemm_routine", self.precision.bits).built_in(architecture)
        if threshold and self.family.id in ("xgemm", "xgemm_direct"):
            return [size for size in sizes if _idle_family(size, threshold) != self.family.id] or sizes
        return sizes

    def rejection(self, parameters: Parameters, architecture: Architecture) -> Rejection | None:
        for rule in self.family.rules:
            if message := rule.test(parameters, self.precision.bytes, architecture):
                return Rejection(rule.name, message)
        return None

    def work(self, size: SizeKey) -> int:
        factor = self.precision.bytes if self.family.moves_bytes else 4 if self.precision.is_complex else 1
        return factor * self.family.work(*size)

    def bypassed_at(self, parameters: Parameters, size: SizeKey) -> str | None:
        """Returns why CLBlast would take another kernel on this size, if it would."""
        tile = self.family.tile(parameters) if self.family.tile else ()
        if any(side % unit for side, unit in zip(size, tile, strict=False)):
            return f"CLBlast uses {self.family.kernel} only on multiples of {'x'.join(map(str, tile))}"
        if self.family.id == "transpose" and size[0] != size[1]:
            return f"CLBlast uses {self.family.kernel} only on square matrices"
        return None


def idle_families(
    tuned: Container[str], precision: Precision, sizes: Sequence[SizeKey], threshold: Parameters, origin: str
) -> Iterator[str]:
    """Says which of the tuned families a product never reaches."""
    side = threshold["XGEMM_MIN_INDIRECT_SIZE"]
    for m, n, batch, k in sizes:
        if (idle := _idle_family((m, n, batch, k), threshold)) in tuned:
            yield (
                f"{Subject.of(idle, precision.bits).name} plays no part in a call of {m}x{n}x{k}: with the {origin} "
                f"threshold of gemm_routine, CLBlast takes XgemmDirect below {side} cubed, and Xgemm from there on"
            )


def _idle_family(size: SizeKey, threshold: Parameters) -> str:
    m, n, _, k = size
    return "xgemm" if m * n * k < threshold["XGEMM_MIN_INDIRECT_SIZE"] ** 3 else "xgemm_direct"
