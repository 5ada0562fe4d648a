"""Vectors that come after a put: which candidates are stored without any, and how a stored version gets new ones."""

from dataclasses import replace

from forebay.core.formats import Text, calls_in, read_native
from forebay.core.index import is_working_state
from forebay.core.row import Row, decode_row, encode_row
from forebay.core.tables.space import Space
from forebay.core.tables.store import EARLIER, REVIEWS
from forebay.schemas.candidate import Candidate
from forebay.schemas.ledger import LEDGER_FORMAT, Embedding, Entry, Reembedded


def vectors_entry(space: str, row: Row, embedding: Embedding, now: int) -> Entry:
    """Make the ledger record that gives this version these vectors."""
    body, event_id = Reembedded(id=row.candidate.id, offset=row.offset), f"reembed-{row.offset}"
    return Entry(
        format=LEDGER_FORMAT, space=space, event_id=event_id, appended=now, body=body, embeddings={"": embedding}
    )


def replace_vectors(space: Space, event: Reembedded, embedding: Embedding | None) -> None:
    found = False
    if (row := space.row(event.id)) and row.offset == event.offset:
        space.set_row(event.id, encode_row(replace(row, embedding=embedding)))
        found = True
    # A version under review, or one that a task has provisionally replaced, may become the row later.
    for table in (REVIEWS, EARLIER):
        header, _, raw = (space.store.get(space.name, table, event.id) or b"").partition(b"\n")
        if raw and (kept := decode_row(raw)).offset == event.offset:
            space.set(table, event.id, header + b"\n" + encode_row(replace(kept, embedding=embedding)))
            found = True
    if not found:
        # The version may have been erased while it was being embedded, and a vector says something about its text.
        space.owe_sweep()


def is_passing_tool_step(candidate: Candidate) -> bool:
    """Whether it is a task's call, result or reasoning, and does not ask to outlive the task.

    Such a candidate enters bundles as a turn and not by its score, so it is enough to match it by words.
    """
    if candidate.retain or not is_working_state(candidate):
        return False
    if candidate.kind in ("observation", "continuation"):
        return True
    if candidate.kind != "message" and (candidate.kind is not None or candidate.native is None):
        return False  # It is not a turn, so it competes by its score, whatever its source.
    if candidate.source == "tool":
        return True
    message = read_native(candidate)
    if message is None or message.role != "assistant":
        return False
    return bool(calls_in(message.parts)) or not any(isinstance(part, Text) for part in message.parts)
