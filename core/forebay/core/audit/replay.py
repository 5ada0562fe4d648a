"""Rebuilds the tables as they were for each past request, and admits the request again."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from operator import attrgetter
from typing import Any

from forebay.core.admission.admit import Question, admit
from forebay.core.answers import code_version, question_of, whole_answers
from forebay.core.audit.listings import PastRequests
from forebay.core.audit.survey import Survey
from forebay.core.index import SpaceIndex
from forebay.core.policy import Policy
from forebay.core.sharing import Changes, IndexPart, index_for
from forebay.core.tables.fold import Logged
from forebay.core.tokens import Counter
from forebay.schemas.bundle import Bundle
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused
from forebay.schemas.events import Erase
from forebay.schemas.fields import from_micros
from forebay.schemas.ledger import Answer, Body, Entry, Markers, Swept
from forebay.schemas.reports import Change, Replayed, Reproduction

_GATE_DIFFERS = (
    "this policy's `[gate]` differs from the one in force, and a replay does not judge past tasks again, "
    "so the comparison leaves out what that gate would have kept, held or discarded"
)


@dataclass(frozen=True)
class Archive:
    """One space's surviving records, with erased content already left out, and the policies by hash."""

    space: str
    records: Sequence[Logged]
    policies: Mapping[str, dict[str, Any]]
    # Reads the same records of a shared space. It is called only for one that an answer drew on.
    shared_records: Callable[[str], Sequence[Logged]] = lambda _: ()

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self.space, self.records)

    def survey(self) -> Survey:
        """The one fold of the records that every query shares, brought up to date with those appended since."""
        self._survey.follow()
        return self._survey

    def answers(self) -> list[tuple[Entry, Answer]]:
        """One for each request that was answered, however often it was delivered, with its edits applied."""
        stored = [(entry, entry.body) for _, entry in self.records if isinstance(entry.body, Answer)]
        first: dict[str, tuple[Entry, Answer]] = {}
        for (entry, _), whole in zip(stored, whole_answers([answer for _, answer in stored]), strict=True):
            first.setdefault(entry.event_id, (entry, whole))
        return sorted(first.values(), key=lambda pair: pair[0].appended)


class _Rows:
    """One space's rows, which can be moved to any position, forward or back."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.position, self._done = survey, 0, 0

    @property
    def later(self) -> list[Body]:
        return [entry.body for offset, entry in self.survey.records if offset >= self.position]

    def move(self, position: int) -> Changes:
        changes, start = self.survey.changes, self._done
        self.position, self._done = position, bisect_left(changes, position, key=attrgetter("offset"))
        undone = {change.id: change.before for change in reversed(changes[self._done : start])}
        return (undone or {change.id: change.after for change in changes[start : self._done]}).items()


class Replayer:
    """Moves one index through an archive, and through the shared spaces that its requests drew on."""

    def __init__(self, archive: Archive, counter_for: Callable[[str | None], Counter]) -> None:
        self.index = SpaceIndex()
        self._archive, self._counter_for = archive, counter_for
        self._shared = cache(lambda space: Survey(space, archive.shared_records(space)))
        self._tables = [_Rows(archive.survey())]
        self._policies: dict[str, Policy] = {}

    def reach(self, entry: Entry, answer: Answer) -> Question:
        """Bring the index to the answer's positions, and give its question."""
        own, shared = self._archive.survey(), answer.shared_positions
        if shared.keys() != self.index.shared.keys():
            self.index = index_for(sorted(shared))
            self._tables = list(map(_Rows, [own, *map(self._shared, shared)]))
        for rows in self._tables:
            part, position = IndexPart(self.index, rows.survey.space), shared.get(rows.survey.space, answer.position)
            part.update(rows.move(position))
            part.move_to(position)
        if answer.policy_hash not in self._policies:
            if (stored := self._archive.policies.get(answer.policy_hash)) is None:
                raise Refused(ErrorCode.UNKNOWN_POLICY, f"the ledger has no policy with the hash {answer.policy_hash}")
            self._policies[answer.policy_hash] = Policy.model_validate(stored)
        return question_of(entry, answer, self._policies[answer.policy_hash], self._counter_for)

    def judge(self, answer: Answer, bundle: Bundle) -> Reproduction:
        if bundle.hash == answer.bundle_hash and not answer.erased:
            return "identical"
        later = [(body, rows.position) for rows in self._tables for body in rows.later]
        if answer.erased or any(
            isinstance(body, Erase) or (isinstance(body, Markers) and body.erased) for body, _ in later
        ):
            return "erased"
        offsets = {offset for rows in self._tables for offset in rows.survey.entries}
        is_swept = any(isinstance(body, Swept) and (body.ids or body.receipts_before >= at) for body, at in later)
        is_incomplete = answer.extends or not offsets.issuperset(answer.offsets.values())
        return "aged_out" if is_swept or is_incomplete else "different"


def replay(
    archive: Archive,
    counter_for: Callable[[str | None], Counter],
    wanted: Callable[[Entry, Answer], bool],
    other: Policy | None = None,
) -> Iterator[Replayed]:
    replayer, requests = Replayer(archive, counter_for), PastRequests(archive.records)
    for entry, stored in sorted((pair for pair in requests if wanted(*pair)), key=_positions):
        answer = requests.steps.whole(stored)
        known = Replayed(
            space=archive.space, request=answer.request.id, time=from_micros(entry.appended), result="failed"
        )
        try:
            question = replayer.reach(entry, answer)
        except Refused as refusal:
            yield known.model_copy(update={"note": refusal.message})
            continue
        bundle = admit(replayer.index, question).bundle
        result = replayer.judge(answer, bundle)
        note = f"answered by Forebay {answer.code_version}" if answer.code_version != code_version() else None
        change = None
        if other is not None and not answer.erased:
            change = _change(bundle, admit(replayer.index, replace(question, policy=other)).bundle)
        warning = _GATE_DIFFERS if other is not None and other.gate != question.policy.gate else None
        yield known.model_copy(update={"result": result, "note": note, "change": change, "warning": warning})


def _positions(answered: tuple[Entry, Answer]) -> tuple[int, int, int]:
    return answered[1].position, sum(answered[1].shared_positions.values()), answered[0].appended


def _change(before: Bundle, after: Bundle) -> Change:
    old, new = ({item.id: (item.form, item.status, item.conflict) for item in b.items} for b in (before, after))
    return Change(
        entered=tuple(id for id in new if id not in old),
        left=tuple(id for id in old if id not in new),
        changed=tuple(id for id in new if old.get(id, new[id]) != new[id]),
        tokens_before=before.tokens,
        tokens_after=after.tokens,
        error_before=before.error.code if before.error else None,
        error_after=after.error.code if after.error else None,
    )
