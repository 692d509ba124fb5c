"""Asks the host's drivers what they have. It lives in a child process, as the worker itself never loads a driver."""

from kernelfarm_runtime.listing import Listing
from kernelfarm_runtime.opencl.devices import listings


class Lister:
    def __init__(self) -> None:
        self._listings = listings()

    def listings(self) -> list[Listing]:
        return self._listings
