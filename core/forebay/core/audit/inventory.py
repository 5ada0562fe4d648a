"""What a space stores now: each candidate's winning version, and its state."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from forebay.core.audit.listings import matches
from forebay.core.row import Row, candidate_data, decode_row, time_of
from forebay.core.scopes import carries, is_owned
from forebay.core.tables.fold import Logged, fold, spared_in
from forebay.core.tables.space import SpaceReader
from forebay.core.tables.store import HEADS, ROWS, MemoryStore
from forebay.schemas.candidate import Candidate
from forebay.schemas.events import Put
from forebay.schemas.fields import micros
from forebay.schemas.listings import CandidateState, StoredCandidate
from forebay.schemas.queries import CandidateSearch


class Inventory:
    """The stored candidates of one space, with their states at `now`, which is in microseconds."""

    def __init__(self, space: str, records: Sequence[Logged], now: int) -> None:
        self._space, self._now = space, now
        entries = dict(records)
        tables = SpaceReader(fold(MemoryStore(), records, spared_in(entries.values())), space)
        self._rows = {id: decode_row(raw) for id, raw in tables.store.scan(space, ROWS).items()}
        self._superseders: dict[str, list[Row]] = defaultdict(list)
        for id, row in self._rows.items():
            for older in set(row.candidate.supersedes) - {id} if self._may_supersede(row) else ():
                self._superseders[older].append(row)
        # By the offset of its put. An id has two while a held version waits beside the memory that it would replace.
        self.versions = {row.offset: (row, self._state(row)) for row in self._rows.values()}
        for id in tables.store.scan(space, HEADS):
            if (head := tables.head(id)) and head.offset not in self.versions:
                put = entries[head.offset].body
                assert isinstance(put, Put)
                state: CandidateState = "revoked" if head.revoked else "held" if head.state == "held" else "discarded"
                self.versions[head.offset] = Row(put, head.offset), state

    def superseders(self, id: str) -> list[Row]:
        """The rows that make this id historical for the requests that see them."""
        old = self._rows.get(id)
        # Of two that name each other, the newer stands.
        return [
            new
            for new in self._superseders.get(id, ())
            if old is None or new.candidate.id not in old.candidate.supersedes or _age(new) > _age(old)
        ]

    def find(self, search: CandidateSearch) -> Iterator[StoredCandidate]:
        for row, state in self.versions.values():
            candidate = row.candidate
            has_state = state == search.state if search.state else state != "discarded" or search.id is not None
            if (
                has_state
                and search.id in (None, candidate.id)
                and search.source in (None, candidate.source)
                and carries(candidate.scope, search.scope)
                and matches(search.search, candidate.id, candidate.text, *candidate.forms.values())
            ):
                yield StoredCandidate(
                    space=self._space,
                    state=state,
                    successor=self._successor(candidate) if state == "superseded" else None,
                    candidate=Candidate.model_validate(candidate_data(candidate)),
                )

    def _state(self, row: Row) -> CandidateState:
        candidate = row.candidate
        if row.revoked:
            return "revoked"
        if row.disputed:
            return "disputed"
        if candidate.expires_at and micros(candidate.expires_at) <= self._now:
            return "expired"
        if self._is_early(candidate):
            return "not_yet_valid"
        if self._successor(candidate) is not None:
            return "superseded"
        return "historical" if candidate.valid_until and micros(candidate.valid_until) < self._now else "current"

    def _successor(self, old: Candidate) -> str | None:
        """The newest superseder that every reader of this candidate sees, so naming it reveals nothing."""
        seen_by_all = [new for new in self.superseders(old.id) if is_owned(old.scope, new.candidate.scope)]
        return max(seen_by_all, key=_age).candidate.id if seen_by_all else None

    def _may_supersede(self, row: Row) -> bool:
        """As in admission, one that has expired still counts: its end does not make the old value true again."""
        return not row.revoked and row.candidate.kind != "audit" and not self._is_early(row.candidate)

    def _is_early(self, candidate: Candidate) -> bool:
        return candidate.valid_from is not None and micros(candidate.valid_from) > self._now


def _age(row: Row) -> tuple[int, str]:
    return time_of(row.candidate), row.candidate.id
