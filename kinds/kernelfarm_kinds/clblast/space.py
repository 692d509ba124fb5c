"""The candidates of one variation of a family."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelfarm_kinds.clblast.families import WHOLE_GEMM, Variation
from kernelfarm_kinds.clblast.subject import Subject
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Axis, Contest, Point, Problem, Rejection, SizeKey, Timing

_MOST_LISTED = 2000
# The threshold between the two GEMM kernels depends on their winners, and the whole call on everything.
_TIERS = {"gemm_routine": 1, WHOLE_GEMM.id: 2}


@dataclass(frozen=True)
class ClblastSpace:
    subject: Subject
    variation: Variation
    sizes: Sequence[SizeKey]
    architecture: Architecture

    @property
    def problem(self) -> Problem:
        return self.subject.problem

    @property
    def timing(self) -> Timing:
        return Timing()

    @property
    def data(self) -> Json:
        return {}

    @cached_property
    def axes(self) -> Sequence[Axis]:
        if self._tier:
            return ()
        # One candidate is enough to say that the device lacks the precision.
        kept = 1 if self.subject.precision.lack_on(self.architecture) else None
        return [Axis(name, tuple(values[:kept])) for name, values in self.variation.items()]

    @property
    def exhaustive(self) -> bool:
        return math.prod(len(axis.values) for axis in self.axes) <= _MOST_LISTED

    @cached_property
    def contest(self) -> Contest:
        entrants = [{name: value} for name, values in self.variation.items() for value in values if self._tier]
        built_in = self.subject.built_in(self.architecture)
        return Contest(built_in, entrants, one_winner=self.subject.family is not WHOLE_GEMM, tier=self._tier)

    def solution(self, point: Point) -> Json | Rejection:
        chosen = zip(self.axes, point, strict=True)
        parameters = dict(sorted((name, axis.values[at]) for axis, at in chosen for name in axis.name.split("=")))
        return self.subject.rejection(parameters, self.architecture) or parameters

    def first_points(self, size: SizeKey, compute_units: int) -> Sequence[Point]:
        usual = _usual_xgemm_sets(size, compute_units) if self.subject.family.id == "xgemm" else []
        starts = [self.contest.baseline, *usual]
        return [point for each in filter(None, starts) if (point := self._point_of(each))]

    @property
    def _tier(self) -> int:
        return _TIERS.get(self.subject.family.id, 0)

    def _point_of(self, parameters: Json) -> Point | None:
        values = [parameters[axis.name.partition("=")[0]] for axis in self.axes]
        if all(value in axis.values for axis, value in zip(self.axes, values, strict=True)):
            return tuple(axis.values.index(value) for axis, value in zip(self.axes, values, strict=True))
        return None


def every_solution(subject: Subject, architecture: Architecture) -> list[Json] | None:
    """Lists the sets that pass the rules on a device. Returns None for a family that has too many to search whole."""
    spaces = [ClblastSpace(subject, variation, (), architecture) for variation in subject.family.variations]
    if not all(space.exhaustive for space in spaces):
        return None
    solutions = (
        space.solution(point)
        for space in spaces
        for point in itertools.product(*(range(len(axis.values)) for axis in space.axes))
    )
    return [each for each in solutions if not isinstance(each, Rejection)]


def _usual_xgemm_sets(size: SizeKey, compute_units: int) -> list[Json]:
    """Suggests sets with the largest tile that fills the device, 64 or 128 accumulators and wide loads."""
    m, n, batch, _ = size
    tile = next((side for side in (128, 64) if m * n * batch >= side * side * compute_units), 32)
    groups = (tile // 8, tile // 8), (tile // 16, tile // 8), (tile // 8, tile // 16), (8, 8)
    sets = []
    for (along_m, along_n), in_registers in itertools.product(groups, (0, 1)):
        shape = {"MWG": tile, "NWG": tile, "MDIMA": along_m, "MDIMC": along_m, "NDIMB": along_n, "NDIMC": along_n}
        staging = dict.fromkeys(("SA", "SB", "STRM", "STRN"), 1 - in_registers)
        depth = {"KREG": 4, "KWG": 1, "KWI": 1} if in_registers else {"KREG": 1, "KWG": 16, "KWI": 2}
        sets.append(shape | staging | depth | {"GEMMK": in_registers, "VWM": 4, "VWN": 4})
    return sets
