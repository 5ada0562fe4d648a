"""Decides the role of each item in a request. Only this module lets stored text appear as the system or the user."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from forebay.core.formats import (
    Json,
    Media,
    Message,
    Part,
    Result,
    Role,
    Text,
    as_text,
    can_replace_text,
    is_sendable,
    map_texts,
    media_in,
    native_value,
    not_shown,
    read_message,
    read_native,
    results_in,
    with_short_strings,
    with_text,
    without_thinking,
)
from forebay.core.layouts.base import Placed
from forebay.core.layouts.labels import escape, label
from forebay.core.layouts.markers import cut_marker
from forebay.core.row import authority_of, is_tool
from forebay.core.scopes import TASK

# An `event` is data that keeps its place in time among the turns.
Placement = Literal["instruction", "tool", "turn", "result", "event", "data"]
_INSTRUCTING_ROLES = ("system", "developer")


@dataclass(slots=True)
class PreparedItem:
    """An item that is ready to send.

    `value` is its own JSON if the provider accepts that, or else `message` is used.
    """

    item: Placed
    placement: Placement
    message: Message
    value: Json | None = None
    is_altered: bool = False


def prepare_item(item: Placed, format: str, is_step: bool) -> PreparedItem:
    """Prepare an item for sending.

    With `is_step`, the caller's word that its messages are in this format is trusted. A whole message is parsed only
    once, however many steps send it.
    """
    if item.memo is None or item.form != "full" or item.conflict or item.text != item.candidate.text:
        return _prepare(item, format, is_step)
    key = format, is_step, item.place, item.status, item.keeps_thinking
    if (known := item.memo.get(key)) is None:
        prepared = _prepare(item, format, is_step)
        known = item.memo[key] = prepared.placement, prepared.message, prepared.value, prepared.is_altered
    return PreparedItem(item, *known)


def _prepare(item: Placed, format: str, is_step: bool) -> PreparedItem:
    candidate, native = item.candidate, read_native(item.candidate)
    placement, role = placement_of(item, native)
    if placement in ("tool", "event", "data"):
        return PreparedItem(item, placement, native or Message(role, ()), is_altered=True)
    if native is None or candidate.native is None:
        speaker = "" if (candidate.producer or role).lower() == role else candidate.producer or ""
        text = "\n".join(filter(None, [mark(item), item.text if placement == "instruction" else escape(item.text)]))
        return PreparedItem(item, placement, Message(role, (Text(text),), speaker, ""), is_altered=True)

    is_published = candidate.native.digest is not None
    given = native_value(candidate)
    value = _in_its_form(item, given, native)
    # The answer of a recall has real labels, and what stands under them was escaped when it was made.
    is_recall = is_published and bool(candidate.derived_from)
    if role in ("user", "tool") and not is_recall:
        value = map_texts(value, partial(escape, only_imitations=is_published))
    elif not item.keeps_thinking:
        value = without_thinking(value)
    message = native if value is given else read_message(value)
    written_in = candidate.native.format
    is_own = (is_step and written_in == format and _has_usable_content(value)) or is_sendable(
        value, message, written_in, format
    )
    if is_published and is_own and _may_speak(native, role):
        return PreparedItem(item, placement, message, value, value != given or bool(candidate.native.continuations))
    parts = _parts_for(placement, role, message.parts)
    safe = parts if placement == "instruction" or is_recall else [_escaped(part, is_published) for part in parts]
    speaker = "" if message.speaker.lower() == role else message.speaker
    return PreparedItem(
        item, placement, replace(message, role=role, parts=tuple(safe), speaker=speaker), is_altered=True
    )


def mark(item: Placed) -> str:
    """Return the conflict and form notes for an item that is sent without a label. A cut turn has its own markers."""
    marks = [label(item)] if item.conflict else []
    if item.form != "full" and not (item.spans is not None and item.place == "turn"):
        marks.append(f"[{item.form}]")
    return " ".join(marks)


def as_data(prepared: PreparedItem) -> tuple[str, list[Media]]:
    """The item's escaped text, and the images and files that follow it."""
    item, media = prepared.item, list(media_in(prepared.message.parts))
    text = item.text
    if item.form != "full":
        return escape("\n".join([text, *(note for note in map(not_shown, media) if note not in text)])), []
    for block in media:
        text = text.replace(not_shown(block), f"[attached {block.kind}]")
    return escape(text), media


