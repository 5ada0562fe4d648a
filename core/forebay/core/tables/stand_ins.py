"""Copies without `meta` of records that must outlast an erasure.

Format 1 kept the `meta` of revocations, erasures, reviews and task ends. Their place in the order matters and Kafka
cannot rewrite a record, so a sweep appends a clean copy that names the original's offset, and tombstones the original.
"""

from collections.abc import Iterable, Mapping, Sequence

from forebay.core.tables.fold import Logged
from forebay.schemas.events import EndTask, Erase, Review, Revoke, Unwatch
from forebay.schemas.ledger import Entry, Markers, decode_entry, encode_entry


def stand_in_for(offset: int, entry: Entry) -> Markers | None:
    """None if the record needs none."""
    if not (isinstance(entry.body, Revoke | Erase | Review | EndTask | Unwatch) and entry.body.meta):
        return None
    clean = entry.model_copy(update={"body": entry.body.model_copy(update={"meta": {}})})
    return Markers(stand_ins={offset: encode_entry(clean).decode()})


def stand_ins_in(entries: Iterable[Entry]) -> dict[int, Entry]:
    markers = (entry.body for entry in entries if isinstance(entry.body, Markers))
    return {offset: decode_entry(raw.encode()) for each in markers for offset, raw in each.stand_ins.items()}


def with_stand_ins(records: Sequence[Logged], stand_ins: Mapping[int, Entry] | None = None) -> Sequence[Logged]:
    """The records in their order, with a stand-in wherever the original is gone."""
    if stand_ins is None:
        stand_ins = stand_ins_in(entry for _, entry in records)
    return sorted({**stand_ins, **dict(records)}.items()) if stand_ins else records
