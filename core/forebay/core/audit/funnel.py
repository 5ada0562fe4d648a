"""From remembered to helpful: how many candidates reach each stage, within the replay window."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from forebay.core.audit.replay import Archive
from forebay.core.audit.survey import Survey
from forebay.core.row import Row, decode_row
from forebay.core.scopes import carries
from forebay.core.tables.store import ROWS
from forebay.schemas.events import Feedback
from forebay.schemas.fields import micros
from forebay.schemas.ledger import Answer
from forebay.schemas.reports import Funnel, Stages


def funnel(archive: Archive, now: int) -> Funnel:
    """Count the candidates at each stage. `now` decides what has expired, and which successors are valid."""
    survey = Survey(archive.space, archive.records)
    answers = [(entry, answer) for entry, answer in archive.answers() if answer.error is None]
    rows = {id: decode_row(raw) for id, raw in survey.store.scan(archive.space, ROWS).items()}
    sources = {id: puts[-1][1].source for id, puts in survey.puts.items()}
    sources |= {id: row.candidate.source for id, row in rows.items()}
    staleness = _Staleness(survey, rows.values(), now)
    used, helpful = _feedback(survey)
    last_of_its_id = {answer.request.id: answer for _, answer in answers}
    by_source: dict[str, Counter[str]] = defaultdict(Counter)
    by_id: dict[str, Counter[str]] = defaultdict(Counter)

    for _, answer in answers:
        request = answer.request.id
        inline = {candidate.id: candidate.source for candidate in answer.request.candidates}
        reached = [(id, inline.get(id) or sources.get(id), ["shortlisted"]) for id in answer.shortlisted]
        for item in answer.items:
            # Feedback names a request by id, so where an id repeats it counts once, for the last bundle.
            has_feedback = last_of_its_id[request] is answer
            is_stale = item.status == "current" and staleness.has_gone_stale(item.id, answer)
            stages = ["shortlisted", "admitted", *(["stale"] if is_stale else [])]
            stages += ["used"] if has_feedback and item.id in used[request] else []
            stages += ["helpful"] if has_feedback and item.id in helpful[request] else []
            reached.append((item.id, item.source, stages))
        for id, source, stages in reached:
            if source is not None:  # Otherwise it was erased, or has aged out.
                by_source[source].update(stages)
                by_id[id].update(stages)
    for id, row in rows.items():
        expires = row.candidate.expires_at
        is_remembered = not row.revoked and row.candidate.kind != "audit" and (not expires or micros(expires) > now)
        by_source[row.candidate.source]["remembered"] += is_remembered
        if id in by_id:
            by_id[id]["remembered"] += is_remembered
    return Funnel(
        space=archive.space,
        bundles=len(answers),
        total=_stages(sum(by_source.values(), Counter())),
        sources={source: _stages(counts) for source, counts in sorted(by_source.items())},
        candidates={id: _stages(by_id[id]) for id in sorted(by_id, key=lambda id: (-by_id[id]["admitted"], id))},
    )


class _Staleness:
    """Finds admitted items that went out of date. A rejected, discarded, held or revoked successor does not count."""

    def __init__(self, survey: Survey, rows: Iterable[Row], now: int) -> None:
        self._revoked = survey.taken["revoked"]
        self._graduated = {verdict.offset: at for at, verdict in survey.verdicts if verdict.decision == "graduated"}
        self._successors: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            new = row.candidate
            if not row.revoked and new.kind != "audit" and (not new.valid_from or micros(new.valid_from) <= now):
                for id in set(new.supersedes) - {new.id}:
                    self._successors[id].append(row)

    def has_gone_stale(self, id: str, answer: Answer) -> bool:
        """Whether the item was revoked after this answer, or has got a successor that the same reader sees."""
        if id in answer.offsets and id in self._revoked and self._revoked[id].offset >= answer.position:
            return True
        return any(
            carries(answer.request.scope, row.candidate.scope) and self._came_after(row, answer)
            for row in self._successors.get(id, ())
        )

    def _came_after(self, row: Row, answer: Answer) -> bool:
        start, at = row.candidate.valid_from, answer.request.at
        return self._graduated.get(row.offset, row.offset) >= answer.position or bool(start and at and start > at)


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
