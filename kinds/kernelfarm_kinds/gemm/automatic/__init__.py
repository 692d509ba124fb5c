"""The spaces that the farm picks when it is given only a problem type and sizes."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

from kernelfarm_kinds.gemm.automatic.estimate import estimated_cycles
from kernelfarm_kinds.gemm.automatic.families import families
from kernelfarm_kinds.gemm.automatic.quantised_families import quantised_families
from kernelfarm_kinds.gemm.automatic.traits import Traits, traits_of
from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.promises import broken_promise
from kernelfarm_kinds.gemm.quantised_tiling import tiling_of
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_kinds.gemm.space import GemmSpace
from kernelfarm_kinds.gemm.tiling import Tiling
from kernelfarm_shared.architectures import Architecture, KernelPath
from kernelfarm_shared.spaces import Point, SizeKey

# Spaces are chosen before the device is known.
_USUAL_COMPUTE_UNITS = 128
# Estimates are rough, so a family stays unless its best is this much slower than another's.
_HOPELESS = 1.5
_LARGE_INPUT_BYTES = 3 << 20
_FIRST_STARTS = 14
# The estimate guesses better than a model that has seen few times, so its further favourites come before the model's.
_MOST_STARTS = 48
_PLAUSIBLE = 1.25
_MOST_STARTS_OF_ONE_TILE = 3
_STARTS_WITH_NEIGHBOURS = 2
_LARGEST_CACHE_BYTES = 128 << 20


@dataclass(frozen=True)
class AutomaticSpace(GemmSpace):
    """One family's space. Its axes are the tile, the split of K, and others that list their likeliest value first."""

    def first_points(self, size: SizeKey, compute_units: int) -> Sequence[Point]:
        ranked, uses = self.ranked(Size.of(self.problem_type, size), compute_units), Counter[int]()
        starts: list[Point] = []
        for cycles, point in ranked:
            if len(starts) >= (_MOST_STARTS if cycles <= _PLAUSIBLE * ranked[0][0] else _FIRST_STARTS):
                break
            uses[point[0]] += 1
            if uses[point[0]] <= _MOST_STARTS_OF_ONE_TILE:
                starts.append(point)
        nearby = (each for start in starts[:_STARTS_WITH_NEIGHBOURS] for each in self.neighbours(start))
        runnable = (each for each in nearby if isinstance(self.resolve(each), Solution))
        return list(dict.fromkeys([*starts[:_FIRST_STARTS], *runnable, *starts[_FIRST_STARTS:]]))

    def for_warm_cache(self) -> Self:
        """Leaves out evict-first loads, unless no size's operands can stay in the cache anyway.

        Whether they stay there with such loads depends on what ran before, so no one time would be right.
        """
        element_bytes = self.problem_type.weight_bits / 8 or self.problem_type.data_type.bytes
        sizes = (Size.of(self.problem_type, each) for each in self.sizes)
        if all(max(each.m, each.n) * each.k * each.batch * element_bytes > _LARGEST_CACHE_BYTES for each in sizes):
            return self
        return replace(self, axes=[each for each in self.axes if each.name != "ReadOnce"])

    def ranked(self, size: Size, compute_units: int) -> list[tuple[float, Point]]:
        return sorted(
            (estimated_cycles(tiling, size, compute_units), point)
            for point, tiling in self._starts
            if not broken_promise(self.problem_type, tiling.solution, size)
        )

    @cached_property
    def _starts(self) -> list[tuple[Point, Tiling]]:
        return list(self._each_start())

    @cached_property
    def _sample(self) -> Tiling | None:
        """Any one of its kernels. They all have the same path, and read their operands in the same way."""
        return next((tiling for _, tiling in self._each_start()), None)

    def _each_start(self) -> Iterator[tuple[Point, Tiling]]:
        found: set[Solution] = set()
        for tile, split in itertools.product(*(range(len(axis.values)) for axis in self.axes[:2])):
            likeliest = (tile, split, *[0] * (len(self.axes) - 2))
            for point in itertools.chain([likeliest], self.neighbours(likeliest)):
                if isinstance(solution := self.resolve(point), Solution):
                    if solution not in found:
                        found.add(solution)
                        yield point, tiling_of(self.problem_type, solution, self.architecture)
                    break

    def neighbours(self, point: Point) -> Iterator[Point]:
        for place, axis in enumerate(self.axes[2:], start=2):
            for index in range(len(axis.values)):
                if index != point[place]:
                    yield *point[:place], index, *point[place + 1 :]


