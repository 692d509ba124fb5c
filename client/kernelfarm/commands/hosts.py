"""Commands about devices: this host's, and the fleet's."""

import json
from typing import Annotated

import typer

from kernelfarm.commands import options as o
from kernelfarm.errors import FarmError

OwnKernels = Annotated[
    bool,
    typer.Option("--own-kernels", help="Also take jobs for users' own kernels, which are compiled and run confined."),
]


def devices(device: o.DeviceText = None, as_json: o.AsJson = False) -> None:
    """List this host's devices that can build and run a kernel."""
    from kernelfarm import display
    from kernelfarm_worker.host.devices import NoDeviceError, usable_devices

    try:
        found = usable_devices(device)
    except NoDeviceError as error:
        raise FarmError(str(error)) from None
    if as_json:
        described = [
            {"slot": each.slot, "memory_bytes": each.memory_bytes, "environment": each.environment.name}
            | each.environment.model_dump(mode="json")
            for each in found
        ]
        typer.echo(json.dumps(described))
        return
    rows = (
        (
            *(each.slot, each.environment.device_model, each.environment.architecture.name),
            *(", ".join(each.environment.architecture.paths), f"{each.memory_bytes / (1 << 30):.1f} GiB"),
            each.environment.driver,
        )
        for each in found
    )
    display.show(display.table(("slot", "device", "architecture", "paths", "memory", "driver"), rows))


def worker(
    device: o.DeviceText = None,
    data: o.Data = None,
    clblast_library: o.ClblastLibrary = None,
    own_kernels: OwnKernels = False,
    as_json: o.AsJson = False,
) -> None:
    """Serve the farm with this host's devices, until SIGTERM or Ctrl-C."""
    from kernelfarm.connection import farm_address
    from kernelfarm.files import make_folder
    from kernelfarm.private_paths import private_paths
    from kernelfarm.settings import checked_broker_url, read_settings
    from kernelfarm_server.logs import log_as_json
    from kernelfarm_shared.protocol import Refused
    from kernelfarm_worker.host.devices import NoDeviceError
    from kernelfarm_worker.host.serving import DeviceLost, serve_farm

    o.use_clblast_library(clblast_library)
    url, token = farm_address()
    settings = read_settings(data)
    broker_url = checked_broker_url(settings)
    make_folder(settings.data)
    log_as_json()
    try:
        serve_farm(url, token, broker_url, settings.data, device, own_kernels=own_kernels, private=private_paths())
    except (NoDeviceError, Refused, DeviceLost) as error:
        raise FarmError(str(error)) from None
