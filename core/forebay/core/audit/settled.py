"""Finds the records that a sweep need not read, so that it does not cost as much as folding the whole space.

An erasure's records stay in the ledger for ever. Once its content is gone, they matter only to a record that names the
same id, label or receipt. So they are filed under those names, and a sweep reads only the ones that its records name.

A bystander is a put that is still its id's current version, depends on nothing, and is named by no other record.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence

import orjson

from forebay.core.scopes import TASK, values
from forebay.core.tables.fold import Logged
from forebay.core.tables.records import Head, labels_of
from forebay.core.tables.store import EVERYTHING, compound
from forebay.core.tables.withdrawal import fence_keys
from forebay.schemas.candidate import Candidate
from forebay.schemas.events import Erase, Feedback
from forebay.schemas.ledger import Answer, Entry, Markers, Scrubbed
from forebay.schemas.request import Ask

Name = tuple[str, str]
_BYTES_A_RECORD = 500

# The fields by which a put can affect another id, or leave the window without a further record.
_LINKS = re.compile(rb'"(?:supersedes|group|tools|expires_at)":')
_STRING = re.compile(rb'"((?:[^"\\]++|\\.)*+)"')
_HEADER = re.compile(rb'"event_id":"((?:[^"\\]++|\\.)*+)","appended":(\d+)')


class SettledErasures:
    """One space's settled records, by offset only. Whoever sweeps the space keeps it from one sweep to the next."""

    def __init__(self) -> None:
        self._offsets: set[int] = set()
        self._by_name: dict[Name, list[int]] = {}

    @property
    def size(self) -> int:
        return _BYTES_A_RECORD * (len(self._offsets) + 1)

    def needed(self, read: Callable[[Container[int]], Sequence[Logged]]) -> Sequence[Logged]:
        """The records that a sweep of erased content needs. `read` gives all of the space's but those offsets."""
        records, named = read(self._offsets), set[int]()
        while True:
            filed = self._file(records)
            rest = [entry for offset, entry in records if offset not in self._offsets]
            wanted = {at for entry in rest for name in _names_in(entry) for at in self._by_name.get(name, ())}
            if wanted <= named | filed:
                return [record for record in records if record[0] in wanted or record[0] not in self._offsets]
            named |= wanted
            records = read(self._offsets - named)

    def _file(self, records: Sequence[Logged]) -> set[int]:
        # What a sweep appends itself lies between the offset that it covers and its closing record.
        closed, upto = max(((at, e.body.upto) for at, e in records if isinstance(e.body, Scrubbed)), default=(0, 0))
        filed = set()
        for offset, entry in records:
            if offset < (upto if isinstance(entry.body, Erase) else closed) and offset not in self._offsets:
                for name in self._names_to_file(entry):
                    self._by_name.setdefault(name, []).append(offset)
                    filed.add(offset)
        self._offsets |= filed
        return filed

    def _names_to_file(self, entry: Entry) -> list[Name]:
        """Nothing for a record that every sweep needs."""
        own = ("event", entry.event_id)
        match entry.body:
            case Erase(meta=meta) if meta:
                return []
            case Erase(id=str() as id):
                return [own, ("id", id)]
            case Erase(scope=dict() as scope):
                # A record in the scope has every one of its labels, so the least used one is enough to find it.
                choices = ([("label", compound(label, value)) for value in values(scope, label)] for label in scope)
                return [own, *min(choices, key=lambda names: sum(len(self._by_name.get(n, ())) for n in names))]
            case Erase():
                return [own, ("label", EVERYTHING)]
            case Markers() as markers if not (markers.stand_ins or markers.spared or markers.revoked):
                return [*(("id", id) for id in markers.erased), *(("event", id) for id in markers.events)]
            case Answer(erased=True) as answer:
                return [own, ("request", answer.request.id)]
        return []


def _names_in(entry: Entry) -> Iterator[Name]:
    body = entry.body.request if isinstance(entry.body, Answer) else entry.body
    yield "event", entry.event_id
    if isinstance(body, Feedback):
        yield "request", body.request
    for each in (body, *(body.candidates if isinstance(body, Ask) else ())):
        if id := getattr(each, "id", None):
            yield "id", id
        if isinstance(each, Candidate):
            yield from (("id", parent) for parent in each.derived_from)
            yield from (("label", key) for key in fence_keys(labels_of(each)))
    if isinstance(body, Ask):
        yield from (("label", key) for key in fence_keys(body.scope))
        if transcript := getattr(body, "transcript", None):
            yield from (("id", id) for id in (f"{transcript.thread}:{transcript.turns}", transcript.asked) if id)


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
