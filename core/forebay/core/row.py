"""A candidate as the tables hold it, and its bytes: one line of JSON, then the vectors."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from hashlib import blake2b
from types import SimpleNamespace
from typing import Any

import orjson

from forebay.schemas import exact_json
from forebay.schemas.candidate import Candidate
from forebay.schemas.fields import micros
from forebay.schemas.ledger import Embedding

# What requests have worked out from one row, kept for later requests.
Memo = dict[Hashable, Any]
INLINE = -1
_DAY = 86_400_000_000
_NOT_THE_CANDIDATES = {"type", "space", "event_id", "within", "owner", "expected_version", "part"}
AUTHORITIES = ("live", "user", "document", "memory", "agent")
_AUTHORITY_OF_SOURCE = {"tool": "live", "retrieval": "document", "file": "document", "memory": "memory"}
# The fields whose JSON values need no conversion, and `time` and `scope`.
_SIMPLE_FIELDS = frozenset(
    {
        "id", "source", "text", "kind", "forms", "min_form", "version", "time", "utc_offset", "producer", "authority",
        "thread", "confidence", "importance", "score", "pin", "group", "retain", "consent", "meta", "scope",
    }
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Row:
    """A stored candidate, with its ledger offset, its token counts by tokenizer and form, and its vectors."""

    candidate: Candidate
    offset: int = INLINE
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    embedding: Embedding | None = None
    revoked: bool = False
    # A correction of it is held for review.
    disputed: bool = False


def time_of(candidate: Candidate) -> int:
    """Microseconds since 1970. Every candidate has a time once it is past the source agent."""
    return micros(candidate.time) if candidate.time else 0


def authority_of(candidate: Candidate) -> str:
    return candidate.authority or _AUTHORITY_OF_SOURCE.get(candidate.source, "agent")


def confidence_of(candidate: Candidate, at: int, half_life_days: float) -> float:
    """Return the confidence at a given time. It decays with age only if the producer stated one."""
    if candidate.confidence is None:
        return 1.0
    return float(candidate.confidence * 0.5 ** (max(at - time_of(candidate), 0) / _DAY / half_life_days))


def is_tool(candidate: Candidate) -> bool:
    """Whether it offers a tool, as opposed to reporting what one returned."""
    if candidate.kind is None:
        return candidate.source == "tool" and "task" not in candidate.scope and candidate.group is None
    return candidate.kind == "capability"


def searched_text(candidate: Candidate) -> str:
    """The text by which a candidate is found. A passage is also found by its document, headings and table header."""
    heading = candidate.provenance.heading if candidate.provenance else None
    return f"{heading}\n{candidate.text}" if heading else candidate.text


def continuation_id(id: str, number: int) -> str:
    """The id of one of the candidates that hold a text too large for one record."""
    return f"{id}#{number}"


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=12).hexdigest()


def squashed(text: str) -> str:
    """Collapse white space, so that texts which differ only in white space compare equal."""
    if text.isprintable() and "  " not in text:  # No other white space is printable.
        return text.strip()
    return " ".join(text.split())


def text_digest(text: str) -> str:
    return digest(squashed(text).encode())


def candidate_data(candidate: Candidate) -> dict[str, Any]:
    """The candidate's own fields as plain data, whatever record it came in."""
    return candidate.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_THE_CANDIDATES)


def encode_row(row: Row, data: dict[str, Any] | None = None) -> bytes:
    """`data` saves a caller who has it from computing `candidate_data` again."""
    data = data or candidate_data(row.candidate)
    if "vector" in data:  # It is kept once, quantised, as the embedding.
        data = {name: value for name, value in data.items() if name not in ("vector", "encoder")}
    vectors = row.embedding
    standing = "disputed" if row.disputed and not row.revoked else row.revoked
    line = [data, row.offset, row.counts, standing, *((vectors.encoder, vectors.size) if vectors else ())]
    return exact_json.dumps(line) + (b"\n" + vectors.data if vectors else b"")


def with_dispute(raw: bytes, is_disputed: bool) -> bytes:
    """Set `disputed` in a row's bytes. All other bytes stay, so a dispute that has ended leaves no trace."""
    line, newline, vectors = raw.partition(b"\n")
    fields = exact_json.loads(line)
    fields[3] = fields[3] is True or ("disputed" if is_disputed else False)
    return exact_json.dumps(fields) + newline + vectors


def decode_row(raw: bytes) -> Row:
    line, _, data = raw.partition(b"\n")
    candidate, offset, counts, standing, *encoder = exact_json.loads(line)
    embedding = Embedding(encoder=encoder[0], size=encoder[1], data=data) if data else None
    return Row(_stored_candidate(candidate), offset, counts, embedding, standing is True, standing == "disputed")


def skim_row(raw: bytes) -> Row:
    """Like `decode_row` in half the time, for a caller that only reads the row's attributes and keeps none of it."""
    line, _, data = raw.partition(b"\n")
    fields, offset, counts, standing, *encoder = orjson.loads(line)
    if not _SIMPLE_FIELDS.issuperset(fields):
        return decode_row(raw)
    candidate = _skimmed()()
    candidate.__dict__ = _converted(fields)
    embedding: Any = SimpleNamespace(encoder=encoder[0], size=encoder[1], data=data) if data else None
    return Row(candidate, offset, counts, embedding, standing is True, standing == "disputed")


def _converted(data: dict[str, Any]) -> dict[str, Any]:
    if "time" in data:
        data["time"] = datetime.fromisoformat(data["time"])
    if "scope" in data:
        data["scope"] = {label: tuple(v) if isinstance(v, list) else v for label, v in data["scope"].items()}
    return data


@cache
def _skimmed() -> type[Any]:
    """A plain class, whose own attributes are a candidate's defaults."""
    return type("Skimmed", (), dict(_blank_candidate()))


def _stored_candidate(data: dict[str, Any]) -> Candidate:
    """A stored candidate was validated when it came in, so only one with nested fields goes through pydantic again."""
    if not _SIMPLE_FIELDS.issuperset(data):
        return Candidate.model_validate(data)
    # A copy would share the blank's dicts, so that a caller who changed one would change every row.
    return _blank_candidate().model_copy(update={"forms": {}, "scope": {}, "meta": {}, **_converted(data)})


@cache
def _blank_candidate() -> Candidate:
    return Candidate(id="blank", source="memory", text="")


def without_vectors(raw: bytes) -> bytes:
    return raw.partition(b"\n")[0]
