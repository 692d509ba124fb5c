"""The conditions of stored results."""

import json
from functools import lru_cache

import sqlalchemy as sa

from kernelfarm_kinds.registry import kind_named
from kernelfarm_server.store.database import Row
from kernelfarm_server.store.schema import targets
from kernelfarm_shared.conditions import Conditions
from kernelfarm_shared.spaces import Timing

# Settings come as text, as thousands of targets share them and one parse serves.
SETTINGS = sa.cast(targets.c.settings, sa.Text).label("settings")


def conditions_of(row: Row) -> Conditions:
    """Returns the conditions of a row that has a kind, an environment's name, SETTINGS and a timing method."""
    return _parsed(row.kind, row.environment, row.settings, row.timing_method)


@lru_cache(maxsize=256)
def timing_in(settings: str) -> Timing:
    return Timing(**json.loads(settings)["timing"])


@lru_cache(maxsize=256)
def _parsed(kind: str, environment: str, settings: str, method: int) -> Conditions:
    data = kind_named(kind).data_conditions(json.loads(settings)["data"])
    return timing_in(settings).conditions(environment, data, method)
