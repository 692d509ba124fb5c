"""The devices of this host on which a kernel has been built, run and found correct."""

import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from kernelfarm_kinds.registry import kind_named
from kernelfarm_runtime.listing import Listing
from kernelfarm_shared.environment import Environment, slug
from kernelfarm_worker.benches.clblast.library import ClblastMissing
from kernelfarm_worker.building.compilers import CompilePool, pool_size
from kernelfarm_worker.confinement.policy import Confinement
from kernelfarm_worker.host.proofs import ProofFailed, ProofKernel, prove
from kernelfarm_worker.lister import Lister
from kernelfarm_worker.processes import DRIVER_VARIABLES, Child, ChildLost
from kernelfarm_worker.sandbox.sandbox import Sandbox

_LISTING_SECONDS = 120
_TYPE_ORDER = ("gpu", "other", "cpu")
_WHAT_TO_INSTALL = (
    "For a GPU, install its maker's driver with OpenCL. For a CPU, install PoCL (Debian and Ubuntu: "
    "'apt install pocl-opencl-icd'), or Intel's runtime, whose licence is proprietary: "
    "'pip install kernelfarm[cpu]' or 'uv sync --extra cpu'"
)

log = logging.getLogger(__name__)


class NoDeviceError(Exception):
    """Its text says what was found, and what to install."""


@dataclass(frozen=True)
class Enclosure:
    """How a device runs the kernels of other people than the worker's own user."""

    confinement: Confinement
    compilers: int


@dataclass(frozen=True)
class Device:
    """Its processes start when they are first needed, and `run_worker` ends them."""

    environment: Environment
    slot: str
    memory_bytes: int
    listing: Listing = field(repr=False)
    calibration_kernel: ProofKernel = field(repr=False, compare=False)
    sandbox: Sandbox = field(repr=False, compare=False)
    # Devices of one model share a pool.
    pool: CompilePool = field(repr=False, compare=False)
    # The same device with CLBlast. Without that library, `why_no_clblast` says what to do.
    clblast: Environment | None = field(default=None, repr=False, compare=False)
    why_no_clblast: str = field(default="", repr=False, compare=False)
    # The same device for users' own kernels, if it takes them.
    own_kernels: Environment | None = field(default=None, repr=False, compare=False)
    # Without one, they run in the device's own processes, with all of the user's rights.
    enclosure: Enclosure | None = field(default=None, repr=False, compare=False)

    @property
    def environments(self) -> tuple[Environment, ...]:
        return tuple(filter(None, (self.environment, self.clblast, self.own_kernels)))

    def environment_for(self, kind: str) -> Environment:
        for each in self.environments:
            if kind_named(kind).runs_in(each):
                return each
        if not kind_named(kind).runs_users_code:
            raise NoDeviceError(self.why_no_clblast)
        if not self.listing.compute_capability:
            raise NoDeviceError(
                f"a kernel in CUDA C++ needs an NVIDIA card, and the device is {self.environment.device_model}. "
                "Run it on a host or a farm that has one, or write it in OpenCL C"
            )
        raise NoDeviceError(
            "a kernel in CUDA C++ needs NVRTC, which this host lacks. Install the CUDA toolkit, "
            "or run 'pip install kernelfarm[cuda]' or 'uv sync --extra cuda'"
        )

    def taking_own_kernels(self) -> "Device":
        """Returns the device with an environment for users' kernels, as its sandbox sees it."""
        return replace(self, own_kernels=self.listing.environment(self.sandbox.user_kernel_architecture()))

    def close(self) -> None:
        self.sandbox.close()
        self.pool.close()


def listed_devices(text: str | None = None) -> list[Listing]:
    """Returns what the runtimes list, GPUs first and with no probe. Raises NoDeviceError."""
    return _matching(_listings(), text)


def usable_devices(text: str | None = None) -> list[Device]:
    """Returns GPUs first. `text` picks devices by a part of their name, runtime or slot, or by `cpu` or `gpu`."""
    failures: list[str] = []
    devices = _probe(listed_devices(text), failures, for_work=False)
    for device in devices:
        device.close()
    return _unless_none(devices, failures)


