"""`kernelfarm fleet`: a farm's devices."""

from typing import Annotated

import typer

from kernelfarm.commands import options as o
from kernelfarm.commands.housekeeping import show_removals

fleet = typer.Typer(help="List the farm's devices, end a quarantine, and retire a device.", no_args_is_help=True)

DeviceId = Annotated[int, typer.Argument(metavar="DEVICE", min=0, max=o.LARGEST_ID)]


@fleet.command("list")
def list_fleet(
    state: Annotated[str | None, o.one_of("ready busy quarantined offline retired")] = None,
    model: Annotated[str | None, typer.Option(help="Part of a device's name.")] = None,
    sort: Annotated[str | None, o.sort_by("host model state seen")] = None,
    as_json: o.AsJson = False,
) -> None:
    """List the farm's devices. Retired ones are listed only with --state retired."""
    from kernelfarm import display
    from kernelfarm.client import Client
    from kernelfarm_shared.views import DeviceFilter

    wanted = o.checked(DeviceFilter, state=state, model=model, sort=sort)
    with Client() as client:
        found = list(client.devices(wanted))
    if as_json:
        display.show_json(found)
        return
    found = [each for each in found if not each.is_of_an_ended_tune]
    rows = ((each.id, each.host, each.slot, each.environment, each.state, each.reason) for each in found)
    display.show(display.table(("device", "host", "slot", "environment", "state", "reason"), rows))


@fleet.command()
def release(device_id: DeviceId, as_json: o.AsJson = False) -> None:
    """End a device's quarantine. Needs an admin's token."""
    from kernelfarm import display
    from kernelfarm.client import Client

    with Client() as client:
        device = client.release(device_id)
    if as_json:
        display.show_json(device)
    else:
        typer.echo(f"device {device.id} is {device.state}")


@fleet.command()
def retire(device_id: DeviceId, yes: o.Yes = False, as_json: o.AsJson = False) -> None:
    """Take a device whose worker has stopped out of the fleet. What it measured stays. Needs an admin's token."""
    from kernelfarm.client import Client

    with Client() as client:
        show_removals([client.housekeeping.retire_device(device_id, dry_run=not yes)], as_json)
