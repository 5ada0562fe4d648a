"""Embeds stored candidates again with another encoder, beside running workers."""

from collections.abc import Iterator
from dataclasses import dataclass

from forebay.core.audit.reembedding import rows_to_embed
from forebay.core.audit.survey import Survey
from forebay.core.row import Row
from forebay.core.tables.vectors import vectors_entry
from forebay.operator.servers import Progress, Servers
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused
from forebay.schemas.ledger import NO_SPACE, Entry
from forebay.streams import clock
from forebay.streams.encoder import Encoder
from forebay.streams.sweeper import await_tables

_BATCH = 100


@dataclass(frozen=True)
class ReembedResult:
    space: str
    encoder: str
    embedded: int


def reembed(servers: Servers, space: str | None, encoder: Encoder, report: Progress) -> Iterator[ReembedResult]:
    """Embed one space, or all, again. It can be stopped at any point, and a second run does only what is left."""
    ledger, found, done = servers.ledger, False, 0
    for partition in servers.partitions if space is None else [servers.partitions[ledger.partition_of(space)]]:
        number = partition.number
        for log in ledger.spaces(number, ledger.span(number)[1], lambda: None, None if space is None else [space]):
            if log.space == NO_SPACE or space not in (None, log.space):
                continue
            rows, found = list(rows_to_embed(Survey(log.space, log.records), encoder.name)), True
            for start in range(0, len(rows), _BATCH):
                batch = rows[start : start + _BATCH]
                servers.sender.send([ledger.append(new_vectors(log.space, row, encoder)) for row in batch])
                report(done + start + len(batch), done + len(rows))
            if rows:
                await_tables(partition, ledger.span(number)[1], lambda: None)
            done += len(rows)
            yield ReembedResult(log.space, encoder.name, len(rows))
    if space is not None and not found:
        raise Refused(ErrorCode.NOT_FOUND, f"the ledger has no space {space!r}")


def new_vectors(space: str, row: Row, encoder: Encoder) -> Entry:
    return vectors_entry(space, row, encoder.embed_candidate(row.candidate), clock.now())
