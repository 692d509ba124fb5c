"""The `kernelfarm` command. Commands import what they need only when they run, which keeps `--help` quick."""

import atexit
import gc
import io
import json
import signal
import sys
from typing import Annotated, NoReturn

import typer

from kernelfarm.commands import (
    clblast,
    fleet,
    hosts,
    housekeeping,
    jobs,
    lists,
    logic,
    plan,
    releases,
    server,
    tokens,
    tune,
    workload,
)
from kernelfarm.errors import FarmError
from kernelfarm.interrupts import heeding_ctrl_c
from kernelfarm.terminal import say
from kernelfarm_shared.errors import InputError

app = typer.Typer(
    help="Find the fastest correct GPU kernel for each matrix product, on one machine or on a fleet.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    *(
        tune.tune,
        workload.workload,
        *plan.COMMANDS,
        jobs.submit,
        jobs.status,
        jobs.export,
        jobs.retime,
        jobs.pause,
        jobs.resume,
    ),
    *(jobs.cancel, jobs.edit, housekeeping.delete, housekeeping.prune),
    *(*lists.COMMANDS, hosts.devices, hosts.worker, server.serve, server.migrate),
):
    app.command()(command)
app.add_typer(clblast.clblast, name="clblast")
app.add_typer(logic.logic, name="logic")
app.add_typer(releases.release, name="release")
app.add_typer(fleet.fleet, name="fleet")
app.add_typer(tokens.token, name="token")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"kernelfarm {version('kernelfarm')}")
        raise typer.Exit


@app.callback()
def _common(
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    # The collector would search the modules' objects again and again as they load, and twice more as Python ends.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the user their results.
        sys.stdout.reconfigure(errors="replace")
    try:
        with heeding_ctrl_c():
            _run_command()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _run_command() -> None:
    try:
        app(prog_name="kernelfarm")
    except InputError as error:
        _leave(2, str(error))
    except FarmError as error:
        _leave(2 if error.status == 404 else 1, str(error))
    except OSError as error:
        _leave(1, f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _leave(status: int, message: str) -> NoReturn:
    say(message)
    if "--json" in sys.argv:
        typer.echo(json.dumps({"error": message}))
    sys.exit(status)
