"""What a call needed from the older history: the paths, ids and lines that it repeats and had no nearer source for."""

import re

from forebay.evaluation.runs.prompts import Block, opening_length, text_of

_WORD = re.compile(r"[\w./@#-]{5,}")
# Ordinary words have none of these: a digit, a slash, an underscore, an inner dot or an inner capital.
_MARK_OF_A_NAME = re.compile(r"[\d/_]|\w\.\w|[a-z][A-Z]")
_SHORTEST_LINE = 24


def needed_values(history: list[Block], reply: list[Block]) -> set[str]:
    """Any method shows the opening and the last exchange, and a value that the model wrote before is its own."""
    last = max((at for at, block in enumerate(history) if block.role == "assistant"), default=0)
    opening = opening_length(history)
    near = text_of(b for at, b in enumerate(history) if not opening <= at < last or b.role == "assistant")
    far = text_of(history[opening:last])
    used = {value for block in reply for argument in block.arguments for value in _values_in(argument)}
    return {value for value in used if value not in near and value in far}


def _values_in(argument: str) -> list[str]:
    names = [word.strip(".") for word in _WORD.findall(argument) if _MARK_OF_A_NAME.search(word)]
    return names + [line for line in map(str.strip, argument.splitlines()) if len(line) >= _SHORTEST_LINE]
