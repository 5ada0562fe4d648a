"""Joins what was written into the request's list of messages, and keeps track of where each one came from."""

from typing import NamedTuple

from forebay.core.formats import ANTHROPIC, Json, with_text_added
from forebay.core.layouts.providers.conversation import WrittenMessages

# Anthropic wants a user's message first.
FILLER = "[context follows]"


class Assembled(NamedTuple):
    message: Json
    ids: tuple[str, ...]
    is_altered: bool


def assemble(messages: list[Assembled], before: WrittenMessages | None, each: WrittenMessages, format: str) -> None:
    """Add what was written to the messages. It may join the last of them. `before` was written just before it."""
    ids = tuple(item.candidate.id for item in each.items)
    if each.addition:
        last = messages[-1]
        messages[-1] = Assembled(with_text_added(last.message, each.addition), last.ids + ids, True)
    for message in each.messages:
        new = Assembled(message, ids, each.is_altered)
        if format != ANTHROPIC:
            messages.append(new)
        elif messages and _joins(messages[-1].message, message, before, each):
            last = messages[-1]
            joined = {**last.message, "content": [*blocks_of(last.message), *blocks_of(message)]}
            is_one_message = before is not None and _turn_number(before) == _turn_number(each) is not None
            is_altered = last.is_altered or new.is_altered or not is_one_message
            messages[-1] = Assembled(joined, tuple(dict.fromkeys(last.ids + ids)), is_altered)
        else:
            follows_user = bool(messages) and messages[-1].message["role"] != "assistant"
            if message["role"] == "assistant" and not follows_user and not _are_neighbours(before, each):
                messages.append(Assembled({"role": "user", "content": [{"type": "text", "text": FILLER}]}, (), True))
            messages.append(new)


def _joins(last: Json, message: Json, before: WrittenMessages | None, each: WrittenMessages) -> bool:
    """Whether to merge two messages, since Anthropic's roles must alternate.

    Messages that were neighbours in the caller's transcript are never merged, and nor are answers with signed thinking.
    """
    if last["role"] != message["role"] or last["role"] == "system" or _are_neighbours(before, each):
        return False
    return last["role"] == "user" or not any(
        block.get("type") in ("thinking", "redacted_thinking") for block in [*blocks_of(last), *blocks_of(message)]
    )


def _are_neighbours(before: WrittenMessages | None, each: WrittenMessages) -> bool:
    """Whether the second directly followed the first in the caller's own transcript, or began it."""
    previous = 0 if before is None else _turn_number(before)
    return previous is not None and _turn_number(each) == previous + 1


def _turn_number(written: WrittenMessages) -> int | None:
    native = written.items[0].candidate.native if written.is_verbatim else None
    return native.position if native else None


def blocks_of(message: Json) -> list[Json]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