def devices_to_tune_on(text: str | None = None, *, for_users: bool = False) -> list[Device]:
    """Returns every card of the first usable model, with the probe's processes kept and the compilers already starting.

    That saves seconds on a GPU. Hand them to `run_worker`, or close them. Devices `for_users` take users' kernels and
    no others, which spares them most of the probe.
    """
    listings = listed_devices(text)
    failures: list[str] = []
    for model in dict.fromkeys(map(_model, listings)):
        if devices := _probe(
            [each for each in listings if _model(each) == model], failures, for_work=True, for_users=for_users
        ):
            return _unless_none(devices, failures)
    return _unless_none([], failures)


def _listings() -> list[Listing]:
    child = Child(Lister, DRIVER_VARIABLES)
    try:
        listings = child.call(_LISTING_SECONDS, Lister.listings)
    except ChildLost as loss:
        raise NoDeviceError(f"OpenCL cannot list its devices: {loss}. {_WHAT_TO_INSTALL}") from None
    finally:
        child.stop()
    if not listings:
        raise NoDeviceError(f"no OpenCL device was found. {_WHAT_TO_INSTALL}")
    return sorted(listings, key=_preference)


def _preference(listing: Listing) -> tuple[int, bool, int]:
    """Puts a card's own runtime before one such as rusticl, which lists the same card without its matrix cores."""
    is_own = bool(listing.compute_capability or listing.amd_target)
    return _TYPE_ORDER.index(listing.type), not is_own, -listing.compute_units


def _matching(listings: list[Listing], text: str | None) -> list[Listing]:
    if not text:
        return listings
    if text.lower() in _TYPE_ORDER:
        found = [each for each in listings if each.type == text.lower()]
    else:
        found = [each for each in listings if any(slug(text) in slug(name) for name in _names(each))]
    if not found:
        choices = ", ".join(dict.fromkeys(f"{each.name} ({each.slot})" for each in listings))
        raise NoDeviceError(f"no device matches {text!r}. This host has: {choices}")
    return found


def _names(listing: Listing) -> Iterable[str]:
    return listing.name, listing.slot, listing.platform, listing.platform_version


def _model(listing: Listing) -> tuple[str, str, int]:
    return listing.name, listing.platform_version, listing.compute_units


def _probe(
    listings: Sequence[Listing], failures: list[str], *, for_work: bool, for_users: bool = False
) -> list[Device]:
    """A device that several runtimes list counts once, under the first that passes."""
    cards = {_model(each): each for each in reversed(listings) if each.type != "cpu"}
    pools: dict[tuple[str, str, int], CompilePool] = {}
    for each in listings:
        size = pool_size(each) if each.type == "cpu" else max(1, pool_size(each) // len(cards))
        pools.setdefault(_model(each), CompilePool(each, size, for_users=for_users))

    def first_usable(slot: str) -> Device | None:
        for listing in (each for each in listings if each.slot == slot):
            sandbox, pool = Sandbox(listing, for_users=for_users), pools[_model(listing)]
            sandbox.start()
            if for_work and listing.type != "cpu":
                pool.start_all()
            try:
                proved = prove(listing, sandbox, pool, vector_only=for_users)
            except (ProofFailed, ChildLost) as failure:
                sandbox.close()
                failures.append(f"{listing.name} ({listing.platform}) fails the probe: {failure}")
            else:
                environment = listing.environment(proved.architecture)
                device = Device(environment, slot, listing.memory_bytes, listing, proved.kernel, sandbox, pool)
                if for_users:
                    return device.taking_own_kernels()
                try:
                    return replace(device, clblast=listing.environment(sandbox.clblast_architecture()))
                except ClblastMissing as error:
                    return replace(device, why_no_clblast=str(error))
        return None

    slots = dict.fromkeys(each.slot for each in listings)
    with ThreadPoolExecutor(len(slots)) as threads:
        devices = [device for device in threads.map(first_usable, slots) if device]
    for pool in set(pools.values()) - {device.pool for device in devices}:
        pool.close()
    return devices


def _unless_none(devices: list[Device], failures: list[str]) -> list[Device]:
    if not devices:
        raise NoDeviceError("\n".join(["no OpenCL device is usable.", *failures, _WHAT_TO_INSTALL]))
    for failure in failures:
        log.warning("%s; it is left out", failure)
    return devices
