"""One spelling for each JSON value, so that equal things are stored and hashed alike."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel, ConfigDict

Json = dict[str, Any]


class Value(BaseModel):
    """An immutable record that travels as JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


def canonical_json(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest(value: object) -> str:
    """Returns 32 hexadecimal digits that name a JSON value."""
    return hashlib.sha256(canonical_json(value).encode()).hexdigest()[:32]
