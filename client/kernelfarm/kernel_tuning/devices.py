"""Translates `device`, `platform` and `parallel` into a choice among this host's devices."""

import numbers
from typing import Any

from kernelfarm.errors import FarmError
from kernelfarm_runtime.listing import Listing
from kernelfarm_shared.errors import InputError


def device_text(language: str, device: Any, platform: Any, parallel: Any = None) -> str | None:
    """Returns what `--device` would be given. None stands for every card of the best model."""
    if not isinstance(parallel, bool | None):
        raise InputError(f"parallel={parallel!r} is not supported. Every card of one model is used, or the one device")
    if isinstance(device, str) and platform is None:
        return device
    if device is None and platform is None and parallel is not False:
        return None
    listing = chosen_listing(language, device, platform)
    # Every runtime has the same name for the CPU's slot.
    return listing.platform_version if listing.type == "cpu" else listing.slot


def chosen_listing(language: str, device: Any, platform: Any) -> Listing:
    """Returns the one device that these name. Numbers count as they do in Kernel Tuner."""
    from kernelfarm_worker.host.devices import NoDeviceError, listed_devices

    by_text = isinstance(device, str) and platform is None
    if not by_text and not all(each is None or isinstance(each, numbers.Integral) for each in (device, platform)):
        raise InputError("device and platform must be numbers, or device alone a part of a name, 'gpu' or 'cpu'")
    try:
        listings = listed_devices(device if by_text else None)
    except NoDeviceError as error:
        raise FarmError(str(error)) from None
    if language == "cuda":
        # With no card, the attempt to run says what is missing.
        listings = [each for each in listings if each.compute_capability] or listings
    if by_text or (device is None and platform is None):
        return listings[0]
    for each in listings:
        if each.device_index == (device or 0) and (language == "cuda" or each.platform_index == (platform or 0)):
            return each
    found = "; ".join(f"platform={each.platform_index}, device={each.device_index}: {each.name}" for each in listings)
    raise InputError(f"there is no device={device or 0} on platform={platform or 0}. This host has {found}")
