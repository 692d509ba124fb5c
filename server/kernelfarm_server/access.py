"""Tokens, and the dashboard's sessions.

Tokens with the same name are the same person or host, so one can replace another.
"""

import hashlib
import secrets
from dataclasses import dataclass

from kernelfarm_server.errors import Forbidden, NotFound
from kernelfarm_server.store import sessions, tokens
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import parse_duration
from kernelfarm_shared.views import LOCAL_OWNER, NewToken, Role, TokenChange, TokenRequest, TokenView

SESSION_SECONDS = 7 * 86400


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    # None for someone who opens the database itself.
    token_id: int | None = None
    own_kernels: bool = False
    max_priority: int | None = None

    def require(self, *roles: Role) -> None:
        if self.role is not Role.ADMIN and self.role not in roles:
            raise Forbidden(f"this takes the role {' or '.join((*roles, Role.ADMIN))}, and the token has {self.role}")

    def require_owner_of(self, job: Row) -> None:
        if self.role is not Role.ADMIN and job.owner != self.name:
            raise Forbidden(f"job {job.id} belongs to {job.owner}")

    def require_own_kernels(self) -> None:
        if not self.own_kernels:
            raise Forbidden(
                "this token may not submit kernels of its own, which are code that workers run. "
                "An admin makes one that may with 'kernelfarm token create --own-kernels'"
            )

    def require_priority(self, priority: int) -> None:
        if self.max_priority is not None and priority > self.max_priority:
            raise Forbidden(
                f"priority {priority} is above this token's ceiling of {self.max_priority}. "
                "Lower it, or ask an admin to raise the ceiling with 'kernelfarm token limit'"
            )


# Whoever can open the database may do anything with it.
LOCAL_USER = Caller("local", Role.ADMIN, own_kernels=True)


def create_token(
    database: Database,
    name: str,
    role: Role,
    lifetime_seconds: float | None = None,
    *,
    own_kernels: bool = False,
    max_priority: int | None = None,
) -> str:
    """Makes a token, and returns its secret."""
    if not name.strip() or len(name) > 100 or not name.isprintable():
        raise InputError("a token's name must be 1 to 100 printable characters")
    if name.startswith(LOCAL_OWNER):
        raise InputError(f"names that begin with {LOCAL_OWNER!r} are kept for 'kernelfarm tune'. Choose another")
    if (own_kernels or max_priority is not None) and role not in (Role.SUBMITTER, Role.ADMIN):
        raise InputError(f"a {role} submits no jobs, so it takes neither the right to its own kernels nor a priority")
    secret = f"kf_{secrets.token_urlsafe(32)}"
    rights = {"role": role, "own_kernels": own_kernels, "max_priority": max_priority}
    with database.write() as connection:
        tokens.add(connection, lifetime_seconds, name=name, secret_hash=_hash(secret), **rights)
    return secret


class Tokens:
    """What an admin does with tokens, through the API or on the server's host."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, asked: TokenRequest) -> NewToken:
        lifetime = None if asked.expires is None else parse_duration(asked.expires)
        rights = asked.model_dump(include={"own_kernels", "max_priority"})
        secret = create_token(self._database, asked.name, asked.role, lifetime, **rights)
        with self._database.read() as connection:
            return NewToken(**dict(tokens.with_secret(connection, _hash(secret))), token=secret)

    def every(self) -> list[TokenView]:
        with self._database.read() as connection:
            return tokens.every(connection)

    def change(self, token_id: int, asked: TokenChange) -> TokenView:
        with self._database.write() as connection:
            tokens.set_max_priority(connection, token_id, asked.max_priority)
            return tokens.get(connection, token_id)

    def revoke(self, name: str, token_id: int | None = None) -> int:
        return revoke_tokens(self._database, name, token_id)


def identify(database: Database, secret: str) -> Caller | None:
    with database.read() as connection:
        return _caller(tokens.holder(connection, _hash(secret)))


def is_in_force(database: Database, caller: Caller) -> bool:
    """Says whether the caller's token still holds. A request that lasts asks this again and again."""
    with database.read() as connection:
        return caller.token_id is None or tokens.is_in_force(connection, caller.token_id)


def open_session(database: Database, caller: Caller) -> str:
    """Returns the secret of a new session. It is no token, so the API refuses it, and it ends with the caller's."""
    assert caller.token_id is not None
    secret = secrets.token_urlsafe(32)
    with database.write() as connection:
        sessions.add(connection, _hash(secret), caller.token_id, SESSION_SECONDS)
    return secret


def identify_session(database: Database, secret: str) -> Caller | None:
    with database.read() as connection:
        return _caller(sessions.holder(connection, _hash(secret)))


def end_session(database: Database, secret: str) -> None:
    with database.write() as connection:
        sessions.remove(connection, _hash(secret))


def revoke_tokens(database: Database, name: str, token_id: int | None = None) -> int:
    """Revokes a name's tokens, or only one of them, and returns how many that were."""
    with database.write() as connection:
        count = tokens.revoke(connection, name, token_id)
    if not count:
        raise NotFound(f"no such token of {name!r} is in force. 'kernelfarm token list' shows them all")
    return count


def _caller(holder: Row | None) -> Caller | None:
    return (
        None
        if holder is None
        else Caller(holder.name, Role(holder.role), holder.id, holder.own_kernels, holder.max_priority)
    )


def _hash(secret: str) -> str:
    # 256 random bits need no salt and no slow hash.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
