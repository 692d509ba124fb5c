"""Connections to Postgres or SQLite, and the little that differs between them.

All SQL must run on RHEL 9's SQLite 3.34, which cannot return the rows that a statement changes, or drop a column.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json, to_json
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles

from kernelfarm_shared.errors import InputError

Row = sa.Row[*tuple[Any, ...]]

DATABASE_FILE = "farm.sqlite"

# Errors that pass once the database is back.
OUTAGES = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)


class Now(sa.FunctionElement[float]):
    """Seconds since 1970 on the database's clock, the only one that all replicas share."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


class Database:
    def __init__(self, url: str) -> None:
        self.engine = _create_engine(url)
        self._reader = self.engine
        if self.engine.dialect.name == "postgresql":
            self._reader = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        # SQLite makes a second writer sleep and try again, which is far slower than queueing here.
        self._sqlite_writer = threading.Lock()

    def __reduce__(self) -> tuple[type["Database"], tuple[str]]:
        """Another process opens its own connections."""
        return Database, (self.engine.url.render_as_string(hide_password=False),)

    @classmethod
    def in_folder(cls, folder: Path) -> "Database":
        return cls(sa.URL.create("sqlite", database=str(folder / DATABASE_FILE)).render_as_string())

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Opens a connection on which each statement sees what is committed when it starts."""
        with self._reader.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Opens a connection for one transaction."""
        if self.engine.dialect.name == "sqlite":
            with self._sqlite_writer, self.engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        else:
            with self.engine.begin() as connection:
                yield connection

    @contextmanager
    def alter(self) -> Iterator[sa.Connection]:
        """Opens a connection for one transaction that changes the schema.

        SQLite changes a table by copying it and dropping the original, which it allows only while it does not check
        foreign keys.
        """
        if self.engine.dialect.name != "sqlite":
            with self.write() as connection:
                yield connection
            return
        with self._sqlite_writer, self.engine.begin() as connection:
            # The connection never returns to the pool, where the others check foreign keys.
            connection.detach()
            connection.exec_driver_sql("PRAGMA foreign_keys=off")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self.engine.dispose()


def new_id(inserted: sa.CursorResult[Any]) -> int:
    """Returns the id that the database gave to the one row of an insert."""
    assert inserted.inserted_primary_key is not None
    return int(inserted.inserted_primary_key[0])


def insert_new(connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Inserts the rows that break no unique constraint."""
    if rows:
        insert = postgresql.insert if connection.dialect.name == "postgresql" else sqlite.insert
        connection.execute(insert(table).on_conflict_do_nothing(), rows)


def insert_many(connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Inserts rows that all have the same keys. On Postgres it uses COPY, which takes half of the time of an INSERT."""
    if not rows:
        return
    if connection.dialect.name != "postgresql":
        connection.execute(table.insert(), rows)
        return
    columns = [_for_copy(table.c[name], list(map(itemgetter(name), rows)), connection.dialect) for name in rows[0]]
    names = ", ".join(f'"{name}"' for name in rows[0])
    statement = f"COPY {table.name} ({names}) FROM STDIN"
    driver_error = connection.dialect.loaded_dbapi.Error
    try:
        with closing(connection.connection.cursor()) as cursor, cursor.copy(statement) as copy:
            for row in zip(*columns, strict=True):
                copy.write_row(row)
    except driver_error as error:
        # SQLAlchemy has no COPY, so it is not there to turn the driver's errors into those that callers know.
        raise sa.exc.DBAPIError.instance(statement, None, error, driver_error) from error


def _for_copy(column: sa.Column[Any], values: list[Any], dialect: sa.Dialect) -> list[Any]:
    if isinstance(column.type, sa.TypeDecorator):
        coded = {each: column.type.process_bind_param(each, dialect) for each in set(values)}
        return [coded[each] for each in values]
    if isinstance(column.type, sa.JSON):
        return [None if each is None else to_json(each).decode() for each in values]
    return values


def now(connection: sa.Connection) -> float:
    return connection.execute(sa.select(Now())).scalar_one()


def _create_engine(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unknown")
    if url.get_backend_name() in ("postgres", "postgresql"):
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            pool_size=12,
            max_overflow=4,
            # The connections that were used last have their statements prepared.
            pool_use_lifo=True,
            # No ping before each use. After a restart of Postgres one request gets 503, and the pool starts afresh.
            pool_recycle=300,
            json_deserializer=from_json,
            connect_args={} if "connect_timeout" in url.query else {"connect_timeout": 3},
        )
        sa.event.listen(engine, "connect", _prepare_postgres)
        return engine
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise InputError("the database URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE")
    engine = sa.create_engine(
        url, connect_args={"isolation_level": None, "timeout": 30}, max_overflow=-1, json_deserializer=from_json
    )
    sa.event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _prepare_postgres(connection: Any, _record: object) -> None:
    # A frozen replica must not keep its row locks for ever. PgBouncer refuses this as a start-up option.
    connection.execute("SET idle_in_transaction_session_timeout = '60s'")
    connection.commit()


def _prepare_sqlite(connection: Any, _record: object) -> None:
    for pragma in ("journal_mode=wal", "synchronous=normal", "foreign_keys=on"):
        connection.execute(f"PRAGMA {pragma}")
