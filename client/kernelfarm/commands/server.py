"""Commands for the server's host. They open the database themselves."""

import json
import signal
from typing import Annotated

import typer

from kernelfarm.commands import options as o
from kernelfarm.errors import FarmError
from kernelfarm_shared.errors import InputError


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 lets other hosts in.")] = "127.0.0.1",
    data: o.Data = None,
    as_json: o.AsJson = False,
) -> None:
    """Run the dashboard, the API and the scheduler. An empty database is set up first."""
    from kernelfarm.database import opened_database
    from kernelfarm.settings import checked_broker_url, read_settings
    from kernelfarm_server.farm import Farm
    from kernelfarm_server.logs import log_as_json
    from kernelfarm_server.serving import Replica, listen

    # To a socket, an empty address means every address.
    if not (host.strip() and host.isascii()):
        raise InputError(f"--host {host!r} is not an address. Write 127.0.0.1, or 0.0.0.0 to let other hosts in")
    settings = read_settings(data)
    broker_url = checked_broker_url(settings)
    log_as_json()
    with opened_database(settings) as database:
        try:
            listener = listen(host, port)
        except OSError as error:
            raise FarmError(f"cannot listen on {host} port {port}: {error.strerror}") from None
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        replica = Replica(Farm(database, settings.lease_seconds), broker_url)
        # Uvicorn raises the signal again after its clean stop, which would then look like a failure.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, replica.handle_exit)
        typer.echo(json.dumps({"url": url}) if as_json else f"Serving on {url}")
        replica.run([listener])


def migrate(data: o.Data = None, as_json: o.AsJson = False) -> None:
    """Upgrade the database to this version's schema."""
    from kernelfarm.database import opened_database
    from kernelfarm.settings import read_settings
    from kernelfarm_server.store import migration

    with opened_database(read_settings(data), upgrade=True) as database:
        revision = migration.migrate(database)
    typer.echo(json.dumps({"revision": revision}) if as_json else f"The database is at revision {revision}")
