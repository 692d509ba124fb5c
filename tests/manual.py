"""The README and the pages of docs/, as tests read them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]

_BLOCK = re.compile(r"^(<!-- needs a card -->\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def prose(text):
    return _BLOCK.sub("", text)


def code(text):
    """Returns each line of a block, and each span of the prose."""
    lines = [line for *_, block in _BLOCK.findall(text) for line in block.replace("\\\n", " ").splitlines()]
    return lines + [" ".join(each.split()) for each in re.findall(r"`([^`]+)`", prose(text))]


def examples(text):
    """Returns the language and the text of each block that a machine with no card can run."""
    return [(language, block) for card, language, block in _BLOCK.findall(text) if language and not card]


def sections(text):
    parts = re.split(r"^## (.*)\n", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))
