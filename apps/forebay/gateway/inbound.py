"""Checks a caller's records against its token, and rewrites them so that they stay within the token's scope."""

from typing import Any, TypeVar

from forebay.core.scopes import TASK, Labels
from forebay.gateway import caps
from forebay.gateway.labels import Fence, Scope, forbidden
from forebay.gateway.tokens import Grant
from forebay.schemas.candidate import Candidate
from forebay.schemas.events import EndTask, Erase, Event, Feedback, GrantAccess, Put, Review, Revoke, Unwatch, Watch
from forebay.schemas.request import Request

A = TypeVar("A", Request, Watch)
Changes = dict[str, Any]


def check_space(grant: Grant, space: str) -> None:
    if not grant.reaches(space):
        raise forbidden("`space`: this token is not for that space")


def confined_event(grant: Grant, fence: Fence, event: Event, now: int) -> Event:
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
    caps.check_time(grant, event.time, now)
    changes: Changes = {}
    if isinstance(event, Put):
        caps.check_version(grant, event.version)
        if event.retain and fence.tied.keys() == {TASK}:
            raise forbidden("`retain`: this token's only label is `task`, so the whole space would see the graduate")
        changes = _candidate(grant, fence, event, is_inline=False)
    if fence.tied:
        changes |= {"event_id": fence.private(event.event_id or "", "event_id"), **_targets(fence, event)}
    return event.model_copy(update=changes)


def confined_ask(grant: Grant, fence: Fence, ask: A) -> A:
    check_space(grant, ask.space)
    changes: Changes = {
        "id": fence.private(ask.id, "id"),
        "event_id": fence.private(ask.event_id or "", "event_id"),
        "scope": fence.confined(ask.scope),
        "candidates": tuple(c.model_copy(update=_candidate(grant, fence, c, is_inline=True)) for c in ask.candidates),
        # The answer comes back over HTTP; a partition would only put it among somebody else's.
        "reply_partition": None,
    }
    if isinstance(ask, Request):
        changes["after"] = fence.all_private(ask.after, "after")
        if ask.transcript and not fence.shares_tasks:  # It must name the thread as its turns were stored.
            thread = fence.private(ask.transcript.thread, "transcript.thread")
            changes["transcript"] = ask.transcript.model_copy(update={"thread": thread})
    return ask.model_copy(update=changes)


def _candidate(grant: Grant, fence: Fence, candidate: Candidate, is_inline: bool) -> Changes:
    candidate = candidate.model_copy(update={"scope": fence.confined(candidate.scope)})
    caps.check_pin(grant, candidate, is_inline)
    changes: Changes = {"scope": candidate.scope, "authority": caps.capped_authority(grant, candidate, is_inline)}
    if (origin := candidate.provenance) and origin.task:
        task = fence.confined({TASK: origin.task}, "provenance.task")[TASK]
        changes["provenance"] = origin.model_copy(update={"task": task})
    # Joining a shared group would ride on its pin, or hold it back. Whoever shares tasks must share these too.
    if not fence.shares_tasks:
        for field in ("group", "thread"):
            if name := getattr(candidate, field):
                changes[field] = fence.private(name, field)
    return changes


def _targets(fence: Fence, event: Event) -> Changes:
    """Return the field changes that keep a scoped token's event away from other callers' data."""
    match event:
        case Erase(all=True):
            raise forbidden("`all`: a scoped token may erase only by `id` or `scope`")
        case Erase(scope=dict() as scope):
            return {"scope": fence.confined(scope), "owner": _owner(fence, event.owner)}
        case Put() | Revoke() | Erase():
            return {"within": fence.confined(event.within or {}, "within"), "owner": _owner(fence, event.owner)}
        case EndTask():
            task, after = fence.value(TASK, event.task, "task"), fence.all_private(event.after, "after")
            scope, owner = fence.confined(event.scope), _owner(fence, event.owner)
            return {"task": task, "scope": scope, "after": after, "owner": owner}
        case Feedback():
            return {"request": fence.private(event.request, "request")}
        case Unwatch():
            return {"id": fence.private(event.id, "id")}
    return {}


def _owner(fence: Fence, given: Labels | None) -> Scope:
    """The token's labels, which a caller may narrow. The fold checks them in the step that applies the event."""
    return fence.confined(given or {}, "owner")
