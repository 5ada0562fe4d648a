"""Checks a caller's records against its token, and rewrites them so that they stay within the token's scope."""

from datetime import datetime
from typing import Any, TypeVar

from forebay.core.row import AUTHORITIES, authority_of
from forebay.core.scopes import TASK, Labels
from forebay.gateway.token_scope import Scope, TokenScope, forbidden
from forebay.gateway.tokens import Grant
from forebay.schemas.candidate import Candidate
from forebay.schemas.events import EndTask, Erase, Event, Feedback, GrantAccess, Put, Review, Revoke, Unwatch, Watch
from forebay.schemas.fields import micros
from forebay.schemas.request import Request

A = TypeVar("A", Request, Watch)
Changes = dict[str, Any]
# The highest (version, time) wins, so these leave an operator room to outrank whatever a lesser token wrote.
MAX_VERSION = 2**32
CLOCK_SKEW_SECONDS = 60


def check_space(grant: Grant, space: str) -> None:
    if not grant.reaches(space):
        raise forbidden("`space`: this token is not for that space")


def confined_event(grant: Grant, token_scope: TokenScope, event: Event, now: int) -> Event:
    """Return the event as the pipeline should get it, or refuse it. It must already have its `event_id`."""
    check_space(grant, event.space)
    if grant.role == "reader":
        raise forbidden("a reader's token may not publish")
    if grant.role != "operator" and (isinstance(event, Review) or (isinstance(event, Erase) and event.all)):
        raise forbidden("only an operator's token may review, or erase a whole space")
    if isinstance(event, Watch) and not grant.is_unbounded:  # No limit on streams would count it.
        raise forbidden("`type`: this token must open a watch at /v1/watch")
    if isinstance(event, GrantAccess):
        if not grant.is_unbounded:
            raise forbidden("`type`: only an operator's token without a scope may grant shared spaces")
        if not all(map(grant.reaches, event.shared)):
            raise forbidden("`shared`: this token is not for all of those spaces")
    _check_time(grant, event.time, now)
    changes: Changes = {}
    if isinstance(event, Put):
        _check_version(grant, event.version)
        if event.retain and token_scope.tied.keys() == {TASK}:
            raise forbidden("`retain`: this token's only label is `task`, so the whole space would see the graduate")
        changes = _candidate(grant, token_scope, event, is_inline=False)
    if token_scope.tied:
        changes |= {"event_id": token_scope.private(event.event_id or "", "event_id"), **_targets(token_scope, event)}
    return event.model_copy(update=changes)


def confined_ask(grant: Grant, token_scope: TokenScope, ask: A) -> A:
    check_space(grant, ask.space)
    changes: Changes = {
        "id": token_scope.private(ask.id, "id"),
        "event_id": token_scope.private(ask.event_id or "", "event_id"),
        "scope": token_scope.confined(ask.scope),
        "candidates": tuple(
            c.model_copy(update=_candidate(grant, token_scope, c, is_inline=True)) for c in ask.candidates
        ),
        # The answer comes back over HTTP; a partition would only put it among somebody else's.
        "reply_partition": None,
    }
    if isinstance(ask, Request):
        changes["after"] = token_scope.all_private(ask.after, "after")
        if ask.transcript and not token_scope.shares_tasks:  # It must name the thread as its turns were stored.
            thread = token_scope.private(ask.transcript.thread, "transcript.thread")
            changes["transcript"] = ask.transcript.model_copy(update={"thread": thread})
    return ask.model_copy(update=changes)


def _candidate(grant: Grant, token_scope: TokenScope, candidate: Candidate, is_inline: bool) -> Changes:
    candidate = candidate.model_copy(update={"scope": token_scope.confined(candidate.scope)})
    _check_pin(grant, candidate, is_inline)
    changes: Changes = {"scope": candidate.scope, "authority": _capped_authority(grant, candidate, is_inline)}
    if (origin := candidate.provenance) and origin.task:
        task = token_scope.confined({TASK: origin.task}, "provenance.task")[TASK]
        changes["provenance"] = origin.model_copy(update={"task": task})
    # Joining a shared group would ride on its pin, or hold it back. Whoever shares tasks must share these too.
    if not token_scope.shares_tasks:
        for field in ("group", "thread"):
            if name := getattr(candidate, field):
                changes[field] = token_scope.private(name, field)
    return changes


def _targets(token_scope: TokenScope, event: Event) -> Changes:
    """Return the field changes that keep a scoped token's event away from other callers' data."""
    match event:
        case Erase(all=True):
            raise forbidden("`all`: a scoped token may erase only by `id` or `scope`")
        case Erase(scope=dict() as scope):
            return {"scope": token_scope.confined(scope), "owner": _owner(token_scope, event.owner)}
        case Put() | Revoke() | Erase():
            return {
                "within": token_scope.confined(event.within or {}, "within"),
                "owner": _owner(token_scope, event.owner),
            }
        case EndTask():
            task, after = token_scope.value(TASK, event.task, "task"), token_scope.all_private(event.after, "after")
            scope, owner = token_scope.confined(event.scope), _owner(token_scope, event.owner)
            return {"task": task, "scope": scope, "after": after, "owner": owner}
        case Feedback():
            return {"request": token_scope.private(event.request, "request")}
        case Unwatch():
            return {"id": token_scope.private(event.id, "id")}
    return {}


def _owner(token_scope: TokenScope, given: Labels | None) -> Scope:
    """The token's labels, which a caller may narrow. The fold checks them in the step that applies the event."""
    return token_scope.confined(given or {}, "owner")


def _capped_authority(grant: Grant, candidate: Candidate, is_inline: bool) -> str | None:
    """Return the authority to store. A declared one over the token's cap is refused, and an implied one lowered."""
    cap: str = grant.authority
    # Authority settles conflicts between claims, so a claim never gets the higher cap meant for transcripts.
    if _is_passing(candidate, is_inline) and candidate.claim is None:
        cap = min(cap, grant.task_authority, key=AUTHORITIES.index)
    if AUTHORITIES.index(authority_of(candidate)) >= AUTHORITIES.index(cap):
        return candidate.authority
    if candidate.authority is not None:
        raise forbidden(f"`authority`: the highest that this token may declare for this candidate is `{cap}`")
    return cap


def _check_pin(grant: Grant, candidate: Candidate, is_inline: bool) -> None:
    if not candidate.pin or grant.pins == "any":
        return
    if grant.pins == "none":
        raise forbidden("`pin`: this token may not pin a candidate")
    # Graduation takes a pin off, so one with a task never outlasts it.
    if not (is_inline or TASK in candidate.scope):
        raise forbidden("`pin`: this token may pin only what has a `task` label")


def _check_version(grant: Grant, version: int) -> None:
    if version > MAX_VERSION and not grant.is_unbounded:
        raise forbidden(f"`version`: this token may give at most {MAX_VERSION:,}")


def _check_time(grant: Grant, time: datetime | None, now: int) -> None:
    if time and micros(time) > now + CLOCK_SKEW_SECONDS * 1_000_000 and not grant.is_unbounded:
        raise forbidden(f"`time`: over {CLOCK_SKEW_SECONDS} s ahead of the gateway's clock; use `valid_from` for that")


def _is_passing(candidate: Candidate, is_inline: bool) -> bool:
    return is_inline or (TASK in candidate.scope and not candidate.retain)
