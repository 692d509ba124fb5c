"""`Client.housekeeping`: deleting, retiring and pruning, with the methods that the server has for its own."""

import httpx

from kernelfarm.connection import Connection, Model
from kernelfarm_shared.removals import JobDeletion, Pruning, Retirement


class RemoteHousekeeping:
    """With `dry_run`, each method only says what it would do."""

    def __init__(self, farm: Connection) -> None:
        self._farm = farm

    def delete_job(self, job_id: int, *, dry_run: bool) -> JobDeletion:
        return self._ask(JobDeletion, "DELETE", f"/jobs/{job_id}", dry_run=dry_run)

    def retire_device(self, device_id: int, *, dry_run: bool) -> Retirement:
        return self._ask(Retirement, "POST", f"/devices/{device_id}/retire", dry_run=dry_run)

    def prune(self, older_than: str, *, dry_run: bool) -> Pruning:
        return self._ask(Pruning, "POST", "/prunings", older_than=older_than, dry_run=dry_run)

    def _ask(self, model: type[Model], method: str, path: str, **params: object) -> Model:
        # The answer comes when the work is done, which may take long on a large farm.
        return self._farm.fetch_once(model, method, path, params=params, timeout=httpx.Timeout(None, connect=5))
