import pytest
from fastapi.testclient import TestClient

from kernelfarm_server.access import create_token
from kernelfarm_server.app import create_app
from kernelfarm_server.store.database import Database
from kernelfarm_server.store.migration import migrate
from kernelfarm_shared.views import Role
from tests.integration.server.simulation import Simulation


@pytest.fixture
def database(database_url):
    database = Database(database_url)
    migrate(database)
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
