"""Finds the fastest correct GPU kernel for each matrix product."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelfarm.client import Client, FarmError

__all__ = ["Client", "FarmError"]


def __getattr__(name: str) -> Any:
    # Imported on first use, which keeps `kernelfarm --help` quick.
    if name in __all__:
        from kernelfarm import client

        return getattr(client, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
