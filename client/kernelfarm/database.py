"""Opens a server's database for a command, and puts its failures into the command's terms."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from kernelfarm.errors import FarmError
from kernelfarm.files import make_folder
from kernelfarm.settings import read_settings
from kernelfarm_server.errors import Conflict, NotFound, SchemaMismatch
from kernelfarm_server.settings import Settings
from kernelfarm_server.store.database import Database
from kernelfarm_server.store.migration import migrate
from kernelfarm_shared.errors import InputError


@contextmanager
def opened_database(settings: Settings, *, local: bool = False, upgrade: bool = False) -> Iterator[Database]:
    """Opens a database, and sets an empty one up. The `local` one, in the data folder, is upgraded too."""
    if settings.database_url and not local:
        database = Database(settings.database_url)
    else:
        make_folder(settings.data)
        database = Database.in_folder(settings.data)
    try:
        migrate(database, only_if_empty=not (local or upgrade))
        yield database
    except DBAPIError as error:
        raise FarmError(f"cannot use the database {database.engine.url}: {error.orig}") from None
    except NotFound as error:
        raise InputError(str(error)) from None
    except (Conflict, SchemaMismatch) as error:
        raise FarmError(str(error)) from None
    finally:
        database.close()


def opened_results(data: Path | None) -> AbstractContextManager[Database]:
    """Opens the database in which `tune` has left its results. A mistyped folder is refused, not set up."""
    settings = read_settings(data)
    if not any(settings.data.glob("*.sqlite")):
        raise InputError(f"{settings.data} holds no results. Give the --data that 'kernelfarm tune' had")
    return opened_database(settings, local=True)
