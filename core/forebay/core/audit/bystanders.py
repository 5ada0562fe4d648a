"""Finds the records that a sweep need not read, so that it does not cost as much as folding the whole space.

A bystander is a put that is still its id's current version, depends on nothing, and is named by no other record.
"""

import re
from collections import Counter
from collections.abc import Mapping

import orjson

from forebay.core.scopes import TASK
from forebay.core.tables.records import Head

# The fields by which a put can affect another id, or leave the window without a further record.
_LINKS = re.compile(rb'"(?:supersedes|group|tools|expires_at)":')
_STRING = re.compile(rb'"((?:[^"\\]++|\\.)*+)"')
_HEADER = re.compile(rb'"event_id":"((?:[^"\\]++|\\.)*+)","appended":(\d+)')


def bystanders(
    encoded: Mapping[int, bytes], heads: Mapping[str, bytes], marks: Mapping[str, bytes], cutoff: int | None
) -> set[int]:
    """The offsets without which `plan_sweep` makes the same plan. The tables must be those of these records."""
    lone: dict[int, tuple[bytes, bytes, int]] = {}
    for id, raw in heads.items():
        head = Head(*orjson.loads(raw))
        record = encoded.get(head.offset, b"")
        is_plain = not (head.parents or head.revoked or TASK in head.scope or id in marks or _LINKS.search(record))
        if is_plain and (header := _HEADER.search(record)):
            lone[head.offset] = orjson.dumps(id)[1:-1], header[1], int(header[2])
    # Any string of another record may name one: by its id or document, by its receipt, or by its offset.
    named = {name for offset, raw in encoded.items() if offset not in lone for name in _STRING.findall(raw)}
    # An owner's erasure is refused because of puts that it does not name, and a stand-in's names are escaped.
    if not named.isdisjoint((b"owner", b"stand_ins")):
        return set()
    documents = set(map(_document, named))
    named.update(receipt for receipt, count in Counter(each[1] for each in lone.values()).items() if count > 1)
    idle = sorted(
        offset
        for offset, (id, receipt, _) in lone.items()
        if _document(id) not in documents and receipt not in named and b"%d" % offset not in named
    )
    # The plan says where the ledger ends, and between which records the window begins.
    young = [offset for offset in idle if cutoff is None or lone[offset][2] >= cutoff][:1]
    older = [offset for offset in idle if not young or offset < young[0]][-1:]
    return set(idle[:-1]).difference(young, older)


def _document(id: bytes) -> bytes:
    return id.rpartition(b":part")[0] or id
