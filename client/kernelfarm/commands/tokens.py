"""`kernelfarm token`: on the server's host it opens the database, and with --farm it asks the API."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from kernelfarm.commands import options as o
from kernelfarm.terminal import say
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.phrases import counted

if TYPE_CHECKING:
    from kernelfarm.remote_tokens import RemoteTokens
    from kernelfarm_server.access import Tokens
    from kernelfarm_shared.views import TokenView

token = typer.Typer(help="Manage tokens: on the server's host, or from anywhere with --farm.", no_args_is_help=True)

Farm = Annotated[bool, typer.Option("--farm", help="Ask the farm at KERNELFARM_URL, with an admin's token.")]
Holder = Annotated[str, typer.Argument(help="As 'kernelfarm token list' shows it.")]
TokenId = Annotated[int | None, typer.Option("--id", min=0, max=o.LARGEST_ID, help="Only this one of them.")]

_ELSEWHERE = "For a farm elsewhere, run this on its server's host, or give --farm with an admin's KERNELFARM_TOKEN"
_THIS_HOST = (None, "localhost", "127.0.0.1", "::1")


@token.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what it is for. Jobs and devices belong to this name.")],
    role: Annotated[str, o.one_of("viewer submitter worker admin")],
    expires: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 12h or 90d. By default, never.")] = None,
    own_kernels: Annotated[
        bool, typer.Option("--own-kernels", help="It may submit kernels of its own, which workers then run.")
    ] = False,
    max_priority: Annotated[
        int | None, typer.Option(metavar="N", help="The highest priority that it may give.")
    ] = None,
    farm: Farm = False,
    data: o.Data = None,
    as_json: o.AsJson = False,
) -> None:
    """Print a new token. Only its hash is stored, so it cannot be shown again."""
    from kernelfarm import display
    from kernelfarm_shared.views import Role, TokenRequest

    if role not in list(Role):
        raise InputError(f"unknown role {role!r}. Choose from {', '.join(Role)}")
    rights = {"role": role, "own_kernels": own_kernels, "max_priority": max_priority}
    asked = o.checked(TokenRequest, name=name, expires=expires, **rights)
    with _opened(farm, data, may_set_up=True) as tokens:
        made = tokens.create(asked)
    if as_json:
        display.show_json(made)
    else:
        typer.echo(made.token)


@token.command("list")
def list_all(farm: Farm = False, data: o.Data = None, as_json: o.AsJson = False) -> None:
    """List the tokens, without their secrets."""
    from kernelfarm import display

    with _opened(farm, data) as tokens:
        found = tokens.every()
    if as_json:
        display.show_json(found)
        return
    rows = (
        (
            *(each.id, each.name, each.role, "yes" if each.own_kernels else ""),
            "" if each.max_priority is None else each.max_priority,
            *(f"{at:%Y-%m-%d %H:%M}" if at else "" for at in (each.created_at, each.expires_at, each.revoked_at)),
        )
        for each in found
    )
    headings = "id", "name", "role", "own kernels", "max priority", "created (UTC)", "expires", "revoked"
    display.show(display.table(headings, rows))


@token.command()
def limit(
    name: Holder,
    max_priority: Annotated[str, typer.Option(metavar="N", help="The highest priority that it may give, or none.")],
    token_id: TokenId = None,
    farm: Farm = False,
    data: o.Data = None,
    as_json: o.AsJson = False,
) -> None:
    """Set the ceiling on the priority of the jobs that a name's tokens submit from now on."""
    from kernelfarm import display
    from kernelfarm_shared.views import TokenChange

    asked = o.checked(TokenChange, max_priority=None if max_priority.lower() == "none" else max_priority)
    with _opened(farm, data) as tokens:
        changed = [tokens.change(each.id, asked) for each in _named(tokens, name, token_id)]
    if as_json:
        display.show_json(changed)
    else:
        typer.echo(f"The ceiling on the priority of {counted(len(changed), 'token')} is {max_priority}")


@token.command()
def revoke(
    name: Holder, token_id: TokenId = None, farm: Farm = False, data: o.Data = None, as_json: o.AsJson = False
) -> None:
    """Revoke the tokens of a name: at once, or within 5 s for a worker."""
    with _opened(farm, data) as tokens:
        count = tokens.revoke(name, token_id)
    typer.echo(json.dumps({"revoked": count}) if as_json else f"Revoked {counted(count, 'token')}")


def _named(tokens: "Tokens | RemoteTokens", name: str, token_id: int | None) -> "list[TokenView]":
    found = [
        each for each in tokens.every() if each.name == name and token_id in (None, each.id) and not each.revoked_at
    ]
    if not found:
        raise InputError(f"no such token of {name!r} is in force. 'kernelfarm token list' shows them all")
    return found


@contextmanager
def _opened(farm: bool, data: Path | None, *, may_set_up: bool = False) -> "Iterator[Tokens | RemoteTokens]":
    if farm:
        from kernelfarm.client import Client

        if data:
            raise InputError("give either --farm or --data")
        with Client() as client:
            yield client.tokens
        return

    from kernelfarm.database import database_folder, opened_database
    from kernelfarm.settings import read_settings
    from kernelfarm_server.access import Tokens
    from kernelfarm_server.store.database import DATABASE_FILE

    settings = read_settings(data)
    if not (settings.database_url or ((folder := database_folder(settings)) / DATABASE_FILE).exists()):
        absence = f"there is no farm on this machine: {folder} holds no database"
        if not may_set_up or (_names_another_host() and not settings.names_data):
            raise InputError(f"{absence}. {_ELSEWHERE}")
        # The first token is often made before `serve` has started.
        outcome = "A new one is set up, so this token works only with a 'kernelfarm serve' that uses it"
        say(f"warning: {absence}. {outcome}. {_ELSEWHERE}")
    elif not settings.database_url and _names_another_host():
        say(f"warning: this uses the database in {folder}, whatever KERNELFARM_URL says. {_ELSEWHERE}")
    with opened_database(settings) as database:
        yield Tokens(database)


def _names_another_host() -> bool:
    try:
        return urlsplit(os.environ.get("KERNELFARM_URL", "")).hostname not in _THIS_HOST
    except ValueError:
        return True
