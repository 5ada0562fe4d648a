"""Takes erased content out of past bundles and dead letters, which Kafka keeps until their retention ends.

Only an output that an erasure touches loses its content. Its ids and figures stay, so that none vanishes silently.
"""

import json
import re
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from forebay.core.audit.survey import Survey
from forebay.core.caches import BytesLRU
from forebay.core.letters import bytes_of
from forebay.core.scopes import Labels, carries, values
from forebay.core.sharing import shared_id
from forebay.core.tables.fold import Logged
from forebay.core.tables.records import labels_of
from forebay.schemas.bundle import Bundle, Item
from forebay.schemas.candidate import Candidate
from forebay.schemas.codec import WireRecord, decode, load_json
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.events import Erase
from forebay.schemas.fields import micros, parse_time
from forebay.schemas.outputs import DeadLetter
from forebay.schemas.request import Ask

WITHHELD = "withheld: this bundle held something that has been erased since, so its content is not shown"
# A list of what stays, so that a new field is withheld until somebody has decided that it holds no content.
_WITHOUT_CONTENT = (
    *("space", "request", "status", "error", "tokens", "budget", "tokenizer", "format", "exact", "margin"),
    *("items", "dropped", "dropped_counts", "shares", "position", "shared_positions", "policy", "hash", "watch"),
    *("edit", "continuity"),
)
_CACHE_BYTES, _BYTES_A_RECORD = 128 * 1024 * 1024, 400
_NEVER = 2**63
# A JSON string, with its colon if it is a key.
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*:)?')


class Erasures:
    """What one space's erasures took and what they left. It holds no content."""

    def __init__(self, space: str, records: Sequence[Logged]) -> None:
        """The records must be without erased content, as `without_erased` gives them."""
        survey = Survey(space, records)
        self.space, self.size = space, _BYTES_A_RECORD * (len(records) + 1)
        # By id and version: between which offsets each surviving put stood.
        self._spans: dict[tuple[str, int], list[tuple[int, int]]] = {}
        for offset, put in (pair for puts in survey.puts.values() for pair in puts if pair[0] in survey.won):
            self._spans.setdefault((put.id, put.version), []).append((offset, survey.left.get(offset, _NEVER)))
        # By request and bundle hash: whether each inline candidate was erased.
        self._inline = {
            (answer.request.id, answer.bundle_hash): {each.id: answer.erased for each in answer.request.candidates}
            for _, _, answer in survey.answers
        }
        # Each erased scope and id, with the time up to which it takes a record.
        self._scopes: list[tuple[Labels, int]] = []
        self._ids = {id: taken.time for id, taken in survey.taken["erased"].items()}
        for id, taken in survey.taken["erased"].items():
            if cause := survey.entries.get(taken.offset):
                self._ids[id] = max(taken.time, cause.appended)
        self._named: set[str] = set()
        for offset, entry in records:
            if isinstance(event := entry.body, Erase) and survey.outcomes.get(offset) == "applied":
                if event.id is None:
                    self._scopes.append(
                        (event.scope or {}, max(micros(event.time) if event.time else 0, entry.appended))
                    )
                else:
                    self._named.add(event.id)

    def touch_items(self, bundle: Bundle, items: Iterable[tuple[str, Item]], position: int) -> bool:
        """Whether any of these items is gone from the ledger. Each comes with the id that it has in this space."""
        inline = self._inline.get((bundle.request, bundle.hash or "")) if bundle.space == self.space else {}
        if inline is None:  # The answer has left the replay window, so nothing tells whose its inline items were.
            return True

        def survives(id: str, item: Item) -> bool:
            if id in inline:
                return not inline[id]
            return any(start < position <= end for start, end in self._spans.get((id, item.version), ()))

        return not all(survives(id, item) for id, item in items)

    def touch_letter(self, letter: DeadLetter) -> bool:
        """Whether an erasure would have taken the record, or else whether the record names what was erased."""
        raw = bytes_of(letter)
        try:
            data = load_json(raw)
        except InvalidRecord:
            data = None
        # No order holds between topics, so a record may be refused only after the erasure that followed it.
        time = min(micros(letter.time), _stated_time(data))
        scopes = [scope for scope, until in self._scopes if time <= until]
        text = raw.decode(errors="replace") if data is None else json.dumps(data, ensure_ascii=False)
        if letter.space is None and not _mentions(text, self.space):
            scopes = [scope for scope in scopes if scope]

        def is_erased(id: str) -> bool:
            return time <= self._ids.get(id, -_NEVER)

        def takes(candidate: Candidate) -> bool:
            labels = labels_of(candidate)
            # An id that was erased along with its owner's scope says nothing about another person's try at it.
            is_anothers = candidate.id not in self._named and any(scope.keys() <= labels.keys() for scope in scopes)
            return (
                any(carries(labels, scope) for scope in scopes)
                or any(map(is_erased, candidate.derived_from))
                or (is_erased(candidate.id) and not is_anothers)
            )

        match _record_in(raw):
            case Candidate() as put:
                return takes(put)
            case Ask() as ask:
                return any(carries(ask.scope, scope) for scope in scopes) or any(map(takes, ask.candidates))
        if letter.truncated:  # Its labels may have been in the part that was cut off.
            return bool(scopes) or any(time <= until for until in self._ids.values())
        stated = data.get("scope") if isinstance(data, dict) else None
        return any(_may_carry(text, stated, scope) for scope in scopes) or any(map(is_erased, _strings(text)))


