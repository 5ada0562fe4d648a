"""What makes a request legal. Each provider's module states its rules as data, and this module checks them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from forebay.core.formats.message import Json, Message, Part, Result, Role, Sealed, Text, calls_in, results_in
from forebay.core.formats.reading import read_message

Rule = Literal["order", "unanswered_call", "uncalled_result", "empty", "thinking", "cache_marks", "tools", "bytes"]
# These models answer 400 if a message with a call comes back without its reasoning, in whichever format.
NEEDS_THINKING = re.compile(r"deepseek|kimi|mimo", re.IGNORECASE)
_CLAUDE = re.compile(r"(claude|opus|sonnet|haiku|fable|mythos|arn:aws)(?:[a-z-]*?-(\d\d?)(?:[-.](\d\d?))?(?!\d))?")
_FIRST_TO_BIND = (5, 1)


@dataclass(frozen=True)
class Rules:
    most_bytes: int
    most_tools: int | None = None
    # The roles that may not be neighbours, with the roles that must come between them. "" is the start.
    between: Mapping[tuple[str, str], tuple[Role, ...]] = field(default_factory=dict)
    # Two messages of one role are one turn.
    alternates: bool = False
    # Nothing may stand between a call and its result.
    results_come_next: bool = True
    refuses_blank_text: bool = False
    # Thinking is refused once anything before it has changed, so it must be left out from there on.
    binds_thinking: bool = False
    needs_thinking: bool = False


class Violation(NamedTuple):
    rule: Rule
    # The message's index, for a rule that is not about the whole request.
    at: int | None = None


def binds_thinking(model: str) -> bool:
    """Claude does from version 5.1 on, through any router. With no name or no version, the newest is assumed."""
    if not (found := _CLAUDE.search(model.lower())):
        return not model
    return not found[2] or (int(found[2]), int(found[3] or 0)) >= _FIRST_TO_BIND


def message_violations(rules: Rules, values: list[Any], start: int) -> Iterator[Violation]:
    """Check the messages from `start` on, with the exchange that leads up to them. Raises Unreadable."""
    start = _start_of_exchange(values, start)
    before = read_message(values[start - 1]) if start else None
    awaited: dict[str, int] = {}
    for at in range(start, len(values)):
        message = read_message(values[at])
        if (before.role if before else "", message.role) in rules.between:
            yield Violation("order", at)
        for part in message.parts or [Text("")]:
            if isinstance(part, Result):
                # Where a result may come late, its call may lie before the part that is checked.
                if awaited.pop(part.id, None) is None and (rules.results_come_next or not start):
                    yield Violation("uncalled_result", at)
            elif awaited and rules.results_come_next:
                yield Violation("unanswered_call", min(awaited.values()))
                awaited.clear()
        awaited |= {call.id: at for call in calls_in(message.parts)}
        if rules.refuses_blank_text and _is_blank(message, values[at]):
            yield Violation("empty", at)
        if rules.needs_thinking and calls_in(message.parts) and not _has_reasoning(message, values[at], before):
            yield Violation("thinking", at)
        if before and before.parts and _is_reasoning(before.parts[-1]) and message.role != "assistant":
            yield Violation("thinking", at - 1)  # Reasoning is refused without what it led to.
        before = message
    if awaited:
        yield Violation("unanswered_call", min(awaited.values()))


def _start_of_exchange(values: list[Any], start: int) -> int:
    start = min(start, len(values))
    while start and results_in(read_message(values[start - 1]).parts):
        start -= 1
    while start and read_message(values[start - 1]).role == "assistant":
        start -= 1
    return start


def _is_blank(message: Message, value: Json) -> bool:
    has_blank_text = any(isinstance(part, Text) and not part.text.strip() for part in message.parts)
    return (has_blank_text or not message.parts) and "output_config" not in value


def _is_reasoning(part: Part) -> bool:
    return isinstance(part, Sealed) and part.is_reasoning


def _has_reasoning(message: Message, value: Json, before: Message | None) -> bool:
    """An answer in several items has its reasoning in the first."""
    is_continued = before is not None and before.role == "assistant"
    return is_continued or "reasoning_content" in value or any(map(_is_reasoning, message.parts))
