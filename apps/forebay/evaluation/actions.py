"""Reads a reply as one action. The whole reply must be that action, so mentioning the right value earns nothing."""

import ast
import json
import re
from contextlib import suppress
from dataclasses import dataclass

BLANK = "?"
_FENCED = re.compile(r"```(?:\w*\n)?(.*?)```", re.DOTALL)
_CALL = re.compile(r"([\w.-]+|\?)\((.*)\)", re.DOTALL)
_ARGUMENT = re.compile(
    r"""\s*(\w+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\[.*?\]|\{.*?\}|[^,]*?)\s*(?:,|\Z)""", re.DOTALL
)
_LONGEST_CALL = 20_000


@dataclass(frozen=True)
class ToolAction:
    tool: str
    arguments: dict[str, str]

    def __str__(self) -> str:
        return f"{self.tool}({', '.join(f'{name}={value}' for name, value in sorted(self.arguments.items()))})"

    @property
    def open_parameters(self) -> list[str]:
        return [name for name, value in self.arguments.items() if value == BLANK]


Action = ToolAction | str


def read_action(reply: str, blank: ToolAction | None) -> Action:
    """A call, in Python's notation or as JSON; else the value for the blank; else plain text."""
    text = _unwrapped(fenced[1] if (fenced := _FENCED.fullmatch(reply.strip())) else reply)
    if call := read_call(text):
        return call
    if blank is None or not text:
        return " ".join(text.split())
    if blank.tool == BLANK:
        return ToolAction(_without_name(text, "tool"), blank.arguments)
    name = blank.open_parameters[0]
    return ToolAction(blank.tool, blank.arguments | {name: _value(_without_name(text, name))})


def fulfils(action: Action, wanted: Action) -> bool:
    """A call may have more arguments than were asked for."""
    if isinstance(action, ToolAction) and isinstance(wanted, ToolAction):
        return action.tool == wanted.tool and wanted.arguments.items() <= action.arguments.items()
    return action == wanted


def read_call(text: str) -> ToolAction | None:
    if len(text) > _LONGEST_CALL:
        return None
    if not (found := _CALL.fullmatch(text)):
        return _json_call(text)
    arguments, rest, at = {}, found[2].strip(), 0
    while at < len(rest):
        if not (argument := _ARGUMENT.match(rest, at)):
            return None
        arguments[argument[1]], at = _value(argument[2]), argument.end()
    return ToolAction(found[1], arguments)


def _json_call(text: str) -> ToolAction | None:
    try:
        data = json.loads(text)
        name, arguments = data["name"], data.get("arguments") or {}
        # The OpenAI format holds the arguments as JSON inside a string.
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        return ToolAction(str(name), {key: _canonical(value) for key, value in arguments.items()})
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def _value(text: str) -> str:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return _canonical(parse(text))
    return text


def _canonical(value: object) -> str:
    """One spelling for 7, 7.0 and "7"."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)


def _without_name(text: str, name: str) -> str:
    """`port=7`, `port 7` and, for `timeout_seconds`, `7 seconds` all give the value alone."""
    word = "|".join(re.escape(part) for part in [name, *name.split("_")] if part)
    return _unwrapped(re.sub(rf"^(?:{word})(?:\s*[=:]\s*|\s+)|\s(?:{word})$", "", text, flags=re.IGNORECASE))


def _unwrapped(text: str) -> str:
    text = text.strip().removesuffix(".")
    if len(text) > 1 and text[0] == text[-1] and text[0] in "`\"'":
        text = text[1:-1].strip().removesuffix(".")
    return text
