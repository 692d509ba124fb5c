"""What the makers of some cards publish about their limits."""

from collections.abc import Mapping
from typing import NamedTuple

from kernelfarm_shared.environment import Environment


class DataSheet(NamedTuple):
    compute_units: int
    # Of its memory, in GB/s.
    bandwidth: float
    # Dense GFLOPS by the type of A and B, with tensor cores where they take it. X is TF32.
    peaks: Mapping[str, float]


_HOPPER_SXM = {"S": 66_900, "D": 66_900, "X": 494_700, "H": 989_400, "B": 989_400} | dict.fromkeys(
    ("F8", "B8", "F8B8", "B8F8", "I8"), 1_978_900
)
# By the name that the driver gives.
DATA_SHEETS = {
    "NVIDIA H100 80GB HBM3": DataSheet(132, 3350, _HOPPER_SXM),
    "NVIDIA H200": DataSheet(132, 4800, _HOPPER_SXM),
}


def data_sheet_of(environment: Environment) -> DataSheet | None:
    """Returns None for an unknown card, and for a partition of a known one."""
    sheet = DATA_SHEETS.get(environment.device_model)
    return sheet if sheet and sheet.compute_units == environment.compute_units else None
