"""The fewest kernels with which no tuned size loses more than a given share of its speed."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from kernelfarm_kinds.releases.tables import Row, Table

Key = TypeVar("Key", bound=Hashable)

# After this many branches the best cover so far stands. A count, unlike a time, gives the same answer everywhere.
_MOST_BRANCHES = 2000


def fewest(times: Sequence[Mapping[Key, float]], most_loss: float) -> list[Key]:
    """Chooses a kernel for each size, using as few as it can. `times` has each size's measured kernels."""
    kernels = list(dict.fromkeys(key for each in times for key in each))
    if not kernels:
        return []
    measured = np.array([[each.get(key, np.inf) for key in kernels] for each in times])
    losses = 1 - measured.min(axis=1, keepdims=True) / measured
    serves = losses <= most_loss + 1e-12
    # Among covers of one count, those of kernels that lose little. Together these terms stay below 1.
    costs = 1 + losses.mean(axis=0) / (len(kernels) + 1)
    cover = LinearConstraint(np.unique(serves, axis=0).astype(float), lb=1)
    found = milp(
        costs,
        constraints=cover,
        integrality=np.ones(len(kernels), int),
        bounds=Bounds(0, 1),
        options={"node_limit": _MOST_BRANCHES},
    )
    kept = np.ones(len(kernels), bool) if found.x is None else found.x > 0.5
    return [kernels[at] for at in np.where(kept, measured, np.inf).argmin(axis=1)]


def shrunk(table: Table, most_loss: float) -> Table:
    chosen = fewest([row.times_ns for row in table.rows], most_loss)
    kept = {*chosen, table.general}

    def moved(row: Row, kernel: str) -> Row:
        time_ns = row.times_ns[kernel]
        others = {key: time for key, time in row.times_ns.items() if key in kept and key != kernel}
        high_ns = row.high_ns + time_ns - row.time_ns
        return row.model_copy(update={"kernel": kernel, "time_ns": time_ns, "high_ns": high_ns, "others_ns": others})

    kernels = {key: each for key, each in table.kernels.items() if key in kept}
    return table.model_copy(update={"rows": tuple(map(moved, table.rows, chosen)), "kernels": kernels})
