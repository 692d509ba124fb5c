"""Tokens. Those with the same name are the same person or host, so one can replace another."""

import hashlib
import secrets
from dataclasses import dataclass

from kernelfarm_server.errors import Forbidden, NotFound
from kernelfarm_server.store import tokens
from kernelfarm_server.store.database import Database
from kernelfarm_server.store.devices import LOCAL_OWNER
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.views import Role, TokenView


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role

    def require(self, *roles: Role) -> None:
        if self.role is not Role.ADMIN and self.role not in roles:
            raise Forbidden(f"this takes the role {' or '.join((*roles, Role.ADMIN))}, and the token has {self.role}")


def create_token(database: Database, name: str, role: Role, lifetime_seconds: float | None = None) -> str:
    if not name.strip() or len(name) > 100 or not name.isprintable():
        raise InputError("a token's name must be 1 to 100 printable characters")
    if name.startswith(LOCAL_OWNER):
        raise InputError(f"names that begin with {LOCAL_OWNER!r} are kept for 'kernelfarm tune'. Choose another")
    secret = f"kf_{secrets.token_urlsafe(32)}"
    with database.write() as connection:
        tokens.add(connection, name, role, _hash(secret), lifetime_seconds)
    return secret


def identify(database: Database, secret: str) -> Caller | None:
    with database.read() as connection:
        holder = tokens.holder(connection, _hash(secret))
    return None if holder is None else Caller(holder.name, Role(holder.role))


def list_tokens(database: Database) -> list[TokenView]:
    with database.read() as connection:
        return tokens.every(connection)


def revoke_tokens(database: Database, name: str, token_id: int | None = None) -> int:
    with database.write() as connection:
        count = tokens.revoke(connection, name, token_id)
    if not count:
        raise NotFound(f"no such token of {name!r} is in force. 'kernelfarm token list' shows them all")
    return count


def _hash(secret: str) -> str:
    # 256 random bits need no salt and no slow hash.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
