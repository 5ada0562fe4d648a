"""Whether memory already says what a task asks to keep.

Equal text is not enough. A preference that went from email to SMS and back is news, although the old memory about
email is still there. In doubt the item is kept, since admission shows equal texts once.
"""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import combinations

import orjson

from forebay.core.row import Row, squashed, time_of
from forebay.core.scopes import Labels, without_task
from forebay.core.tables.space import SpaceReader, Update, claim_digest, text_key, updates_table
from forebay.core.tables.store import TEXTS
from forebay.schemas.candidate import Candidate
from forebay.schemas.fields import micros

_LABELS_COMBINED = 4
# Graduates that name no claim and no predecessor are compared by their wording.
_GRADUATES_COMPARED, _CHARACTERS_COMPARED, _ALIKE = 32, 200, 0.6
_NEVER = 2**63


def is_duplicate(space: SpaceReader, candidate: Candidate, at: int) -> bool:
    """Whether an up-to-date memory with this text is already visible to everybody who would see the graduate."""
    if candidate.supersedes:  # One that corrects another is news, even if it says what was said before.
        return False
    scopes = list(_wider_scopes(without_task(candidate.scope)))
    for scope in scopes:
        id = space.store.get(space.name, TEXTS, text_key(candidate.text, scope))
        twin = space.row(id.decode()) if id else None
        if twin and _can_stand_for(twin, candidate, at) and not _is_outdated(space, twin.candidate, scopes):
            return True
    return False


def is_in_force(row: Row, at: int) -> bool:
    return not row.revoked and _end_of(row.candidate) > at


def _wider_scopes(scope: Labels) -> Iterator[Labels]:
    for size in range(len(scope) + 1) if len(scope) <= _LABELS_COMBINED else (0, len(scope)):
        for labels in combinations(scope, size):
            yield {label: scope[label] for label in labels}


def _can_stand_for(twin: Row, candidate: Candidate, at: int) -> bool:
    old = twin.candidate
    return (
        old.id != candidate.id
        and old.kind != "audit"
        and is_in_force(twin, at)
        and not twin.disputed
        and _start_of(old) <= max(at, _start_of(candidate))
        and _end_of(old) >= _end_of(candidate)
        and candidate.claim in (None, old.claim)
    )


def _is_outdated(space: SpaceReader, twin: Candidate, scopes: list[Labels]) -> bool:
    """Whether something has superseded the memory, or has since claimed otherwise or said nearly the same."""
    updates = {
        id: Update(*orjson.loads(raw))
        for scope in scopes
        for id, raw in space.store.scan(space.name, updates_table(scope)).items()
        if id != twin.id
    }
    time, claim = time_of(twin), claim_digest(twin)
    graduates = sorted((update.time, id) for id, update in updates.items() if update.is_graduate and update.time > time)
    suspects = {id for _, id in graduates[-_GRADUATES_COMPARED:]} | {
        id
        for id, update in updates.items()
        if twin.id in update.supersedes or (claim and update.claim == claim and update.time >= time)
    }
    return any((row := space.row(id)) and not row.revoked and _outdates(row.candidate, twin) for id in suspects)


def _outdates(new: Candidate, old: Candidate) -> bool:
    if old.id in new.supersedes:
        return True
    if new.claim and old.claim:
        return new.claim.key == old.claim.key and new.claim != old.claim
    before, after = squashed(old.text), squashed(new.text)
    likeness = SequenceMatcher(None, before[:_CHARACTERS_COMPARED], after[:_CHARACTERS_COMPARED], autojunk=False)
    return before != after and likeness.ratio() >= _ALIKE


def _start_of(candidate: Candidate) -> int:
    return micros(candidate.valid_from) if candidate.valid_from else -_NEVER


def _end_of(candidate: Candidate) -> int:
    return min((micros(end) for end in (candidate.expires_at, candidate.valid_until) if end), default=_NEVER)
