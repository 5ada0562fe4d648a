"""Which versions of a space need vectors of another encoder, and which records of new vectors may be swept."""

from collections.abc import Iterator

from forebay.core.audit.survey import Survey
from forebay.core.row import Row
from forebay.core.tables.store import HEADS
from forebay.core.tables.vectors import is_passing_tool_step
from forebay.schemas.events import Put
from forebay.schemas.ledger import Reembedded


def rows_to_embed(survey: Survey, encoder: str) -> Iterator[Row]:
    """The stored versions that lack this encoder's vectors. A producer's own vector is never replaced."""
    tables = survey.tables
    latest = {offset: entry.embeddings.get("") for offset, entry in survey.records if isinstance(entry.body, Put)}
    latest |= {e.body.offset: e.embeddings.get("") for _, e in survey.records if isinstance(e.body, Reembedded)}
    for id in sorted(survey.store.scan(survey.space, HEADS)):
        held, earlier = tables.held(id), tables.earlier(id)
        versions = {row.offset: row for row in (tables.row(id), held and held[0], earlier and earlier[1]) if row}
        for offset, row in versions.items():
            put, embedding = survey.entries[offset].body, latest[offset]
            is_done = is_passing_tool_step(row.candidate) if embedding is None else embedding.encoder == encoder
            if isinstance(put, Put) and not (is_done or put.vector or put.kind == "audit"):
                yield row


def spent_vectors(survey: Survey, going: set[int], cutoff: int | None) -> list[int]:
    """The records whose put is gone or `going`, and those that were replaced before the replay window began."""
    spent: list[int] = []
    previous: dict[int, int] = {}
    for offset, entry in survey.records:
        if not isinstance(body := entry.body, Reembedded):
            continue
        if body.offset in going or body.offset not in survey.entries:
            spent.append(offset)
        elif body.offset in previous and cutoff is not None and entry.appended < cutoff:
            spent.append(previous[body.offset])
        previous[body.offset] = offset
    return spent
