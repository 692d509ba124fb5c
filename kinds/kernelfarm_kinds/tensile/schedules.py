"""The schedule name that starts a logic file's name. Tensile's builds and merges choose files by that name alone."""

import re

# Tensile's build takes every file with this in its name.
DEFAULT_SCHEDULE = "hip"
GFX_NAME = r"gfx[0-9]{2,3}[0-9a-f]"

_CODE_NAMES = {
    "r9nano": "gfx803",
    "vega10": "gfx900",
    "vega20": "gfx906",
    "arcturus": "gfx908",
    "aldebaran": "gfx90a",
    "aquavanjaram": "gfx940 gfx941 gfx942",
    "navi10": "gfx1010",
    "navi12": "gfx1011",
    "navi14": "gfx1012",
    "navi21": "gfx1030",
    "navi22": "gfx1031",
    "navi23": "gfx1032",
    "navi31": "gfx1100",
    "navi32": "gfx1101",
    "navi33": "gfx1102",
}
_TARGET = re.compile("|".join((*_CODE_NAMES, GFX_NAME)))


def truthful_schedule(schedule: str, timed_on: str) -> str:
    """Returns the schedule name, or the default one if it is empty or names an architecture other than `timed_on`."""
    targets = (_CODE_NAMES.get(name, name).split() for name in _TARGET.findall(schedule.lower()))
    return schedule if schedule and all(timed_on in each for each in targets) else DEFAULT_SCHEDULE
