"""Scripts and styles, all served by the farm itself."""

import gzip
import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distribution
from pathlib import Path

from pygments.formatters.html import HtmlFormatter

from kernelfarm_server.errors import NotFound

_STATIC = Path(__file__).with_name("static")
_FILES = {
    "dashboard.css": "dashboard.css",
    "charts.js": "charts.js",
    "live.js": "live.js",
    "drafts.js": "drafts.js",
    # The file of the npm package htmx.org, unchanged. Its makers publish none for Python.
    "htmx.js": "htmx/htmx.min.js",
}


@dataclass(frozen=True)
class Asset:
    name: str
    text: str

    @property
    def media_type(self) -> str:
        return "text/css" if self.name.endswith(".css") else "text/javascript"

    @cached_property
    def url(self) -> str:
        """Returns an address that changes with the content, so that browsers may keep an asset for ever."""
        return f"/assets/{self.name}?v={hashlib.sha256(self.text.encode()).hexdigest()[:12]}"

    @cached_property
    def packed(self) -> bytes:
        return gzip.compress(self.text.encode(), 5)


@cache
def named(name: str) -> Asset:
    if name == "plotly.js":
        # Found without importing the package.
        path = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
        return Asset(name, Path(str(path)).read_text(encoding="utf-8"))
    if name == "source.css":
        return Asset(name, _highlighting("light", "default") + _highlighting("dark", "github-dark"))
    if name in _FILES:
        return Asset(name, (_STATIC / _FILES[name]).read_text(encoding="utf-8"))
    raise NotFound("there is no such asset")


def _highlighting(scheme: str, style: str) -> str:
    rules = HtmlFormatter(style=style).get_style_defs(".source")  # type: ignore[no-untyped-call]
    return f"@media (prefers-color-scheme: {scheme}) {{{rules}}}"
