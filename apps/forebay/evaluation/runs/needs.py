"""What a call needed from the older history: the paths, ids and lines that it repeats and had no nearer source for."""

import re

from forebay.core.formats import calls_in, parse_object
from forebay.evaluation.runs.prompts import Block, opening_length, text_of

_WORD = re.compile(r"[\w./@#-]{5,}")
# Ordinary words have none of these: a digit, a slash, an underscore, an inner dot or an inner capital.
_MARK_OF_A_NAME = re.compile(r"[\d/_]|\w\.\w|[a-z][A-Z]")
_SHORTEST_LINE = 24
# The arguments of the common tools for editing, reading, searching and running.
_MATCHED = ("old_string", "oldString", "old_str", "oldText")
_POINTING = ("file_path", "filePath", "path", "pattern", "command", "cmd", "input")
_MATCHED_BY_A_PATCH = re.compile(r"^[ -](.*)", re.MULTILINE)


def needed_values(history: list[Block], reply: list[Block]) -> set[str]:
    """Any method shows the opening and the last exchange, and a value that the model wrote before is its own."""
    last = max((at for at, block in enumerate(history) if block.role == "assistant"), default=0)
    opening = opening_length(history)
    near = text_of(b for at, b in enumerate(history) if not opening <= at < last or b.role == "assistant")
    far = text_of(history[opening:last])
    given = [argument for block in reply for argument in block.arguments]
    used = {value for argument in given for value in (*_names_in(argument), *_lines_in(argument))}
    return {value for value in used if value not in near and value in far}


def vital_values(history: list[Block], reply: list[Block]) -> set[str]:
    """What the calls could not have done without: the lines that an edit must match, and the names that they point at.

    Only what the history holds counts. New text does not, since a model may well repeat a name without seeing it.
    """
    values = set[str]()
    for call in (call for block in reply for call in calls_in(block.message.parts)):
        for key, given in (parse_object(call.arguments) or {}).items():
            text = " ".join(map(str, given)) if isinstance(given, list) else str(given)
            if "*** Begin Patch" in text:
                values.update(_lines_in("\n".join(_MATCHED_BY_A_PATCH.findall(text))))
            elif key in _MATCHED or key in _POINTING:
                values.update(_lines_in(text) if key in _MATCHED else _names_in(text))
    known = text_of(history) if values else ""
    return {value for value in values if value in known}


def _names_in(text: str) -> list[str]:
    return [word.strip(".") for word in _WORD.findall(text) if _MARK_OF_A_NAME.search(word)]


def _lines_in(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if len(line) >= _SHORTEST_LINE]
