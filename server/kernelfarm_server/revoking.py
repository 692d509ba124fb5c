"""Revokes kernels, lists the revocations, and undoes them."""

import sqlalchemy as sa

from kernelfarm_kinds.gemm.problem_type import KIND, ProblemType
from kernelfarm_kinds.releases.general import general_kernels
from kernelfarm_kinds.releases.views import Revocation, RevocationRequest
from kernelfarm_server.access import Caller
from kernelfarm_server.errors import Forbidden, NotFound
from kernelfarm_server.store import devices, revocations
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import DEFAULT_PROJECT
from kernelfarm_shared.spaces import Problem
from kernelfarm_shared.views import Role


def revoke(database: Database, caller: Caller, asked: RevocationRequest) -> Revocation:
    """Revokes a kernel for the whole farm. Only an admin may revoke one that anyone else relies on."""
    with database.read() as connection:
        found = revocations.kernels_starting(connection, asked.kernel)
        if not found:
            raise NotFound(f"no race and no release has a kernel {asked.kernel}")
        kernel_hash = _only(found, asked.kernel)
        if caller.role is not Role.ADMIN and (others := _relied_on_by_others(connection, caller, kernel_hash)):
            raise Forbidden(f"kernel {kernel_hash[:12]} {others}, so only an admin may revoke it")
    with database.write() as connection:
        return _view(connection, revocations.add(connection, kernel_hash, asked.reason, caller.name))


def every(database: Database) -> list[Revocation]:
    with database.read() as connection:
        return [_view(connection, row) for row in revocations.starting(connection, "")]


def restore(database: Database, caller: Caller, digits: str) -> Revocation:
    """Undoes a revocation, and returns it. Only an admin may undo another's."""
    with database.write() as connection:
        found = {row.kernel_hash: row for row in revocations.starting(connection, digits)}
        if not found:
            raise NotFound(f"no kernel {digits} is revoked. 'kernelfarm release revocations' lists those that are")
        row = found[_only(list(found), digits)]
        if caller.role is not Role.ADMIN and row.owner != caller.name:
            raise Forbidden(f"{row.owner} revoked this kernel, so only they or an admin may restore it")
        revocations.remove(connection, row.kernel_hash)
        return _view(connection, row)


def _only(hashes: list[str], digits: str) -> str:
    if len(hashes) > 1:
        raise InputError(f"{len(hashes)} kernels begin with {digits}. Give the whole hash")
    return hashes[0]


def _relied_on_by_others(connection: sa.Connection, caller: Caller, kernel_hash: str) -> str | None:
    """Returns how others than the caller rely on the kernel, if they do."""
    races = revocations.races_with(connection, kernel_hash)
    if not races or any(_is_general(connection, row, kernel_hash) for row in races):
        return "is a general kernel, which every export of its type needs"
    owners = {row.owner for row in races} | revocations.owners_of_releases_with(connection, kernel_hash)
    others = sorted(owners - {caller.name, None})
    return f"is in a job or a release of {others[0]}" if others else None


def _is_general(connection: sa.Connection, race: Row, kernel_hash: str) -> bool:
    if race.kind != KIND:
        return False
    problem_type = ProblemType.from_problem(Problem(kind=race.kind, name=race.name, definition=race.definition))
    architecture = devices.environment(connection, race.environment_id).architecture
    return any(kernel.hash == kernel_hash for _, kernel in general_kernels(problem_type, architecture))


def _view(connection: sa.Connection, row: Row) -> Revocation:
    holders = revocations.releases_with(connection, row.kernel_hash)
    return Revocation(
        kernel=row.kernel_hash, releases=holders.get(DEFAULT_PROJECT, []), releases_by_project=holders, **row._asdict()
    )
