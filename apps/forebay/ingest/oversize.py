"""A call or result too large for one record is stored shortened, and its whole text in candidates beside it."""

from forebay.core.formats import Json, Message, to_json, with_short_strings, with_text
from forebay.core.layouts.markers import cut_marker
from forebay.core.layouts.providers.roles import has_fixed_shape
from forebay.core.row import continuation_id
from forebay.schemas.limits import MAX_RECORD_BYTES, MAX_TEXT_BYTES

# Even if JSON escapes every character, this many fit a record.
_PART_CHARS = 400_000
_STUB_CHARS = 2000
_STRING_CHARS = 16_000
_ROOM_FOR_OTHER_FIELDS = 64_000


def within_record_limit(fields: Json, message: Message) -> list[Json]:
    """The candidate's fields, followed by those of its continuations if it needs any."""
    text, native = fields["text"], fields.get("native")
    is_small = len(text) < MAX_TEXT_BYTES // 8 and not native
    if is_small or fields["kind"] == "instruction" or _fits(text, fields):
        return [fields]
    if message.role == "user" and len(text.encode()) <= MAX_TEXT_BYTES // 2:
        # It is the attachments that are too large. Dropping a user's file would be worse than refusing.
        return [fields]
    id, native = fields["id"], native or {"format": "mcp", "value": {"content": []}}
    value = native["value"]
    value = {key: text if inner is True and key in ("content", "output") else inner for key, inner in value.items()}
    if has_fixed_shape(value, message):
        value = with_short_strings(value, _STRING_CHARS, cut_marker(id))
    else:
        with_media = with_text(value, "", keep_media=True)
        value = with_media if _fits("", with_media) else with_text(value, "", keep_media=False)
    parts = [text[start : start + _PART_CHARS] for start in range(0, len(text), _PART_CHARS)] or [""]
    first = {**fields, "text": text[:_STUB_CHARS], "native": {**native, "value": value, "continuations": len(parts)}}
    own = {"source": fields["source"], "kind": "continuation", "derived_from": [id]}
    return [first, *({**own, "id": continuation_id(id, number), "text": part} for number, part in enumerate(parts))]


def _fits(text: str, fields: Json) -> bool:
    size = len(to_json(fields).encode())
    return size <= MAX_RECORD_BYTES - _ROOM_FOR_OTHER_FIELDS and len(text.encode()) <= MAX_TEXT_BYTES