def placement_of(item: Placed, native: Message | None) -> tuple[Placement, Role]:
    candidate, claimed = item.candidate, native.role if native else None
    kind, authority = candidate.kind, authority_of(candidate)
    if candidate.source not in ("state", "tool") or item.status != "current":
        return "data", "tool"
    if is_tool(candidate):
        return "tool", "tool"
    if item.place == "data":
        return "data", "tool"
    is_own = candidate.source == "state" and authority not in ("document", "memory")
    instructs = kind in ("instruction", "constraint") or (kind in ("message", None) and claimed in _INSTRUCTING_ROLES)
    role: Role = "developer" if claimed == "developer" else "system"
    if is_own and candidate.pin and instructs:
        return "instruction", role
    if is_own and kind == "instruction" and item.place == "turn" and authority == "user":
        return "turn", role  # A transcript's system message among its turns.
    if TASK not in candidate.scope and not (candidate.pin and kind == "message"):
        return "data", "tool"
    if (
        native is not None
        and claimed != "assistant"
        and results_in(native.parts)
        and kind in ("observation", "message", None)
    ):
        return "result", "tool"
    if kind == "observation" or candidate.source == "tool":
        return "event", "tool"
    if kind != "message" and (kind is not None or native is None):
        return "data", "tool"
    if is_own and authority == "user" and claimed in ("user", None):
        return "turn", "user"
    if is_own and claimed in ("assistant", None):
        return "turn", "assistant"
    return "event", "tool"


def has_fixed_shape(value: Json, message: Message) -> bool:
    """Whether it is shortened string by string. An answer's calls and signed blocks must stay around its text."""
    return message.role == "assistant" or not can_replace_text(value)


def _in_its_form(item: Placed, value: Json, message: Message) -> Json:
    if item.form == "full" and not item.conflict:
        return value
    if not has_fixed_shape(value, message):
        return with_text(value, "\n".join(filter(None, [mark(item), item.text])), item.keeps_media)
    if item.spans:
        return with_short_strings(value, item.spans[0][1], cut_marker(item.candidate.id))
    # A producer's shorter form replaces the words. The calls stay, since the results depend on them.
    has_words = any(isinstance(part, Text) for part in message.parts) and can_replace_text(value)
    words = iter(["\n".join([mark(item), item.text])])
    return map_texts(value, lambda _: next(words, "…")) if has_words else value


def _parts_for(placement: Placement, role: Role, parts: tuple[Part, ...]) -> list[Part]:
    """Keep only the parts that this role may have. Anything beside a tool result is moved into that result."""
    if role == "assistant":
        return [Text(as_text([part])) if isinstance(part, Result) else part for part in parts]
    results = results_in(parts) if placement == "result" else []
    rest = [part if isinstance(part, Media) else Text(as_text([part])) for part in parts if part not in results]
    return [*results[:-1], replace(results[-1], parts=(*results[-1].parts, *rest))] if results else [*rest]


def _escaped(part: Part, only_imitations: bool) -> Part:
    if isinstance(part, Result):
        inner = tuple(Text(escape(p.text, only_imitations)) if isinstance(p, Text) else p for p in part.parts)
        return replace(part, parts=inner)
    return replace(part, text=escape(part.text, only_imitations)) if isinstance(part, Text) else part


def _has_usable_content(value: Json) -> bool:
    content = value.get("content")
    return isinstance(content, str) or (isinstance(content, list) and all(isinstance(block, dict) for block in content))


def _may_speak(native: Message, role: Role) -> bool:
    """Whether the message's own role is the one that it is allowed. Anthropic's results come in a user's message."""
    return native.role == role or (role == "tool" and len(native.parts) == 1)
