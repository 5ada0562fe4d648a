"""From remembered to helpful: how many candidates reach each stage, within the replay window."""

from collections import Counter, defaultdict
from operator import attrgetter
from typing import NamedTuple

from forebay.core.audit.replay import Archive
from forebay.core.audit.survey import Survey
from forebay.core.row import decode_row
from forebay.core.scopes import TASK, carries
from forebay.core.sharing import shared_id
from forebay.core.tables.grants import granted
from forebay.core.tables.store import ROWS
from forebay.schemas.candidate import Candidate
from forebay.schemas.events import Feedback
from forebay.schemas.fields import micros
from forebay.schemas.ledger import Answer
from forebay.schemas.reports import Funnel, Stages


def funnel(archive: Archive, now: int) -> Funnel:
    """Count the candidates at each stage. `now` decides what has expired, and which successors are valid."""
    survey = archive.survey()
    answers = [(entry, answer) for entry, answer in archive.answers() if answer.error is None]
    grant = granted(survey.store, archive.space)
    drawn_on = {*grant, *(space for _, answer in answers for space in answer.shared_positions)}
    stock = _Stock(now)
    stock.add(survey, is_shared=False, is_in_reach=True)
    for space in sorted(drawn_on):
        stock.add(Survey(space, archive.shared_records(space)), is_shared=True, is_in_reach=space in grant)
    used, helpful = _feedback(survey)
    last_of_its_id = {answer.request.id: answer for _, answer in answers}
    # A long task's bundles repeat their items many times over, so those are counted with no Python step for each.
    reached: dict[str, Counter[tuple[str, str | None]]] = defaultdict(Counter)
    for _, answer in answers:
        request, sources = answer.request.id, dict(map(attrgetter("id", "source"), answer.items))
        inline = {candidate.id: candidate.source for candidate in answer.request.candidates}
        reached["shortlisted"].update((id, inline.get(id) or stock.sources.get(id)) for id in answer.shortlisted)
        reached["admitted"].update(sources.items())
        if changed := (sources.keys() & stock.changes.keys()) - inline.keys():
            items = (item for item in answer.items if item.id in changed and item.status == "current")
            reached["stale"].update((item.id, item.source) for item in items if stock.has_gone_stale(item.id, answer))
        # Feedback names a request by id, so where an id repeats it counts once, for the last bundle.
        for stage, ids in (("used", used), ("helpful", helpful)) if last_of_its_id[request] is answer else ():
            reached[stage].update((id, sources[id]) for id in ids[request] if id in sources)
    reached["shortlisted"] += reached["admitted"]
    by_source: dict[str, Counter[str]] = defaultdict(Counter)
    by_id: dict[str, Counter[str]] = defaultdict(Counter)
    for stage, counts in reached.items():
        for (id, source), count in counts.items():
            if source is not None:  # Otherwise it was erased, or has aged out.
                by_source[source][stage] += count
                by_id[id][stage] += count
    for id, is_remembered in stock.remembered.items():
        by_source[stock.sources[id]]["remembered"] += is_remembered
        if id in by_id:
            by_id[id]["remembered"] += is_remembered
    return Funnel(
        space=archive.space,
        bundles=len(answers),
        total=_stages(sum(by_source.values(), Counter())),
        sources={source: _stages(counts) for source, counts in sorted(by_source.items())},
        candidates={id: _stages(by_id[id]) for id in sorted(by_id, key=lambda id: (-by_id[id]["admitted"], id))},
    )


class _Change(NamedTuple):
    """A revocation, or the candidate that superseded another, and where it took effect."""

    space: str | None  # None for the funnel's own.
    offset: int
    successor: Candidate | None = None


class _Stock:
    """What a space and its shared spaces hold, under the ids that the space's bundles use."""

    def __init__(self, now: int) -> None:
        self._now = now
        self.sources: dict[str, str] = {}
        self.remembered: dict[str, bool] = {}
        self.changes: dict[str, list[_Change]] = defaultdict(list)

    def add(self, survey: Survey, is_shared: bool, is_in_reach: bool) -> None:
        def name(id: str) -> str:
            return shared_id(survey.space, id) if is_shared else id

        space = survey.space if is_shared else None
        self.sources |= {name(id): puts[-1][1].source for id, puts in survey.puts.items()}
        for id, taken in survey.taken["revoked"].items():
            self.changes[name(id)].append(_Change(space, taken.offset))
        # A task's state was in force for that task's readers, whatever the write gate made of it afterwards.
        puts = (pair for puts in survey.puts.values() for pair in puts if pair[0] in survey.won and not is_shared)
        in_force: list[tuple[int, Candidate]] = [
            (at, put) for at, put in puts if TASK in put.scope and at not in survey.withdrawn["revoked"]
        ]
        graduated = {verdict.offset: at for at, verdict in survey.verdicts if verdict.decision == "graduated"}
        for id, raw in survey.store.scan(survey.space, ROWS).items():
            row = decode_row(raw)
            candidate, expires = row.candidate, row.candidate.expires_at
            if is_shared and TASK in candidate.scope:
                continue
            self.sources[name(id)] = candidate.source
            can_enter = not row.revoked and candidate.kind != "audit"
            self.remembered[name(id)] = is_in_reach and can_enter and (not expires or micros(expires) > self._now)
            in_force += [(graduated.get(row.offset, row.offset), candidate)] if can_enter else []
        for offset, new in in_force:
            if new.kind != "audit" and (not new.valid_from or micros(new.valid_from) <= self._now):
                for id in set(new.supersedes) - {new.id}:
                    self.changes[name(id)].append(_Change(space, offset, new))

    def has_gone_stale(self, id: str, answer: Answer) -> bool:
        """Whether the item was revoked after this answer, or has got a successor that the same reader sees."""

        def outdates(change: _Change) -> bool:
            position = answer.position if change.space is None else answer.shared_positions.get(change.space, 0)
            if (new := change.successor) is None:
                return change.offset >= position
            began_later = bool(new.valid_from and answer.request.at and new.valid_from > answer.request.at)
            return carries(answer.request.scope, new.scope) and (change.offset >= position or began_later)

        return any(map(outdates, self.changes.get(id, ())))


def _feedback(survey: Survey) -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    used: dict[str, set[str]] = defaultdict(set)
    helpful: dict[str, set[str]] = defaultdict(set)
    for _, entry in survey.records:
        if isinstance(event := entry.body, Feedback):
            helped = event.used if event.helpful is True else event.helpful or ()
            used[event.request].update(event.used, helped)
            helpful[event.request].update(helped)
    return used, helpful


def _stages(counts: Counter[str]) -> Stages:
    share = round(counts["stale"] / counts["admitted"], 4) if counts["admitted"] else 0.0
    return Stages.model_validate({**counts, "stale_share": share})
