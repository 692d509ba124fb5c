"""Fills templates. Every value is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic_core import to_json

from kernelfarm_kinds.registry import size_text
from kernelfarm_server.dashboard import assets, wording
from kernelfarm_shared import phrases
from kernelfarm_shared.kernel_records import record_name
from kernelfarm_shared.spaces import BUILT_IN, beats_baseline, is_noise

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
    "kernel": phrases.solution_text,
    "differences": wording.differences,
    "number": "{:,}".format,
    "percent": "{:.1%}".format,
    "ratio": "{:.3f}".format,
    "json": lambda value: to_json(value).decode(),
}
_templates.globals |= {
    "asset": assets.named,
    "size_text": size_text,
    "record_name": record_name,
    "BUILT_IN": BUILT_IN,
    "beats_baseline": beats_baseline,
    "is_noise": is_noise,
}


def render(template: str, /, **context: Any) -> str:
    return _templates.get_template(template).render(context)
