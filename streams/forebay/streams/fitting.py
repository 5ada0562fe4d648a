"""Shortens the outputs that can grow past Kafka's message size. A record that Kafka refused would stop its worker."""

from dataclasses import replace

import orjson

from forebay.streams.topics import Outgoing


def fitted(record: Outgoing, largest: int) -> Outgoing:
    """A dead letter loses the end of its bytes, and a confirmation its last outcomes. Other records are left whole."""
    if len(value := record.value or b"") <= largest or record.topic not in ("dead-letter", "receipts"):
        return record
    data = orjson.loads(value)
    while len(value) > largest:
        share = 0.9 * largest / len(value)
        if record.topic == "receipts":
            # What did not apply comes first, since a caller must act on it.
            outcomes = sorted(data["outcomes"].items(), key=lambda pair: pair[1]["status"] == "applied")
            data["outcomes"] = dict(outcomes[: int(len(outcomes) * share)])
        elif kept := data.get(field := "base64" if data.get("base64") else "text"):
            data |= {field: kept[: int(len(kept) * share) // 4 * 4], "truncated": True}  # Base64 comes in fours.
        else:
            break
        value = orjson.dumps(data)
    return replace(record, value=value)
