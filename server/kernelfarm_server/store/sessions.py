"""The dashboard's sessions, known only by their hashes."""

import sqlalchemy as sa

from kernelfarm_server.store.database import Now, Row
from kernelfarm_server.store.schema import sessions, tokens
from kernelfarm_server.store.tokens import HOLDERS

_HOLDER = HOLDERS.join_from(tokens, sessions).where(
    sessions.c.secret_hash == sa.bindparam("secret_hash"), sessions.c.expires_at > Now()
)


def add(connection: sa.Connection, secret_hash: str, token_id: int, lifetime_seconds: float) -> None:
    connection.execute(sessions.delete().where(sessions.c.expires_at <= Now()))
    values = {"secret_hash": secret_hash, "token_id": token_id, "expires_at": Now() + lifetime_seconds}
    connection.execute(sessions.insert().values(values))


def holder(connection: sa.Connection, secret_hash: str) -> Row | None:
    return connection.execute(_HOLDER, {"secret_hash": secret_hash}).first()


def remove(connection: sa.Connection, secret_hash: str) -> None:
    connection.execute(sessions.delete().filter_by(secret_hash=secret_hash))