def automatic_spaces(
    problem_type: ProblemType, sizes: Sequence[SizeKey], architecture: Architecture
) -> list[GemmSpace]:
    """Returns a space for each family of kernels that could win. Sizes with the same traits share their spaces."""
    served: defaultdict[tuple[Traits, int], list[SizeKey]] = defaultdict(list)
    for key in sizes:
        size = Size.of(problem_type, key)
        traits = traits_of(problem_type, size)
        # These traits only add to wgmma's kernels. Its usual ones are enough to compare the families.
        plain = traits._replace(ragged_n=False, across_lines=False, long_k=False)
        for family in _promising(problem_type, architecture, plain, *map(_roughly, key[:4])):
            served[traits, family].append(key)
    return [
        AutomaticSpace(problem_type, architecture, keys, axes, exhaustive=False)
        for (traits, family), keys in served.items()
        for axes in [_spaces(problem_type, architecture, traits)[family].axes]
    ]


@lru_cache(maxsize=256)
def _spaces(problem_type: ProblemType, architecture: Architecture, traits: Traits) -> list[AutomaticSpace]:
    found = (quantised_families if problem_type.is_quantised else families)(problem_type, architecture, traits)
    return [AutomaticSpace(problem_type, architecture, (), axes) for axes in found]


@lru_cache(maxsize=4096)
def _promising(problem_type: ProblemType, architecture: Architecture, traits: Traits, *sides: int) -> list[int]:
    size, units = Size.of(problem_type, sides), 8 if architecture.cpu else _USUAL_COMPUTE_UNITS
    spaces = _spaces(problem_type, architecture, traits)
    samples = {family: space._sample for family, space in enumerate(spaces) if space._sample}
    if _is_for_warpgroups(traits, size, samples.values()):
        samples = {family: each for family, each in samples.items() if _rivals_warpgroups(each, size)}
    # To estimate a family's thousand kernels takes a while.
    if len(samples) == 1:
        return list(samples)
    cycles = {family: min(estimated_cycles(x, size, units) for _, x in spaces[family]._starts) for family in samples}
    # The architecture does not say how fast a card is in double, so floats on mma rule out no other family.
    is_float = problem_type.scalars.a is Scalar.FLOAT
    sure = (
        each for family, each in cycles.items() if not (is_float and samples[family].solution.path is KernelPath.MMA)
    )
    best = min(sure, default=math.inf)
    hopeful = (family for family, each in cycles.items() if each <= _HOPELESS * best)
    return sorted(hopeful, key=cycles.__getitem__)


def _input_bytes(problem_type: ProblemType, size: Size) -> int:
    return (size.m + size.n) * size.k * size.batch * problem_type.data_type.bytes


def _is_for_warpgroups(traits: Traits, size: Size, samples: Iterable[Tiling]) -> bool:
    """Says whether wgmma can read large inputs as they lie. The other families then take 1.2 to 4 times as long."""
    return not traits.short_k and any(
        each.solution.path is KernelPath.WGMMA
        and not (each.repacked or each.problem_type.is_quantised)
        and _input_bytes(each.problem_type, size) >= _LARGE_INPUT_BYTES
        for each in samples
    )


def _rivals_warpgroups(tiling: Tiling, size: Size) -> bool:
    """Kernels without local memory start sooner, and keep up with the memory if a side is very short."""
    longest_side = 8 if _input_bytes(tiling.problem_type, size) < 3 * _LARGE_INPUT_BYTES else 2
    is_direct_enough = tiling.solution.bypass_lds and min(size.m, size.n) <= longest_side
    return is_direct_enough or tiling.solution.path is KernelPath.WGMMA


def _roughly(side: int) -> int:
    """Rounds up to two significant bits, so that thousands of sizes need few estimates."""
    unit = 1 << max(side.bit_length() - 2, 0)
    return -(-side // unit) * unit
