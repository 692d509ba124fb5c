"""What a spare child process imports while it waits for its work: the code and the drivers that every one needs."""

import kernelfarm_worker.building.compilers
import kernelfarm_worker.sandbox.runner  # noqa: F401
from kernelfarm_runtime.opencl.devices import listings

listings()
