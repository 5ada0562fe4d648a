"""Checks an event's `within` and `owner` against the tables, in the same step that applies it.

`within` asks that a candidate carries some labels. `owner` also asks that it lists nobody else's values for them.
"""

from collections.abc import Iterable

from forebay.core.scopes import carries, is_owned
from forebay.core.tables.records import Head
from forebay.core.tables.space import SpaceReader
from forebay.core.tables.store import OF_TASK
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused
from forebay.schemas.events import EndTask, Erase, Put, Revoke

_SHARED = "shared with somebody outside the caller's labels"


def check_put(space: SpaceReader, event: Put, old: Head | None) -> None:
    if old and not (carries(old.scope, event.within or {}) and is_owned(old.labels, event.owner)):
        raise Refused(ErrorCode.FORBIDDEN, "`id`: it is held outside the caller's labels")
    if event.owner and _any_is_anothers(map(space.head, event.supersedes), event):
        raise Refused(ErrorCode.FORBIDDEN, "`supersedes`: it names a candidate that is not the caller's alone")


def check_withdrawal(head: Head | None, event: Revoke | Erase) -> None:
    """Refuse to revoke or erase another caller's id. An unknown id gets the same refusal, so nothing leaks."""
    if (event.within or event.owner) and not (
        head and carries(head.scope, event.within or {}) and is_owned(head.labels, event.owner)
    ):
        raise Refused(ErrorCode.FORBIDDEN, "`id`: no such candidate within the caller's labels")


def check_scope(heads: Iterable[Head | None], event: Erase | EndTask) -> None:
    if event.owner and _any_is_anothers(heads, event):
        raise Refused(ErrorCode.FORBIDDEN, f"`scope`: it takes in a candidate that is {_SHARED}")


def check_end(space: SpaceReader, event: EndTask) -> None:
    if event.owner:
        heads = map(space.head, space.store.scan(space.name, OF_TASK + event.task))
        check_scope((head for head in heads if head and carries(head.scope, event.scope)), event)


def _any_is_anothers(heads: Iterable[Head | None], event: Put | Erase | EndTask) -> bool:
    return any(head and head.state != "discarded" and not is_owned(head.labels, event.owner) for head in heads)
