"""Tokens, known only by their hashes."""

from typing import Any

import sqlalchemy as sa

from kernelfarm_server.errors import NotFound
from kernelfarm_server.store.database import Now, Row
from kernelfarm_server.store.schema import tokens
from kernelfarm_shared.views import TokenView

# Those whose tokens are in force.
HOLDERS = sa.select(tokens.c.id, tokens.c.name, tokens.c.role, tokens.c.own_kernels, tokens.c.max_priority).where(
    tokens.c.revoked_at.is_(None),
    sa.or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > Now()),
)
_HOLDER = HOLDERS.where(tokens.c.secret_hash == sa.bindparam("secret_hash"))
_IN_FORCE = HOLDERS.where(tokens.c.id == sa.bindparam("token_id"))


def add(connection: sa.Connection, lifetime_seconds: float | None, **values: Any) -> None:
    expires_at = None if lifetime_seconds is None else Now() + lifetime_seconds
    connection.execute(tokens.insert().values(created_at=Now(), expires_at=expires_at, **values))


def get(connection: sa.Connection, token_id: int) -> TokenView:
    row = connection.execute(tokens.select().filter_by(id=token_id)).mappings().first()
    if row is None:
        raise NotFound(f"there is no token {token_id}. 'kernelfarm token list' shows them all")
    return TokenView(**row)


def with_secret(connection: sa.Connection, secret_hash: str) -> TokenView:
    return TokenView(**connection.execute(tokens.select().filter_by(secret_hash=secret_hash)).mappings().one())


def set_max_priority(connection: sa.Connection, token_id: int, max_priority: int | None) -> None:
    connection.execute(tokens.update().filter_by(id=token_id).values(max_priority=max_priority))


def holder(connection: sa.Connection, secret_hash: str) -> Row | None:
    return connection.execute(_HOLDER, {"secret_hash": secret_hash}).first()


def is_in_force(connection: sa.Connection, token_id: int) -> bool:
    return connection.execute(_IN_FORCE, {"token_id": token_id}).first() is not None


def every(connection: sa.Connection) -> list[TokenView]:
    return [TokenView(**row) for row in connection.execute(tokens.select().order_by(tokens.c.id)).mappings()]


def revoke(connection: sa.Connection, name: str, token_id: int | None) -> int:
    statement = tokens.update().where(tokens.c.name == name, tokens.c.revoked_at.is_(None))
    if token_id is not None:
        statement = statement.where(tokens.c.id == token_id)
    return connection.execute(statement.values(revoked_at=Now())).rowcount
