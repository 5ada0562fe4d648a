"""Finds the records that have left the replay window. Current memory, and what other records depend on, stays."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import takewhile

from forebay.core.audit.survey import Survey
from forebay.core.tables.records import Mark
from forebay.core.tables.store import ROWS, compound
from forebay.core.tables.watches import StoredWatch, lease_end, read_watch
from forebay.schemas.events import EndTask, Feedback, Put, Review, Unwatch, Watch
from forebay.schemas.fields import micros
from forebay.schemas.ledger import NO_SPACE, Answer, Ended, Entry, Reembedded, Rejected
from forebay.schemas.outputs import Verdict


class Ageing:
    def __init__(self, survey: Survey, cutoff: int) -> None:
        self._survey, self._cutoff = survey, cutoff
        young = (
            answer.position for _, entry, answer in survey.answers if entry.appended >= cutoff and not answer.erased
        )
        # A change at or past this offset is one that a replayable request did not see.
        self._horizon = min(young, default=2**63)

    @cached_property
    def dead_ids(self) -> list[str]:
        """Ids to take out of the tables. Their puts go once no replayable request saw them."""
        survey = self._survey
        return sorted(id for id in survey.puts if id not in self._needed and survey.tables.head(id) is not None)

    def puts(self) -> set[int]:
        survey = self._survey
        lasting = survey.won - survey.undone
        won = {id: [(at, put) for at, put in puts if at in lasting] for id, puts in survey.puts.items()}
        over = {id: list(takewhile(self._is_over, (at for at, _ in puts))) for id, puts in won.items()}
        parents = {id: {parent for _, put in puts for parent in put.derived_from} for id, puts in won.items()}
        staying = _with_ancestors({id for id in won if len(over[id]) < len(won[id])}, parents)
        linked = {id for id in parents if parents[id]}.union(*parents.values())
        # Which version stood when decides what a revocation or an erasure took with it.
        binding = {id for id in staying & linked if survey.tables.mark(id) != Mark()}
        undone = set(filter(self._is_over, survey.undone))
        return undone | {offset for id in over.keys() - binding for offset in over[id]}

    def others(self, gone_puts: set[int]) -> set[int]:
        survey = self._survey
        binding = {at for at, v in survey.verdicts if v.offset in survey.entries and v.offset not in gone_puts}
        ended = {entry.body.receipt for _, entry in survey.records if isinstance(entry.body, Ended)}
        last_sent = {a.request.id: at for at, _, a in survey.answers if a.watch and a.request.id in self.watches}
        kept = (
            binding | self._extended() | set(last_sent.values()) | {stored.renewed for stored in self.watches.values()}
        )

        def is_over(offset: int, entry: Entry) -> bool:
            match entry.body:
                case Watch() | Unwatch():
                    return True
                case EndTask():
                    return self._is_old(offset) and entry.event_id in ended
                case Ended(error=error):
                    return self._is_old(offset) and error is not None
                case Verdict() | Review() | Answer() | Feedback() | Rejected():
                    return self._is_old(offset)
            return self._is_old(offset) and offset not in survey.won and survey.outcomes.get(offset) == "rejected"

        losers = {at for puts in survey.puts.values() for at, _ in puts if at not in survey.won and self._is_old(at)}
        return losers | {offset for offset, entry in survey.records if offset not in kept and is_over(offset, entry)}

    def _extended(self) -> set[int]:
        """The answers that hold the edits from which a younger answer's window is rebuilt."""
        answers = self._survey.answers
        made = {answer.manifest.id: (at, answer.manifest.base) for at, _, answer in answers if answer.manifest}
        wanted = {answer.extends for at, _, answer in answers if not self._is_old(at) and not answer.erased}
        return {made[id][0] for id in _with_ancestors(wanted, {id: [made[id][1]] for id in made}) if id in made}

    @cached_property
    def watches(self) -> dict[str, StoredWatch]:
        survey = self._survey
        ids = {entry.body.id for _, entry in survey.records if isinstance(entry.body, Watch)}
        found = {id: survey.store.get(NO_SPACE, ROWS, compound(survey.space, id)) for id in ids}
        return {id: read_watch(raw) for id, raw in found.items() if raw}

    def lapsed_watches(self, now: int) -> list[str]:
        return sorted(id for id, stored in self.watches.items() if lease_end(stored.entry) < now)

    @cached_property
    def _current(self) -> dict[str, tuple[int, Put]]:
        survey = self._survey
        holding = ((at, put) for puts in survey.puts.values() for at, put in puts if at in survey.won)
        return {put.id: (at, put) for at, put in holding if at not in survey.left}

    @cached_property
    def _needed(self) -> set[str]:
        """The ids that must stay: live ones, their ancestors, and dead ones that supersede or are grouped with them."""
        current, tables = self._current, self._survey.tables
        living = {id for id, (offset, put) in current.items() if not self._is_dead(offset, put)}
        earlier = dict(tables.earlier_heads())
        living |= earlier.keys()
        groups = {current[id][1].group for id in living} - {None}
        needed = set(living)
        for id, (_, put) in current.items():
            head = tables.head(id)
            if id not in living and head and head.state != "discarded":
                supersedes_living = not head.revoked and not living.isdisjoint(put.supersedes)
                if supersedes_living or put.group in groups:
                    needed.add(id)
        parents = {id: [*put.derived_from] for id, (_, put) in current.items()}
        for id, replaced in earlier.items():
            parents[id] += replaced.parents or ()
        return _with_ancestors(needed, parents)

    def _is_over(self, put: int) -> bool:
        left = self._survey.left.get(put)
        if left is None or left >= self._horizon:
            return False
        return self._is_old(left) or not isinstance(self._survey.entries[left].body, Put | Verdict | Review)

    def _is_dead(self, offset: int, put: Put) -> bool:
        if (died := self._survey.died.get(offset)) is not None:
            return self._is_old(died)
        return put.expires_at is not None and micros(put.expires_at) < self._cutoff and self._is_old(offset)

    def _is_old(self, offset: int) -> bool:
        return self._survey.entries[offset].appended < self._cutoff


def _with_ancestors(ids: set[str], parents: Mapping[str, Iterable[str]]) -> set[str]:
    reached = set(ids)
    for id in (queue := list(ids)):
        new = set(parents.get(id, ())) - reached
        reached |= new
        queue += new
    return reached


def spent_vectors(survey: Survey, going: set[int], cutoff: int | None) -> list[int]:
    """The records of new vectors whose put is gone or `going`, or that were replaced before the replay window."""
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
