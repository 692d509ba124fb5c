"""Every link, command, option, route and type that the manual names is in the product."""

import re
from functools import cache

import pytest
import typer.main

from kernelfarm import cli
from kernelfarm_kinds.workloads.type_names import named_type
from kernelfarm_server.app import create_app
from kernelfarm_server.farm import Farm
from kernelfarm_server.store.database import Database
from tests.manual import PAGES, ROOT, code, prose, sections

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

ROOT_COMMAND = typer.main.get_command(cli.app)
OTHER_PROGRAMS_OPTIONS = {"--alternate-format", "--against-config", "--outside"}


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page, text):
    for link in re.findall(r"\]\(([^)]+)\)", prose(text)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def commands(command=ROOT_COMMAND, words=()):
    yield words, command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*words, name))


def options(command):
    return {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}


@cache
def benchmarks_options():
    scripts = "".join(each.read_text() for each in ROOT.glob("benchmarks/*.py"))
    return set(re.findall(r'add_argument\(\s*"(--[a-z-]+)"', scripts))


def unknown_commands(text):
    every_option = set().union(*(options(each) for _, each in commands()), benchmarks_options(), OTHER_PROGRAMS_OPTIONS)
    for line in code(text):
        if line.startswith("--"):
            yield from set(re.findall(r"--[a-z-]+", line)) - every_option
        # A span may leave out the program's name, as in `release create --local`.
        if re.match(r"[a-z]+ (?![A-Z_]+=)", line) and line.split()[0] in ROOT_COMMAND.commands:
            line = f"kernelfarm {line}"
        # Parentheses hold other programs' commands.
        line = re.sub(r"\$\((?!kernelfarm)[^)]*\)", "", line.partition(" #")[0])
        for call in re.findall(r"(?:^|\(|\$ |\) |exec api )kernelfarm ([^)&|]*)", line):
            command, words = ROOT_COMMAND, call.split()
            while hasattr(command, "commands") and words and words[0][0].islower():
                if not (command := command.commands.get(words.pop(0))):
                    yield call
            if command and set(re.findall(r"--[a-z-]+", call)) - options(command):
                yield call


@cache
def routes():
    paths = create_app(Farm(Database("sqlite:///unopened"))).openapi()["paths"]
    return {(method.upper(), path.removeprefix("/api/v1")) for path, each in paths.items() for method in each}


def unknown_routes(text):
    for line in code(text):
        if found := re.match(r"(GET|POST|PUT|PATCH|DELETE|HEAD) (?:/api/v1)?(/[^?\s]*)", line):
            patterns = (re.sub(r"\{\w+\}", "[^/]+", path) for method, path in routes() if method == found[1])
            if not any(re.fullmatch(each, found[2]) for each in patterns):
                yield line


@every_page
def test_links(page):
    assert not list(broken_links(page, page.read_text()))


@every_page
def test_commands_and_options(page):
    assert not list(unknown_commands(page.read_text()))


@every_page
def test_routes(page):
    assert not list(unknown_routes(page.read_text()))


def test_the_checks_find_mistakes():
    text = """[a](nowhere.md) [b](docs/api.md#nothing) `kernelfarm tunes` `release create --nope` `--nor` `GET /job`
        `PUT /jobs`"""
    assert list(broken_links(PAGES[0], text)) == ["nowhere.md", "docs/api.md#nothing"]
    assert list(unknown_commands(text)) == ["tunes", "release create --nope", "--nor"]
    assert list(unknown_routes(text)) == ["GET /job", "PUT /jobs"]


def test_every_command_and_page_is_listed():
    listed = set(re.findall(r"[a-z]+", " ".join(code((ROOT / "docs/commands.md").read_text()))))
    assert {word for words, _ in commands() for word in words} <= listed
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_table_of_types():
    table = sections((ROOT / "docs/types.md").read_text())["Element types"].partition("| Addition")[0]
    rows = re.findall(r"^\| (?:`(\w+)` )?\| `(\w+)` \|", table, re.MULTILINE)
    assert len(rows) == 14
    assert [named_type(name or letters, "NN").spelling[0] for name, letters in rows] == [each for _, each in rows]
