"""RHEL 9 has SQLite 3.34, so no statement may need a later one."""

import re
from contextlib import closing

import pytest
import sqlalchemy as sa

from kernelfarm_server.store.database import Database
from kernelfarm_server.store.migration import migrate
from tests.integration.server.simulation import Simulation

LATER_SQL = re.compile(r"\b(RETURNING|DROP COLUMN|MATERIALIZED|(RIGHT|FULL)( OUTER)? JOIN|DISTINCT FROM)\b|->", re.I)


@pytest.fixture
def database(tmp_path):
    with closing(Database.in_folder(tmp_path)) as opened:
        yield opened


def test_the_migrations_and_a_whole_job_use_nothing_newer(database):
    # SQLAlchemy does this itself on an old SQLite. Otherwise it adds RETURNING to inserts of its own accord.
    database.engine.dialect.insert_returning = False
    statements = set()
    sa.event.listen(database.engine, "before_cursor_execute", lambda _, __, sql, *___: statements.add(sql))
    migrate(database)
    farm = Simulation(database)
    job = farm.submit()
    farm.lose_leases()
    assert farm.finish(job, farm.card()).state == "done"
    assert any(each.startswith("UPDATE batches") for each in statements)
    assert [each for each in statements if LATER_SQL.search(each)] == []


def test_foreign_keys_are_checked_again_after_a_migration(database):
    migrate(database)
    with pytest.raises(sa.exc.IntegrityError, match="FOREIGN KEY"), database.write() as connection:
        connection.execute(sa.text("INSERT INTO device_environments VALUES (1, 'none')"))
