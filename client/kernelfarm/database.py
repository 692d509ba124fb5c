"""Opens a server's database for a command, and puts its failures into the command's terms."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from kernelfarm.errors import FarmError
from kernelfarm.files import make_folder
from kernelfarm.settings import read_settings
from kernelfarm.terminal import say
from kernelfarm_server import host_folders
from kernelfarm_server.errors import Conflict, NotFound, SchemaMismatch
from kernelfarm_server.settings import Settings
from kernelfarm_server.store.database import DATABASE_FILE, Database
from kernelfarm_server.store.migration import migrate
from kernelfarm_shared.errors import InputError


@contextmanager
def opened_database(settings: Settings, *, local: bool = False, upgrade: bool = False) -> Iterator[Database]:
    """Opens a database, and sets an empty one up. The `local` one, in the data folder, is upgraded too."""
    if settings.database_url and not local:
        database = Database(settings.database_url)
    else:
        make_folder(folder := database_folder(settings))
        if not (folder / DATABASE_FILE).exists():
            _mention_other_hosts(settings, folder)
        database = Database.in_folder(folder)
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
    _mention_other_hosts(settings, folder := database_folder(settings))
    if not (folder / DATABASE_FILE).exists():
        raise InputError(f"{folder} holds no results. Give the --data that 'kernelfarm tune' had")
    return opened_database(settings, local=True)


def database_folder(settings: Settings) -> Path:
    """Returns the data folder that the user named, or else this host's own in the default one."""
    if settings.names_data:
        return settings.data
    make_folder(settings.data)
    try:
        return host_folders.own_folder(settings.data)
    except OSError as error:
        raise FarmError(f"cannot use {settings.data} ({error.strerror}). Give another folder with --data") from None


def _mention_other_hosts(settings: Settings, own: Path) -> None:
    if not settings.names_data:
        for host, folder in host_folders.folders_by_host(settings.data).items():
            if folder != own:
                say(f"note: the host {host} has its own database. While that host is idle, --data {folder} opens it")
