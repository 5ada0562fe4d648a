"""Dead letters: a refused record with its origin, its bytes and its cause."""

from base64 import b64decode, b64encode

import orjson

from forebay.core.row import digest
from forebay.schemas.bundle import Problem
from forebay.schemas.codec import encode, load_json
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.exact_json import dumps
from forebay.schemas.fields import from_micros
from forebay.schemas.ledger import Entry
from forebay.schemas.limits import MIB
from forebay.schemas.outputs import DeadLetter, Origin

_KEPT_BYTES = 5 * MIB


def dead_letter(
    raw: bytes, origin: Origin | None, space: str | None, event_id: str, problem: Problem, now: int
) -> DeadLetter:
    kept = raw[:_KEPT_BYTES]
    try:
        text, base64 = kept.decode(), None
    except UnicodeDecodeError:
        text, base64 = None, b64encode(kept).decode()
    return DeadLetter(
        origin=origin,
        space=space,
        event_id=event_id,
        error=problem,
        time=from_micros(now),
        text=text,
        base64=base64,
        truncated=len(raw) > len(kept),
    )


def letter_for(entry: Entry, problem: Problem) -> DeadLetter:
    """Make the dead letter of a well-formed event. The event is encoded again, with the time that it was given."""
    return dead_letter(encode(entry.body), entry.origin, entry.space, entry.event_id, problem, entry.appended)


def bytes_of(letter: DeadLetter) -> bytes:
    return b64decode(letter.base64) if letter.base64 else (letter.text or "").encode()


def second_try(letter: DeadLetter) -> bytes:
    """Return the record as one line, with a new event id that is the same each time this is called.

    The old id stays refused. The record keeps its first time, so that it does not pass for newer than a later version,
    a revocation or an erasure.
    """
    raw = bytes_of(letter)
    try:
        data = load_json(raw)
    except InvalidRecord:
        data = None
    if not isinstance(data, dict):
        return b" ".join(raw.splitlines())
    stamps = {"event_id": f"resent-{digest(letter.event_id.encode())}", "time": data.get("time") or letter.time}
    try:
        return dumps(data | stamps)
    except orjson.JSONEncodeError:  # Nested too deeply.
        return b" ".join(raw.splitlines())
