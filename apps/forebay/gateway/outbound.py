"""Filters the pipeline's outputs for a scoped token, and restores the names that the token gave."""

from collections.abc import Callable
from typing import Any

from forebay.core.scopes import TASK
from forebay.gateway.labels import Fence
from forebay.schemas.bundle import Bundle, Problem
from forebay.schemas.candidate import Candidate
from forebay.schemas.listings import PastRequest, StoredCandidate
from forebay.schemas.outputs import Outcome, Verdict
from forebay.schemas.reports import Explanation, Happening, History, Remembered


def shown_bundle(fence: Fence, bundle: Bundle) -> Bundle:
    return bundle.model_copy(update={"request": fence.public(bundle.request), "error": _problem(fence, bundle.error)})


def shown_outcome(fence: Fence, outcome: Outcome) -> Outcome:
    if warning := outcome.warning:
        warning = warning.model_copy(update={"message": warning.message.replace(fence.prefix, "")})
    return outcome.model_copy(update={"error": _problem(fence, outcome.error), "warning": warning})


def shown_verdict(fence: Fence, verdict: Verdict) -> Verdict:
    return verdict.model_copy(update={"task": fence.public(verdict.task)})


def shown_explanation(fence: Fence, explanation: Explanation) -> Explanation:
    changes = {
        "request": fence.public(explanation.request),
        "scope": fence.shown(explanation.scope),
        "error": _problem(fence, explanation.error),
        "bundle": explanation.bundle and shown_bundle(fence, explanation.bundle),
        "stories": tuple(story.model_copy(update={"scope": fence.shown(story.scope)}) for story in explanation.stories),
    }
    return explanation.model_copy(update=changes)


def shown_request(fence: Fence, past: PastRequest) -> PastRequest:
    changes = {"request": fence.public(past.request), "scope": fence.shown(past.scope)}
    return past.model_copy(update={**changes, "error": _problem(fence, past.error)})


def shown_stored(fence: Fence, stored: StoredCandidate) -> StoredCandidate:
    return stored.model_copy(update={"candidate": _candidate(fence, stored.candidate)})


def own_remembered(fence: Fence, item: Remembered) -> Remembered | None:
    if not fence.may_read(item.candidate.scope):
        return None
    return Remembered(verdict=shown_verdict(fence, item.verdict), candidate=_candidate(fence, item.candidate))


def is_own_now(fence: Fence, history: History) -> bool:
    applied = [version for version in history.versions if version.outcome == "applied"]
    return bool(applied) and fence.may_read(applied[-1].candidate.scope)


def own_history(fence: Fence, history: History, is_own_id: Callable[[str], bool]) -> History | None:
    """Keep the parts of a history that the token may read. Each version is checked, since an id can change owner."""
    versions = [version for version in history.versions if fence.may_read(version.candidate.scope)]
    if not versions:
        return None
    offsets = {version.offset for version in versions}
    happenings = history.happenings if is_own_now(fence, history) else ()
    return History(
        space=history.space,
        id=history.id,
        versions=tuple(v.model_copy(update={"candidate": _candidate(fence, v.candidate)}) for v in versions),
        happenings=tuple(_happening(fence, h) for h in happenings if h.what != "superseded" or is_own_id(h.by or "")),
        verdicts=tuple(shown_verdict(fence, verdict) for verdict in history.verdicts if verdict.offset in offsets),
        bundles=tuple(
            carriage.model_copy(
                update={"request": fence.public(carriage.request), "scope": fence.shown(carriage.scope)}
            )
            for carriage in history.bundles
            if fence.could_have_asked(carriage.scope)
        ),
    )


def _happening(fence: Fence, happening: Happening) -> Happening:
    if happening.what == "superseded" or happening.by is None:
        return happening
    return happening.model_copy(update={"by": fence.public(happening.by) if fence.is_own(happening.by) else None})


def _candidate(fence: Fence, candidate: Candidate) -> Candidate:
    changes: dict[str, Any] = {"scope": fence.shown(candidate.scope)}
    changes |= {field: fence.public(name) for field in ("group", "thread") if (name := getattr(candidate, field))}
    if (origin := candidate.provenance) and origin.task:
        changes["provenance"] = origin.model_copy(update=fence.shown({TASK: origin.task}))
    return candidate.model_copy(update=changes)


def _problem(fence: Fence, problem: Problem | None) -> Problem | None:
    return problem and Problem(code=problem.code, message=problem.message.replace(fence.prefix, ""))
