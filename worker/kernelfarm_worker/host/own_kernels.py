"""Where users' own kernels run: for other people's, in confined processes that serve one job each."""

import logging
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from kernelfarm_kinds.registry import kind_named
from kernelfarm_runtime.backend import Binary
from kernelfarm_runtime.binary_cache import BinaryCache
from kernelfarm_shared.architectures import KernelPath
from kernelfarm_shared.canonical import digest
from kernelfarm_shared.protocol import Batch
from kernelfarm_worker.building.compilers import CompilePool
from kernelfarm_worker.confinement.policy import Confinement
from kernelfarm_worker.host.data_cache import DataCache
from kernelfarm_worker.host.devices import Device, Enclosure
from kernelfarm_worker.host.proofs import ProofFailed, ProofKernel
from kernelfarm_worker.lister import Lister
from kernelfarm_worker.processes import DRIVER_VARIABLES, Child, ChildLost
from kernelfarm_worker.sandbox.sandbox import Sandbox

_LISTING_SECONDS = 120

log = logging.getLogger(__name__)


class CannotConfine(Exception):
    """Its text says what stands in the way."""


def host_confinement(private: Iterable[Path]) -> Confinement:
    """Returns what this host's confined processes need. Raises CannotConfine if that would show a private path."""
    child = Child(Lister, DRIVER_VARIABLES)
    try:
        confinement = Confinement(tuple(child.call(_LISTING_SECONDS, Lister.paths_in_use)))
    except ChildLost as loss:
        raise CannotConfine(f"the drivers' files cannot be listed: {loss}") from None
    finally:
        child.stop()
    for path in private:
        if folder := confinement.folder_that_shows(path):
            raise CannotConfine(f"kernels could read {path}, as compilers need all of {folder}. Move it out of there")
    return confinement


def confining(device: Device, confinement: Confinement, compilers: int) -> Device:
    """Returns the device with an environment for other people's kernels, once a kernel has run confined on it."""
    enclosure = Enclosure(confinement, compilers)
    with closing(_enclosed(device, enclosure, ())) as enclosed:
        try:
            enclosed.sandbox.start()
            ProofKernel(KernelPath.VECTOR, device.environment.architecture, enclosed.pool).prove(enclosed.sandbox)
            return replace(device, own_kernels=enclosed.taking_own_kernels().own_kernels, enclosure=enclosure)
        except (ProofFailed, ChildLost) as failure:
            raise CannotConfine(f"no kernel runs confined on {device.environment.device_model}: {failure}") from None


def offering_own_kernels(devices: Sequence[Device], private: Iterable[Path]) -> list[Device]:
    """Returns the devices. Those on which confinement works take users' kernels, and the log says why others do not."""

    def refuse(reason: CannotConfine) -> None:
        log.error("--own-kernels has no effect, and users' kernels are left to other workers: %s", reason)

    def offering(device: Device) -> Device:
        try:
            # Each card may work for another job, so cards cannot share these compilers.
            return confining(device, confinement, max(1, device.pool.size // cards_of_pool[device.pool]))
        except CannotConfine as reason:
            refuse(reason)
            return device

    try:
        confinement = host_confinement(private)
    except CannotConfine as reason:
        refuse(reason)
        return list(devices)
    cards_of_pool = Counter(device.pool for device in devices)
    with ThreadPoolExecutor(len(devices)) as threads:
        return list(threads.map(offering, devices))


class _BinariesOfJob(BinaryCache):
    """A compiler that one job has taken over may give any binary for any source, so no other job gets it."""

    def __init__(self, data_folder: Path, environment_id: str, job: int | str) -> None:
        super().__init__(data_folder, environment_id)
        self._job = job

    def get(self, kernel_hash: str) -> Binary | None:
        return super().get(digest([self._job, kernel_hash]))

    def put(self, kernel_hash: str, binary: Binary) -> None:
        super().put(digest([self._job, kernel_hash]), binary)


class Workplaces:
    """Gives each batch of one device the processes that it runs in, and its cache of binaries."""

    def __init__(self, device: Device, data_folder: Path, data: DataCache) -> None:
        self._device = device
        self._data_folder = data_folder
        self._data = data
        self._cache = BinaryCache(data_folder, device.environment.id)
        # The processes that have handled a user's code, and the job and files that they may serve.
        self._used: Device | None = None
        self._tenant: tuple[int | str, set[Path]] | None = None

    @property
    def confined_processes(self) -> int:
        return self._used.sandbox.running + self._used.pool.processes if self._used and self._device.enclosure else 0

    def for_batch(self, batch: Batch) -> tuple[Device, BinaryCache]:
        device, kind = self._device, kind_named(batch.tasks[0].problem.kind)
        if not kind.runs_users_code:
            self.end_users_code()
            return device, self._cache
        environment = device.environment_for(batch.tasks[0].problem.kind)
        if not device.enclosure:
            self._used = device
            return device, BinaryCache(self._data_folder, environment.id)
        job = uuid.uuid4().hex if batch.job is None else batch.job
        files = {self._data.place_of(each) for task in batch.tasks for each in kind.data_digests(task.data)}
        if not (self._used and self._tenant and self._tenant[0] == job and files <= self._tenant[1]):
            self.end_users_code()
            device.sandbox.free_memory()
            self._used, self._tenant = _enclosed(device, device.enclosure, files), (job, files)
        return self._used, _BinariesOfJob(self._data_folder, environment.id, job)

    def end_users_code(self) -> None:
        """Ends the processes that a user's kernel may have damaged or left busy, so that the card gets no blame."""
        if self._used and self._device.enclosure:
            self._used.close()
        elif self._used:
            self._used.sandbox.close()
        self._used = None

    def prune_binaries(self) -> None:
        self._cache.prune()
        if self._device.own_kernels:
            BinaryCache(self._data_folder, self._device.own_kernels.id).prune()


def _enclosed(device: Device, enclosure: Enclosure, files: Iterable[Path]) -> Device:
    """Returns the device with a confined sandbox and compilers of its own. Only the sandbox can read the files."""
    return replace(
        device,
        sandbox=Sandbox(device.listing, for_users=True, confinement=enclosure.confinement.also_reading(files)),
        pool=CompilePool(device.listing, enclosure.compilers, for_users=True, confinement=enclosure.confinement),
    )
