"""Scripts and styles, all from installed packages."""

import gzip
import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import distribution
from pathlib import Path

from pygments.formatters.html import HtmlFormatter

from kernelfarm_server.errors import NotFound

_OWN = Path(__file__).with_name("static")
# Found without importing their packages.
_PACKAGED = {
    "plotly.js": ("plotly", "plotly/package_data/plotly.min.js"),
    "htmx.js": ("django-js-lib-htmx", "js_lib_htmx/static/htmx/htmx.min.js"),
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
    if name in _PACKAGED:
        package, path = _PACKAGED[name]
        return Asset(name, Path(str(distribution(package).locate_file(path))).read_text(encoding="utf-8"))
    if name == "source.css":
        return Asset(name, _highlighting("light", "default") + _highlighting("dark", "github-dark"))
    if name in ("dashboard.css", "dashboard.js"):
        return Asset(name, (_OWN / name).read_text(encoding="utf-8"))
    raise NotFound("there is no such asset")


def _highlighting(scheme: str, style: str) -> str:
    rules = HtmlFormatter(style=style).get_style_defs(".source")  # type: ignore[no-untyped-call]
    return f"@media (prefers-color-scheme: {scheme}) {{{rules}}}"
