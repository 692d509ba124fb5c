import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from kernelfarm_server import exports
from kernelfarm_server.errors import SchemaMismatch
from kernelfarm_server.store.database import Database
from kernelfarm_server.store.migration import migrate
from kernelfarm_server.store.schema import metadata
from tests.integration.server.simulation import Simulation, config


def test_the_migrations_give_the_models_schema(database):
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, metadata) == []


def test_postgres_dumps_the_same_schema_from_the_migrations_and_from_the_models(postgres):
    def dumped(set_up):
        database = Database(url := postgres.new_database())
        set_up(database)
        database.close()
        lines = postgres.run("pg_dump", "--schema-only", "--exclude-table=alembic_version", url).splitlines()
        return [line for line in lines if b"restrict " not in line]

    assert dumped(migrate) == dumped(lambda database: metadata.create_all(database.engine))


def test_a_database_of_a_later_version_is_left_alone(database):
    with database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SchemaMismatch, match="newer than this kernelfarm"):
        migrate(database)


def test_a_restored_dump_gives_identical_exports_and_goes_on_working(postgres, tmp_path):
    urls = postgres.new_database(), postgres.new_database()
    original, restored = map(Database, urls)
    migrate(original)
    farm = Simulation(original)
    done = farm.finish(farm.submit(), card := farm.card()).id
    unfinished = farm.submit(config(data_type="d"))
    farm.tick()
    card.work()
    farm.tick()
    postgres.run("pg_dump", "--format=custom", "--file", tmp_path / "dump", urls[0])
    postgres.run("pg_restore", "--no-owner", "--dbname", urls[1], tmp_path / "dump")
    for job in (done, unfinished):
        before, after = (exports.as_zip(exports.export(each, [job], "logic")) for each in (original, restored))
        assert before == after
    farm = Simulation(restored)
    assert farm.finish(unfinished, farm.card()).state == "done"
    original.close()
    restored.close()