class Screen:
    """Screens outputs as they are read. It reads a space's ledger only for an output older than its latest erasure."""

    def __init__(
        self,
        position_of: Callable[[str], int],
        records_of: Callable[[str], Sequence[Logged]],
        erased_spaces: Callable[[], Iterable[str]],
    ) -> None:
        """`position_of` gives the offset just past a space's latest erasure, or 0 if it has had none."""
        self._position_of, self._records_of, self._erased_spaces = position_of, records_of, erased_spaces
        self._kept = BytesLRU[str, tuple[int, Erasures]](_CACHE_BYTES, lambda kept: kept[1].size)
        self._lock = threading.Lock()

    def bundle(self, bundle: Bundle) -> Bundle:
        positions = {bundle.space: bundle.position or 0, **(bundle.shared_positions or {})}
        for space, position in positions.items() if bundle.items else ():
            erasures = self._since(space, position)
            if erasures and erasures.touch_items(bundle, _items_from(space, bundle), position):
                return withheld(bundle)
        return bundle

    def letter(self, letter: DeadLetter) -> DeadLetter:
        """A letter whose space could not be read is checked against every space's erasures."""
        if not (letter.text or letter.base64):
            return letter
        found = (self._since(space, 0) for space in ([letter.space] if letter.space else self._erased_spaces()))
        is_touched = any(erasures and erasures.touch_letter(letter) for erasures in found)
        return letter.model_copy(update={"text": None, "base64": None, "withheld": True}) if is_touched else letter

    def _since(self, space: str, position: int) -> Erasures | None:
        if (latest := self._position_of(space)) <= position:
            return None
        with self._lock:
            kept = self._kept.get(space)
        if kept is None or kept[0] != latest:
            kept = latest, Erasures(space, self._records_of(space))
            with self._lock:
                self._kept[space] = kept
        return kept[1]


def without_ids(space: str, erased: Container[str], bundle: Bundle) -> Bundle:
    """Withhold a bundle if it shows one of the ids that an erasure has just taken from the space."""
    is_drawn_on = space == bundle.space or space in (bundle.shared_positions or ())
    return withheld(bundle) if is_drawn_on and any(id in erased for id, _ in _items_from(space, bundle)) else bundle


def withheld(bundle: Bundle) -> Bundle:
    return Bundle(**{name: getattr(bundle, name) for name in _WITHOUT_CONTENT}, warnings=(WITHHELD,))


def _items_from(space: str, bundle: Bundle) -> Iterator[tuple[str, Item]]:
    """The bundle's items that came from this space, each with the id that it has there."""
    prefix, shared = shared_id(space, ""), tuple(shared_id(each, "") for each in bundle.shared_positions or ())
    for item in bundle.items:
        if shared and item.id.startswith(prefix):
            yield item.id.removeprefix(prefix), item
        elif space == bundle.space and not item.id.startswith(shared):
            yield item.id, item


def _record_in(raw: bytes) -> WireRecord | None:
    try:
        return decode(raw)
    except InvalidRecord:
        return None


def _stated_time(data: Any) -> int:
    with suppress(ValueError, TypeError, KeyError):
        return micros(parse_time(data["time"]))
    return _NEVER


def _may_carry(text: str, stated: Any, scope: Labels) -> bool:
    """Whether a malformed record may have these labels. Where it states a label, the rest of its text is ignored."""

    def names(label: str) -> bool:
        where = json.dumps(stated[label], ensure_ascii=False) if isinstance(stated, dict) and label in stated else text
        return any(_mentions(where, value) for value in values(scope, label))

    return all(map(names, scope))


def _mentions(text: str, name: str) -> bool:
    spellings = {name, json.dumps(name)[1:-1], json.dumps(name, ensure_ascii=False)[1:-1]}
    return any(each in text and re.search(rf"(?<!\w){re.escape(each)}(?!\w)", text, re.ASCII) for each in spellings)


def _strings(text: str) -> Iterator[str]:
    """The string values in JSON that may be broken."""
    for string, colon in _JSON_STRING.findall(text):
        with suppress(ValueError):
            yield from () if colon else [json.loads(f'"{string}"')]
