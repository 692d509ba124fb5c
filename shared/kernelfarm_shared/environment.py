"""Where a time is taken: a device model with its driver and compiler."""

import re

from pydantic import Field

from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Value, digest


class Environment(Value):
    """A device model with its driver and compiler. Results of different environments never mix."""

    device_model: str = Field(min_length=1, max_length=200)
    device_type: str = Field(pattern="^(cpu|gpu|other)$")
    compute_units: int = Field(ge=1, le=1 << 20)
    os: str = Field(max_length=200)
    driver: str = Field(max_length=200)
    compiler: str = Field(max_length=400)
    architecture: Architecture

    @property
    def id(self) -> str:
        # Defaults are left out, so that a field added later does not rename stored environments.
        return digest(self.model_dump(mode="json", exclude_defaults=True))

    @property
    def name(self) -> str:
        """Returns a name that is readable, unique and safe for a folder: `nvidia-h100-80gb-hbm3-1a2b3c4d`."""
        return f"{slug(self.device_model)}-{self.id[:8]}"


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:60].strip("-") or "device"
