"""What a space stores now: each candidate's winning version, and its state."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, cast

from forebay.core.audit.listings import SortedRows, SortKey, candidate_key, matches
from forebay.core.audit.survey import Survey
from forebay.core.row import Row, candidate_data, time_of
from forebay.core.scopes import carries, is_owned
from forebay.core.tables.store import HEADS
from forebay.core.tables.vectors import is_passing_tool_step
from forebay.schemas.candidate import Candidate
from forebay.schemas.events import Put
from forebay.schemas.fields import micros
from forebay.schemas.ledger import Reembedded
from forebay.schemas.listings import CandidateState, StoredCandidate
from forebay.schemas.queries import CandidateSearch


class _Version(NamedTuple):
    row: Row
    # Set for a version that is not in the table of rows, whose state does not depend on the time.
    state: CandidateState | None

    @property
    def is_listed(self) -> bool:
        return self.state != "discarded"


class Inventory:
    """The stored candidates of one space. Their states are told for a `now`, which is in microseconds."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self.tables, self._noted = survey, survey.tables, 0
        self._rows: dict[str, Row] = {}
        self._superseders: dict[str, dict[str, Row]] = defaultdict(dict)
        # An id has two versions while a held one waits beside the memory that it would replace.
        self._versions: dict[str, dict[SortKey, _Version]] = {}
        self._listed = SortedRows[_Version]()

    def follow(self) -> None:
        """Take in the survey's latest changes."""
        for id in {change.id for change in self._survey.changes[self._noted :]}:
            self._forget(id)
            self._note(id)
        self._noted = len(self._survey.changes)

    def states(self, id: str, now: int) -> dict[int, CandidateState]:
        """The state of each stored version of an id, by the offset of its put."""
        return {version.row.offset: self._state(version, now) for version in self._versions.get(id, {}).values()}

    def superseders(self, id: str, now: int) -> list[Row]:
        """The rows that make this id historical for the requests that see them.

        As in admission, one that has expired still counts: its end does not make the old value true again.
        """
        old = self._rows.get(id)
        # Of two that name each other, the newer stands.
        return [
            new
            for new in self._superseders.get(id, {}).values()
            if not (new.revoked or new.candidate.kind == "audit" or _is_early(new.candidate, now))
            and (old is None or new.candidate.id not in old.candidate.supersedes or _age(new) > _age(old))
        ]

    def find(self, search: CandidateSearch, now: int) -> tuple[list[StoredCandidate], int]:
        """The matches that the search's page needs, and how many match in all."""

        def is_match(version: _Version) -> bool:
            candidate = version.row.candidate
            return (
                search.source in (None, candidate.source)
                and carries(candidate.scope, search.scope)
                and matches(search.search, candidate.id, candidate.text, *candidate.forms.values())
                and (
                    self._state(version, now) == search.state if search.state else bool(search.id) or version.is_listed
                )
            )

        found = self._listed
        if search.id or search.state or search.source or search.scope or search.search:
            ids = self._versions.keys() & [search.id] if search.id else self._versions
            found = SortedRows((key, v) for id in ids for key, v in self._versions[id].items() if is_match(v))
        return [self._stored(version, now) for version in found.page(search)], len(found)

    def _forget(self, id: str) -> None:
        for older in self._rows.pop(id).candidate.supersedes if id in self._rows else ():
            self._superseders[older].pop(id, None)
        for key in self._versions.pop(id, ()):
            self._listed.discard(key)

    def _note(self, id: str) -> None:
        versions, row, head = [], self.tables.row(id), self.tables.head(id)
        if row:
            self._rows[id] = row
            versions.append(_Version(row, None))
            for older in set(row.candidate.supersedes) - {id}:
                self._superseders[older][id] = row
        if head and (row is None or row.offset != head.offset):
            state: CandidateState = "revoked" if head.revoked else "held" if head.state == "held" else "discarded"
            versions.append(_Version(Row(cast(Put, self._survey.entries[head.offset].body), head.offset), state))
        for version in versions:
            key = candidate_key(self.tables.name, version.row.candidate)
            self._versions.setdefault(id, {})[key] = version
            if version.is_listed:
                self._listed.add(key, version)

    def _stored(self, version: _Version, now: int) -> StoredCandidate:
        candidate, state = version.row.candidate, self._state(version, now)
        return StoredCandidate(
            space=self.tables.name,
            state=state,
            successor=self._successor(candidate, now) if state == "superseded" else None,
            candidate=Candidate.model_validate(candidate_data(candidate)),
        )

    def _state(self, version: _Version, now: int) -> CandidateState:
        row, candidate = version.row, version.row.candidate
        if version.state:
            return version.state
        if row.revoked:
            return "revoked"
        if row.disputed:
            return "disputed"
        if candidate.expires_at and micros(candidate.expires_at) <= now:
            return "expired"
        if _is_early(candidate, now):
            return "not_yet_valid"
        if self._successor(candidate, now) is not None:
            return "superseded"
        return "historical" if candidate.valid_until and micros(candidate.valid_until) < now else "current"

    def _successor(self, old: Candidate, now: int) -> str | None:
        """The newest superseder that every reader of this candidate sees, so naming it reveals nothing."""
        seen_by_all = [new for new in self.superseders(old.id, now) if is_owned(old.scope, new.candidate.scope)]
        return max(seen_by_all, key=_age).candidate.id if seen_by_all else None


def _is_early(candidate: Candidate, now: int) -> bool:
    return candidate.valid_from is not None and micros(candidate.valid_from) > now


def _age(row: Row) -> tuple[int, str]:
    return time_of(row.candidate), row.candidate.id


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
