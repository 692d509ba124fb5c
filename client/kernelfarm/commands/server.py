"""Commands for the server's host. They open the database themselves."""

import json
import signal
from typing import Annotated

import typer

from kernelfarm.commands import options as o
from kernelfarm.errors import FarmError
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.phrases import counted

token = typer.Typer(help="Create, list and revoke tokens, on the server's host.", no_args_is_help=True)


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


@token.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what it is for. Jobs and devices belong to this name.")],
    role: Annotated[str, typer.Option(help="viewer, submitter, worker or admin.")],
    expires: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 12h or 90d. By default, never.")] = None,
    data: o.Data = None,
    as_json: o.AsJson = False,
) -> None:
    """Print a new token. Only its hash is stored, so it cannot be shown again."""
    from kernelfarm.database import opened_database
    from kernelfarm.settings import read_settings
    from kernelfarm_server.access import create_token
    from kernelfarm_shared.jobs import parse_duration
    from kernelfarm_shared.views import Role

    if role not in list(Role):
        raise InputError(f"unknown role {role!r}. Choose from {', '.join(Role)}")
    lifetime = None if expires is None else parse_duration(expires)
    with opened_database(read_settings(data)) as database:
        secret = create_token(database, name, Role(role), lifetime)
    typer.echo(json.dumps({"name": name, "role": role, "token": secret}) if as_json else secret)


@token.command("list")
def list_all(data: o.Data = None, as_json: o.AsJson = False) -> None:
    """List the tokens, without their secrets."""
    from kernelfarm import display
    from kernelfarm.database import opened_database
    from kernelfarm.settings import read_settings
    from kernelfarm_server.access import list_tokens

    with opened_database(read_settings(data)) as database:
        found = list_tokens(database)
    if as_json:
        display.show_json(found)
        return
    rows = (
        (
            each.id,
            each.name,
            each.role,
            *(f"{at:%Y-%m-%d %H:%M}" if at else "" for at in (each.created_at, each.expires_at, each.revoked_at)),
        )
        for each in found
    )
    display.show(display.table(("id", "name", "role", "created (UTC)", "expires", "revoked"), rows))


@token.command()
def revoke(
    name: Annotated[str, typer.Argument(help="As 'kernelfarm token list' shows it.")],
    token_id: Annotated[
        int | None, typer.Option("--id", min=0, max=o.LARGEST_ID, help="Only this one of them.")
    ] = None,
    data: o.Data = None,
    as_json: o.AsJson = False,
) -> None:
    """Revoke the tokens of a name: at once, or within 5 s for a worker."""
    from kernelfarm.database import opened_database
    from kernelfarm.settings import read_settings
    from kernelfarm_server.access import revoke_tokens

    if not name.isprintable():
        raise InputError(f"no token can have the name {name!r}")
    with opened_database(read_settings(data)) as database:
        count = revoke_tokens(database, name, token_id)
    typer.echo(json.dumps({"revoked": count}) if as_json else f"Revoked {counted(count, 'token')}")
