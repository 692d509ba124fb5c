import shutil
from contextlib import closing
from unittest import mock

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from kernelfarm_server.access import create_token
from kernelfarm_server.app import create_app
from kernelfarm_server.store.database import Database
from kernelfarm_server.store.migration import migrate
from kernelfarm_shared.views import Role
from tests.integration.server.simulation import Simulation


def migrated(url):
    with closing(Database(url)) as database:
        migrate(database)
    return sa.make_url(url).database


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    return migrated(f"sqlite:///{tmp_path_factory.mktemp('template') / 'farm.sqlite'}")


@pytest.fixture(scope="session")
def postgres_template(postgres):
    return migrated(postgres.new_database())


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """A database of each kind with the schema. Copying one is far quicker than migrating it."""
    template = request.getfixturevalue(f"{request.param}_template")
    if request.param == "sqlite":
        return f"sqlite:///{shutil.copy(template, tmp_path)}"
    return request.getfixturevalue("postgres").new_database(template)


@pytest.fixture(scope="session")
def engine_with_warm_cache():
    """Makes engines that share their compiled SQL. Compiling it afresh would take much of each test's time."""
    create_engine, dialects, compiled = sa.create_engine, {}, {}

    def create(*arguments, **options):
        engine = create_engine(*arguments, execution_options={"compiled_cache": compiled}, **options)
        # The dialect is a part of the cache's key. It learns about its database from the first connection.
        engine.connect().close()
        engine.dialect = dialects.setdefault(engine.name, engine.dialect)
        engine.dispose()
        return engine

    return create


@pytest.fixture
def database(database_url, engine_with_warm_cache):
    with mock.patch.object(sa, "create_engine", engine_with_warm_cache):
        database = Database(database_url)
    yield database
    database.close()


@pytest.fixture
def farm(database):
    return Simulation(database)


@pytest.fixture
def client_for(farm):
    """Makes an HTTP client with a new token."""
    app = create_app(farm.farm)

    def client(role, name="first", **token):
        headers = {"Authorization": f"Bearer {create_token(farm.database, name, Role(role), **token)}"} if role else {}
        return TestClient(app, base_url="http://127.0.0.1/api/v1", headers=headers)

    return client
