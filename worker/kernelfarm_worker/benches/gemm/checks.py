"""Makes the cases of a product and their references. That needs no device, so it is done ahead, on other cores."""

from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kernelfarm_kinds.gemm.experts import typical_ends, uneven_ends
from kernelfarm_kinds.gemm.timed_data import TimedData
from kernelfarm_worker.benches.gemm import quantised
from kernelfarm_worker.benches.gemm.cases import (
    Case,
    exact_case,
    extreme_cases,
    in_place,
    real_case,
    with_ends,
    without_c,
)
from kernelfarm_worker.benches.gemm.product import Product
from kernelfarm_worker.benches.gemm.reference import Reference, reference_for
from kernelfarm_worker.benches.gemm.timed_case import timed_case

_THREADS = 3
# A finalist's check with this seed spreads a grouped product's columns as they are timed. The others are uneven.
_SEED_OF_TIMED_SPREAD = 2
# A job comes back to each of its sizes many times. This much of the host's memory keeps their cases.
_MOST_BYTES = 1 << 30

Made = TypeVar("Made")


class Check(NamedTuple):
    case: Case
    reference: Reference


class HostData:
    """Each method starts the work if it is not under way, and returns at once."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS)
        self._made: OrderedDict[tuple[Any, ...], Future[Any]] = OrderedDict()

    def timed(self, product: Product, data: TimedData) -> Future[Case]:
        if product.problem_type.is_quantised:
            return self._started(quantised.timed_case, product)
        return self._started(timed_case, product, data)

    def exact_check(self, product: Product) -> Future[Check]:
        return self._started(_check, product, exact_case, 1)

    def real_check(self, product: Product) -> Future[Check]:
        return self._started(_check, product, real_case, 1)

    def finalist_checks(self, product: Product, data: TimedData) -> list[Future[Check]]:
        is_in_place = data.c_equals_d and product.size.c == product.size.d
        second = _exact_in_place if is_in_place else exact_case
        return [self._started(_check, product, second, 2), self._started(_check, product, _exact_without_c, 3)]

    def _started(self, make: Callable[..., Made], *arguments: Any) -> Future[Made]:
        if (key := (make, *arguments)) not in self._made:
            self._forget_oldest()
            self._made[key] = self._threads.submit(partial(make, *arguments))
        self._made.move_to_end(key)
        return self._made[key]

    def _forget_oldest(self) -> None:
        held = sum(map(_bytes, self._made.values()))
        while held > _MOST_BYTES:
            held -= _bytes(self._made.popitem(last=False)[1])


def extreme_checks(product: Product, exact: Check) -> list[Check]:
    make = quantised.extreme_cases if product.problem_type.is_quantised else extreme_cases
    return [Check(case, exact.reference) for case in make(product, exact.case)]


def _check(product: Product, make_case: Callable[[Product, int], Case], seed: int) -> Check:
    if product.problem_type.is_quantised:
        return Check(*_QUANTISED[make_case](product, seed))
    case, size = make_case(product, seed), product.size
    if product.problem_type.grouped:
        uneven = uneven_ends(size.n, size.batch, np.random.default_rng(seed))
        case = with_ends(case, typical_ends(size.n, size.batch) if seed == _SEED_OF_TIMED_SPREAD else uneven)
    return Check(case, reference_for(case, product, seed))


def _exact_in_place(product: Product, seed: int) -> Case:
    return in_place(exact_case(product, seed))


def _exact_without_c(product: Product, seed: int) -> Case:
    return without_c(exact_case(product, seed))


# Their cases and references are made together. Only a config can ask for C in D's place, and none has these types.
_QUANTISED: dict[Callable[[Product, int], Case], Callable[[Product, int], tuple[Case, Reference]]] = {
    exact_case: quantised.exact_check,
    real_case: quantised.real_check,
    _exact_without_c: partial(quantised.exact_check, reads_c=False),
}


def _bytes(made: Future[Check | Case]) -> int:
    if not made.done() or made.exception():
        return 0
    result = made.result()
    case, values = (result.case, result.reference.values.nbytes) if isinstance(result, Check) else (result, 0)
    return 2 * values + sum(each.table.nbytes + each.starts.nbytes for each in case.patterns.values())
