"""Fills templates. Every value is escaped."""

import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from pydantic_core import to_json

from kernelfarm_kinds.registry import problem_text, size_text, solution_text, speed_unit
from kernelfarm_kinds.releases.views import release_name
from kernelfarm_server.dashboard import assets, wording
from kernelfarm_server.dashboard.charts import speed_in_unit
from kernelfarm_server.dashboard.races import verdict_on
from kernelfarm_shared import phrases
from kernelfarm_shared.kernel_records import record_name
from kernelfarm_shared.spaces import BUILT_IN, beats_baseline, is_noise


def _prose(text: str) -> Markup:
    """Escapes a docstring, and shows what stands between backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


_templates = Environment(
    loader=PackageLoader("kernelfarm_server.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "figure": phrases.figure,
    "counted": phrases.counted,
    "microseconds": wording.microseconds,
    "duration": wording.duration,
    "moment": wording.moment,
    "spelled": phrases.spelled,
    "differences": wording.differences,
    "for_the_form": wording.for_the_form,
    "prose": _prose,
    "number": "{:,}".format,
    "percent": "{:.1%}".format,
    "speedup": "{:.2f}\u00d7".format,
    "ratio": "{:.3f}".format,
    "json": lambda value: to_json(value).decode(),
}
_templates.globals |= {
    "asset": assets.named,
    "problem_text": problem_text,
    "size_text": size_text,
    "solution_text": solution_text,
    "speed_unit": speed_unit,
    "record_name": record_name,
    "BUILT_IN": BUILT_IN,
    "release_name": release_name,
    "verdict_on": verdict_on,
    "speed_in_unit": speed_in_unit,
    "beats_baseline": beats_baseline,
    "is_noise": is_noise,
}


def render(template: str, /, **context: Any) -> str:
    return _templates.get_template(template).render(context)
