"""A dead letter's record, made ready to be sent again."""

import orjson

from forebay.core.letters import bytes_of
from forebay.core.row import digest
from forebay.schemas.codec import load_json
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.outputs import DeadLetter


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
        return orjson.dumps(data | stamps)
    except orjson.JSONEncodeError:  # Nested too deeply.
        return b" ".join(raw.splitlines())
