"""Each `forebay …` in a shell block or a code span names a real command and its real options."""

import re
import tomllib
from functools import cache

import pytest

from forebay.cli.main import COMMANDS, load_command
from support.pages import PAGES, blocks, for_each_page, prose, read

NAMES = {name for group in COMMANDS.values() for name in group}
CALL = re.compile(r"(?<![\w./-])forebay ([a-z][\w-]*)((?:\[[^]]*\]|\([^)]*\)|[^|;&#)\n])*)")


@cache
def options_of(name):
    built = load_command(name)
    parameters = [p for each in (built, *getattr(built, "commands", {}).values()) for p in each.params]
    return {"--help", *(option for p in parameters for option in (*p.opts, *p.secondary_opts))}


def calls(page):
    scripts = [block.text.replace("\\\n", " ") for block in blocks("sh", pages=[page])]
    spans = [span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", prose(page))]
    return CALL.findall("\n".join(scripts + spans))


def unknown(name, arguments):
    if name not in NAMES:
        return [name]
    return [option for option in re.findall(r"(?<![\w-])--[a-z][\w-]*", arguments) if option not in options_of(name)]


@for_each_page()
def test_commands_and_options_exist(page):
    assert [(name, wrong) for name, arguments in calls(page) if (wrong := unknown(name, arguments))] == []


@for_each_page()
def test_extras_exist(page):
    named = {extra for extras in re.findall(r"'\.\[(.+?)\]'", read(page)) for extra in extras.split(",")}
    assert named - tomllib.loads(read("pyproject.toml"))["project"]["optional-dependencies"].keys() == set()


def test_every_command_is_documented():
    assert {name for page in PAGES for name, _ in calls(page)} >= NAMES


@pytest.mark.parametrize(
    ("line", "wrong"),
    [("x=$(forebay upp --detach)", ["upp"]), ("forebay export --space a --all | sort --stable", ["--all"])],
)
def test_a_mistake_is_caught(line, wrong):
    assert unknown(*CALL.search(line).groups()) == wrong
