"""Filters the pipeline's outputs for a scoped token, and restores the names that the token gave."""

from collections.abc import Callable
from typing import Any

from forebay.core.scopes import TASK
from forebay.gateway.token_scope import TokenScope
from forebay.schemas.bundle import Bundle, Problem
from forebay.schemas.candidate import Candidate
from forebay.schemas.listings import PastRequest, StoredCandidate
from forebay.schemas.outputs import MemoryChange, Outcome, Verdict
from forebay.schemas.reports import Explanation, Happening, History, Remembered


def shown_bundle(token_scope: TokenScope, bundle: Bundle) -> Bundle:
    return bundle.model_copy(
        update={"request": token_scope.public(bundle.request), "error": _problem(token_scope, bundle.error)}
    )


def shown_outcome(token_scope: TokenScope, outcome: Outcome) -> Outcome:
    if warning := outcome.warning:
        warning = warning.model_copy(update={"message": warning.message.replace(token_scope.prefix, "")})
    return outcome.model_copy(update={"error": _problem(token_scope, outcome.error), "warning": warning})


def shown_verdict(token_scope: TokenScope, verdict: Verdict) -> Verdict:
    """A scoped token may name any id as a parent, so it is not told the labels that its item took from one."""
    gained = None if token_scope.tied else verdict.gained
    return verdict.model_copy(update={"task": token_scope.public(verdict.task), "gained": gained})


def shown_explanation(token_scope: TokenScope, explanation: Explanation) -> Explanation:
    changes = {
        "request": token_scope.public(explanation.request),
        "scope": token_scope.shown(explanation.scope),
        "error": _problem(token_scope, explanation.error),
        "bundle": explanation.bundle and shown_bundle(token_scope, explanation.bundle),
        "candidates": tuple(_candidate(token_scope, inline) for inline in explanation.candidates),
        "stories": tuple(
            story.model_copy(update={"scope": token_scope.shown(story.scope)}) for story in explanation.stories
        ),
    }
    return explanation.model_copy(update=changes)


def shown_request(token_scope: TokenScope, past: PastRequest) -> PastRequest:
    changes = {"request": token_scope.public(past.request), "scope": token_scope.shown(past.scope)}
    return past.model_copy(update={**changes, "error": _problem(token_scope, past.error)})


def shown_stored(token_scope: TokenScope, stored: StoredCandidate) -> StoredCandidate:
    return stored.model_copy(update={"candidate": _candidate(token_scope, stored.candidate)})


def shown_change(token_scope: TokenScope, change: MemoryChange) -> MemoryChange:
    candidate = change.candidate and _candidate(token_scope, change.candidate)
    return change.model_copy(update={"scope": token_scope.shown(change.scope), "candidate": candidate})


def own_remembered(token_scope: TokenScope, item: Remembered) -> Remembered | None:
    if not token_scope.may_read(item.candidate.scope):
        return None
    return Remembered(
        verdict=shown_verdict(token_scope, item.verdict), candidate=_candidate(token_scope, item.candidate)
    )


def is_own_now(token_scope: TokenScope, history: History) -> bool:
    applied = [version for version in history.versions if version.outcome == "applied"]
    return bool(applied) and token_scope.may_read(applied[-1].candidate.scope)


def own_history(token_scope: TokenScope, history: History, is_own_id: Callable[[str], bool]) -> History | None:
    """Keep the parts of a history that the token may read. Each version is checked, since an id can change owner."""
    versions = [version for version in history.versions if token_scope.may_read(version.candidate.scope)]
    if not versions:
        return None
    offsets = {version.offset for version in versions}
    happenings = history.happenings if is_own_now(token_scope, history) else ()
    return History(
        space=history.space,
        id=history.id,
        versions=tuple(v.model_copy(update={"candidate": _candidate(token_scope, v.candidate)}) for v in versions),
        happenings=tuple(
            _happening(token_scope, h) for h in happenings if h.what != "superseded" or is_own_id(h.by or "")
        ),
        verdicts=tuple(
            shown_verdict(token_scope, verdict) for verdict in history.verdicts if verdict.offset in offsets
        ),
        bundles=tuple(
            carriage.model_copy(
                update={"request": token_scope.public(carriage.request), "scope": token_scope.shown(carriage.scope)}
            )
            for carriage in history.bundles
            if token_scope.could_have_asked(carriage.scope)
        ),
    )


def _happening(token_scope: TokenScope, happening: Happening) -> Happening:
    if happening.what == "superseded" or happening.by is None:
        return happening
    return happening.model_copy(
        update={"by": token_scope.public(happening.by) if token_scope.is_own(happening.by) else None}
    )


def _candidate(token_scope: TokenScope, candidate: Candidate) -> Candidate:
    changes: dict[str, Any] = {"scope": token_scope.shown(candidate.scope)}
    changes |= {field: token_scope.public(name) for field in ("group", "thread") if (name := getattr(candidate, field))}
    if (origin := candidate.provenance) and origin.task:
        changes["provenance"] = origin.model_copy(update=token_scope.shown({TASK: origin.task}))
    return candidate.model_copy(update=changes)


def _problem(token_scope: TokenScope, problem: Problem | None) -> Problem | None:
    return problem and Problem(code=problem.code, message=problem.message.replace(token_scope.prefix, ""))
