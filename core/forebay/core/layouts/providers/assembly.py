"""Joins what was written into the request's list of messages, and keeps track of where each one came from."""

from typing import NamedTuple

from forebay.core.formats import THINKING_BLOCKS, Format, Json, Role, read_message, results_in, with_text_added
from forebay.core.layouts.providers.conversation import Turn, WrittenMessages

# What Forebay says as the user, and as the assistant, where turns cannot simply follow one another.
_FILLERS: dict[Role, str] = {"user": "[context follows]", "assistant": "[what I did and answered here was cleared]"}
_ASKING = ("user", "system", "developer")


class Assembled(NamedTuple):
    message: Json
    ids: tuple[str, ...]
    is_altered: bool


def bridge(
    messages: list[Assembled], before: WrittenMessages | None, each: WrittenMessages, writer: Format
) -> list[Json]:
    """The messages that must come before `each`, for the provider's order of roles or for the sense.

    A request whose answer has gone gets a sign of it, or the model would carry it out again. The caller's own order
    is left as it is.
    """
    if not each.messages or _are_neighbours(before, each):
        return []
    first, latest, own = each.messages[0], before.latest if before else None, turn_of(each)
    last_role, role = messages[-1].message.get("role") if messages else "", first.get("role")
    roles = writer.rules.between.get((str(last_role), str(role)), ())
    if last_role == role == "assistant" and writer.rules.alternates and _has_thinking(messages[-1].message, first):
        roles = ("user",)
    is_gap = latest and own and latest.thread == own.thread and own.position > latest.position + 1
    may_follow_an_answer = role in _ASKING and ("assistant", role) not in writer.rules.between
    if is_gap and latest and latest.is_open and may_follow_an_answer and last_role != "assistant":
        roles = () if results_in(read_message(first).parts) else ("assistant",)  # Anthropic's results are a user's.
    return [writer.say(role, _FILLERS[role]) for role in roles]


def turn_of(written: WrittenMessages) -> Turn | None:
    candidate = written.items[-1].candidate if written.items and not written.is_data else None
    if candidate is None or candidate.native is None or candidate.native.position is None:
        return None
    return Turn(candidate.thread, candidate.native.position, candidate.authority != "agent")


def assemble(messages: list[Assembled], before: WrittenMessages | None, each: WrittenMessages, writer: Format) -> None:
    """Add what was written to the messages. It may join the last of them. `before` was written just before it."""
    ids = tuple(item.candidate.id for item in each.items)
    if each.addition:
        last = messages[-1]
        messages[-1] = Assembled(with_text_added(last.message, each.addition), last.ids + ids, True)
    for message in each.messages:
        # Messages that were neighbours in the caller's transcript are never merged.
        may_join = writer.rules.alternates and messages and not _are_neighbours(before, each)
        if may_join and (last := messages[-1]).message["role"] == message["role"] != "system":
            joined = {**last.message, "content": [*blocks_of(last.message), *blocks_of(message)]}
            is_one_message = before is not None and _turn_number(before) == _turn_number(each) is not None
            is_altered = last.is_altered or each.is_altered or not is_one_message
            messages[-1] = Assembled(joined, tuple(dict.fromkeys(last.ids + ids)), is_altered)
        else:
            messages.append(Assembled(message, ids, each.is_altered))


def _has_thinking(*messages: Json) -> bool:
    """Answers with signed thinking cannot be merged."""
    return any(block.get("type") in THINKING_BLOCKS for message in messages for block in blocks_of(message))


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
