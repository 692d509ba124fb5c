"""NumPy's types by their names. ml_dtypes has the narrow floats, and takes most of a second to import."""

from importlib import import_module
from typing import Any

import numpy as np

_NARROW_FLOATS = "bfloat", "float8"


def dtype_named(name: str) -> np.dtype[Any]:
    if name.startswith(_NARROW_FLOATS):
        import_module("ml_dtypes")
    return np.dtype(name)


def float_limits(dtype: np.dtype[Any]) -> Any:
    return (import_module("ml_dtypes") if dtype.name.startswith(_NARROW_FLOATS) else np).finfo(dtype)
