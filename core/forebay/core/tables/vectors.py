"""Gives a stored version new vectors, and leaves everything else about it as it was."""

from dataclasses import replace

from forebay.core.row import decode_row, encode_row
from forebay.core.tables.space import Space
from forebay.core.tables.store import EARLIER, REVIEWS
from forebay.schemas.ledger import Embedding, Reembedded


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
