"""Outputs as records for their topics. Each is keyed by its space."""

from dataclasses import replace

import orjson

from forebay.core.admission.account import error_bundle
from forebay.core.letters import dead_letter
from forebay.schemas.bundle import Problem
from forebay.schemas.codec import encode_output
from forebay.schemas.outputs import DeadLetter, MemoryChange, Origin, Verdict
from forebay.streams import clock
from forebay.streams.broker import Record
from forebay.streams.topics import CORRELATION, Headers, Outgoing
from forebay.streams.tracing import TRACE_HEADERS

_ECHOED = (CORRELATION, *TRACE_HEADERS)
_HEADER_BYTES = 4096


def graduation_record(output: Verdict | MemoryChange) -> Outgoing:
    return Outgoing("graduation", output.space.encode(), encode_output(output))


def letter_record(letter: DeadLetter) -> Outgoing:
    return Outgoing("dead-letter", letter.space.encode() if letter.space else None, encode_output(letter))


def origin_of(record: Record) -> Origin:
    return Origin(topic=record.topic, partition=record.partition, offset=record.offset)


def default_event_id(record: Record) -> str:
    """Derive an id from the record's place. The timestamp keeps it unique if the topic is ever recreated."""
    return f"{record.topic}:{record.partition}:{record.offset}:{record.timestamp}"


def timestamp_of(record: Record) -> int:
    """Return the record's time in microseconds, or the present if its timestamp is missing or absurd."""
    return int(record.timestamp) * 1000 if 0 <= (record.timestamp or -1) < 2**47 else clock.now()


def echoed(record: Record) -> Headers:
    """Return the record's headers that are copied to its reply or its ledger record."""
    found = {name: value for name, value in record.headers or () if name in _ECHOED}
    return [(name, value) for name, value in found.items() if value and len(value) <= _HEADER_BYTES]


def refuse(record: Record, known: dict[str, str], problem: Problem) -> list[Outgoing]:
    """A bad record's dead letter and, for a request whose id is readable, its error bundle."""
    space, event_id = known.get("space"), known.get("event_id") or default_event_id(record)
    outputs = [
        letter_record(dead_letter(record.value or b"", origin_of(record), space, event_id, problem, clock.now()))
    ]
    is_request = known.get("type", "").strip().lower() == "request" or record.topic.endswith(".requests")
    if is_request and "id" in known:
        wanted = known.get("reply_partition", "")
        bundle = encode_output(error_bundle(space or "", known["id"], problem))
        partition = int(wanted) if wanted.isascii() and wanted.isdigit() else None
        outputs.append(Outgoing("bundles", (space or "").encode(), bundle, partition, echoed(record)))
    return outputs


def fitted(record: Outgoing, largest: int) -> Outgoing:
    """Shorten an output that has grown past Kafka's message size, since a refused record would stop its worker.

    A dead letter loses the end of its bytes, and a confirmation its last outcomes. Other records are left whole.
    """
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
