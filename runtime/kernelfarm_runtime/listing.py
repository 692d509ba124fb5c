"""What a runtime says about a device, and the architecture and environment that follow from it."""

import platform
from dataclasses import dataclass

from kernelfarm_shared.architectures import GENERIC, Architecture, KernelPath, known_architecture, nvidia_architecture
from kernelfarm_shared.environment import Environment

CPU_SLOT = "cpu"


def is_mig_instance(name: str) -> bool:
    """Returns whether a device's name, such as `NVIDIA A100-SXM4-40GB MIG 1g.5gb`, is that of a part of a card."""
    return " MIG " in name


@dataclass(frozen=True)
class Listing:
    """One device as one runtime lists it."""

    platform_index: int
    device_index: int
    platform: str
    platform_version: str
    name: str
    type: str
    slot: str
    driver: str
    language: str
    compute_units: int
    memory_bytes: int
    largest_buffer_bytes: int
    cache_bytes: int
    local_memory_bytes: int
    max_threads: int
    extensions: frozenset[str]
    # Only NVIDIA's cards have one.
    compute_capability: tuple[int, int] | None
    # Such as `gfx942:sramecc+:xnack-`. Only AMD's own runtime gives one.
    amd_target: str = ""

    @property
    def nvidia_address(self) -> str | None:
        """Returns the PCI address of an NVIDIA card. That of a MIG instance is its parent's."""
        return self.slot.partition("-")[0] if self.compute_capability else None

    @property
    def cuda_card(self) -> str | int:
        """Returns what CUDA knows the card by: its address, or for a MIG instance its number among the visible ones."""
        return self.slot if self.slot == self.nvidia_address else self.device_index

    def environment(self, architecture: Architecture) -> Environment:
        return Environment(
            device_model=self.name[:200],
            device_type=self.type,
            compute_units=self.compute_units,
            os=f"{platform.system()} {platform.machine()}",
            driver=self.driver[:200],
            compiler=f"{self.platform_version}; {self.language}"[:400],
            architecture=architecture,
        )

    def claimed_architecture(self) -> Architecture:
        """Returns the device's named architecture, narrowed to what the runtime reports. No kernel has proved it."""
        if self.compute_capability:
            named = nvidia_architecture(*self.compute_capability)
        else:
            named = known_architecture(self.amd_target) or GENERIC
        narrowed = {
            "cpu": self.type == "cpu",
            "max_threads": min(named.max_threads, self.max_threads),
            "double": "cl_khr_fp64" in self.extensions,
            # NVIDIA compiles half arithmetic without advertising it.
            "native_half": "cl_khr_fp16" in self.extensions or bool(self.compute_capability and named.native_half),
        }
        return self.with_paths(named.model_copy(update=narrowed), named.paths)

    def with_paths(self, architecture: Architecture, paths: tuple[KernelPath, ...]) -> Architecture:
        local_bytes = architecture.local_memory_bytes
        # Only the wgmma proof shows that a kernel may have more local memory than the runtime reports.
        if KernelPath.WGMMA not in paths:
            local_bytes = min(local_bytes, self.local_memory_bytes)
        return architecture.model_copy(update={"paths": paths, "local_memory_bytes": local_bytes})
