"""Ends tasks, for both back ends: it gathers the facts that the write gate needs, and makes the ledger's verdicts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import orjson

from forebay.core.answers import entry_of
from forebay.core.duplicates import is_duplicate, is_in_force
from forebay.core.policy import Policy
from forebay.core.row import Row, confidence_of, digest, time_of
from forebay.core.scopes import TASK, Labels, values
from forebay.core.sharing import plain_id, shared_prefix
from forebay.core.tables.fold import apply
from forebay.core.tables.grants import granted
from forebay.core.tables.records import Due, Head, outcome_of, verdict_on_receipts
from forebay.core.tables.space import Ending, Space, SpaceReader
from forebay.core.tables.store import DUE, EARLIER, ENDED, HEADS, OF_TASK, RECEIPTS, ROWS, Store, Table, WriteBatch
from forebay.core.tables.tasks import carry_out, with_labels
from forebay.core.tables.vectors import is_passing_tool_step, vectors_entry
from forebay.core.write_gate import Case, Ruling, WriteGate, rule
from forebay.schemas import exact_json
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import GateReason
from forebay.schemas.fields import from_micros, micros
from forebay.schemas.ledger import NO_SPACE, Embedding, Ended, Entry
from forebay.schemas.outputs import Verdict

# For each label, the sets of values that an item and its ancestors have.
Inherited = dict[str, set[frozenset[str]]]
_UNREAD = Ruling("discarded", GateReason.NOT_RETAINED)
# With these, a task takes back what it had said. Any other discard says nothing about the version before.
_RETRACTIONS = (
    GateReason.NOT_RETAINED,
    GateReason.NOT_CURRENT,
    GateReason.LOW_CONFIDENCE,
    GateReason.DUPLICATE,
    GateReason.NO_CONSENT,
)
# Tells a remote store which keys will be read, so that it can fetch them in one step.
Prefetch = Callable[[Mapping[Table, Iterable[str]]], None]

# Records that were handed out are not made again for this long, while the table agent gets to them.
_RESEND_MICROSECONDS = 30_000_000
# One round settles at most this many for a space, so that a burst in one space does not hold up the others.
_MOST_A_SPACE = 250


@dataclass(frozen=True)
class Judge:
    policy: Policy
    has_secret: Callable[[str], bool]
    replacement: WriteGate | None = None
    # Gives vectors to a tool call or result that was stored without any, if the replacement gate keeps it.
    embed: Callable[[Candidate], Embedding | None] = lambda _: None
    # The tables of a shared space, if they may be in another partition than those that are judged.
    store_of: Callable[[str], Store] | None = None

    def verdicts(self, store: Store, due: Due, rows: list[Row]) -> list[Verdict]:
        """The oldest item is judged first, and each one sees the graduates before it as memory."""
        space, time = Space(WriteBatch(store), due.space, due.offset, due.time), from_micros(due.time)
        superseded = _superseded(rows, due.time)
        # Scanning for secrets is slow, and what is not retained is discarded unread.
        read = {row.candidate.id for row in rows if row.candidate.retain or self.replacement is not None}
        read = set() if due.discard else read
        outside = _from_outside(space, read)
        inherited = _inherited_labels(space, read, self.store_of or (lambda _: store))
        judged: list[tuple[Candidate, Verdict]] = []
        for row in sorted(rows, key=lambda row: (time_of(row.candidate), row.candidate.id)):
            gained, mixes_scopes = _gained(row.candidate.scope, inherited.get(row.candidate.id, {}))
            candidate, is_read = with_labels(row.candidate, gained), row.candidate.id in read
            is_undermined = candidate.id in superseded or (is_read and _requires_withdrawn(space, candidate))
            case = Case(
                due.space,
                due.task,
                time,
                candidate,
                is_current=is_in_force(row, due.time) and not is_undermined,
                confidence=confidence_of(candidate, due.time, self.policy.confidence_half_life_days),
                is_duplicate=is_read and is_duplicate(space, candidate, due.time),
                has_secret=is_read and any(map(self.has_secret, _texts(candidate))),
                is_from_outside=candidate.id in outside,
                mixes_scopes=mixes_scopes,
            )
            ruling = _UNREAD if due.discard else rule(case, self.policy.gate, self.replacement)
            verdict = Verdict(
                space=due.space,
                verdict_id=digest(orjson.dumps([due.space, candidate.id, row.offset])),
                id=candidate.id,
                version=candidate.version,
                offset=row.offset,
                task=due.task,
                decision=ruling.decision,
                reason=ruling.reason,
                time=time,
                keeps_earlier=_keeps_earlier(space, candidate, ruling) or None,
                gained=gained if gained and ruling.decision != "discarded" else None,
                disputes=_disputes(candidate, ruling, due.time) or None,
            )
            if ruling.decision != "discarded":
                carry_out(space, verdict)
            judged.append((candidate, verdict))
        restored = {verdict.id for _, verdict in judged if verdict.keeps_earlier}
        return [_with_unlinked(space, candidate, verdict, restored) for candidate, verdict in judged]


def _keeps_earlier(space: SpaceReader, candidate: Candidate, ruling: Ruling) -> bool:
    """Whether what the task's version replaced stands again. A task can withdraw only its own graduate."""
    if ruling.decision == "graduated" or (earlier := space.earlier(candidate.id)) is None:
        return False
    is_own = not set(values(earlier[0].labels, TASK)).isdisjoint(values(candidate.scope, TASK))
    return not (is_own and ruling.decision == "discarded" and ruling.reason in _RETRACTIONS)


def _disputes(candidate: Candidate, ruling: Ruling, at: int) -> tuple[str, ...]:
    """What a held correction keeps out of bundles. An approved instruction stays, or its agents would have none."""
    is_early = candidate.valid_from is not None and micros(candidate.valid_from) > at
    is_correction = ruling.decision == "held" and ruling.reason is not GateReason.STEERS_TASKS and not is_early
    return candidate.supersedes if is_correction else ()


def _inherited_labels(space: SpaceReader, ids: set[str], store_of: Callable[[str], Store]) -> dict[str, Inherited]:
    """Collect the labels of each id's parents, and through working state those of their parents too."""
    found: dict[str, Inherited] = {}
    children: dict[str, list[str]] = {id: [] for id in ids}
    for id in (upward := list(ids)):
        if (head := space.head(id) or _shared_head(space, id, store_of)) is None:
            continue
        scope = head.present_scope
        is_working = TASK in scope and head.state != "graduated"
        found[id] = {}
        for labels in (scope, *(_scopes_behind_drafts(space, id, head) if is_working else ())):
            for label in labels.keys() - {TASK}:
                found[id].setdefault(label, set()).add(frozenset(values(labels, label)))
        for parent in head.parents or () if is_working else ():
            if parent not in children:
                upward.append(parent)
            children.setdefault(parent, []).append(id)
    for id in (downward := list(found)[::-1]):
        for child in children[id]:
            own = found[child]
            if news := {label: sets for label, sets in found[id].items() if not sets <= own.get(label, set())}:
                own |= {label: sets | own.get(label, set()) for label, sets in news.items()}
                downward.append(child)
    return found


def _shared_head(space: SpaceReader, id: str, store_of: Callable[[str], Store]) -> Head | None:
    """The head of `@SPACE/ID`, if this space draws on that one and the candidate is no working state."""
    for name in granted(space.store, space.name) if id.startswith("@") else ():
        if id.startswith(shared_prefix(name)) and (head := SpaceReader(store_of(name), name).head(plain_id(id))):
            return head if TASK not in head.scope or head.state == "graduated" else None
    return None


def _scopes_behind_drafts(space: SpaceReader, id: str, head: Head) -> list[Labels]:
    """A parent's id may name a memory that a task's version now stands in front of, even this item's own id."""
    parents = list(head.parents or ())
    if space.earlier(id) and (row := space.row(id)) and id in row.candidate.derived_from:
        parents.append(id)
    return [earlier[0].present_scope for earlier in map(space.earlier, parents) if earlier]


def _gained(scope: Labels, inherited: Inherited) -> tuple[dict[str, str | tuple[str, ...]], bool]:
    """The labels that confine an item to the readers of all its parents, and whether no reader is left for one.

    In that case an operator decides. If approved, it keeps its own value, or else goes to any parent's readers.
    """
    gained, is_mixed = dict[str, str | tuple[str, ...]](), False
    for label, sets in sorted(inherited.items()):
        own, common = frozenset(values(scope, label)), frozenset.intersection(*sets)
        is_mixed |= not common
        if (readers := common or own or frozenset.union(*sets)) != own:
            gained[label] = min(readers) if len(readers) == 1 else tuple(sorted(readers))
    return gained, is_mixed


def _requires_withdrawn(space: SpaceReader, candidate: Candidate) -> bool:
    """Whether it requires a revoked or erased candidate, which kept it out of bundles even during its task."""
    return any(
        head.revoked if (head := space.head(id)) else space.mark(id).erased is not None for id in candidate.requires
    )


def _with_unlinked(space: SpaceReader, candidate: Candidate, verdict: Verdict, restored: set[str]) -> Verdict:
    """A memory that required working state could never be admitted, so the verdict names the links to drop."""
    if verdict.decision == "discarded":
        return verdict
    unlinked = tuple(
        id
        for id in candidate.requires
        if (head := space.head(id)) and TASK in head.scope and head.state != "graduated"
        if id not in restored and not (head.state == "held" and space.earlier(id))
    )
    return verdict.model_copy(update={"unlinked": unlinked}) if unlinked else verdict


def _superseded(rows: list[Row], at: int) -> set[str]:
    """Find the ids that have a valid successor which all their readers can see.

    If two candidates supersede each other, the newer one stays current.
    """
    by_id = {row.candidate.id: row.candidate for row in rows}
    named = {id: set(candidate.supersedes) for id, candidate in by_id.items()}
    found = set()
    for new in (row.candidate for row in rows if not row.revoked and row.candidate.kind != "audit"):
        if new.valid_from and micros(new.valid_from) > at:
            continue
        labels = [label for label in new.scope if label != TASK]
        for old in (by_id[id] for id in new.supersedes if id in by_id):
            is_seen = all(k in old.scope and set(values(old.scope, k)) <= set(values(new.scope, k)) for k in labels)
            if is_seen and (new.id not in named[old.id] or (time_of(new), new.id) > (time_of(old), old.id)):
                found.add(old.id)
    return found


def _texts(candidate: Candidate) -> list[str]:
    """List every text that would be kept with the candidate, and so must be scanned for secrets."""
    rest = candidate.model_dump(mode="json", include={"meta", "claim", "native", "provenance"}, exclude_defaults=True)
    return [candidate.text, *candidate.forms.values(), *([exact_json.dumps(rest).decode()] if rest else [])]


def _from_outside(space: SpaceReader, ids: set[str]) -> set[str]:
    """Find the ids that came from a tool or a document, directly or through `derived_from`.

    An unknown parent counts as outside. A parent that has graduated does not, because it has passed the gate.
    """
    children: dict[str, list[str]] = {id: [] for id in ids}
    outside = set()
    for id in (upward := list(ids)):
        head = space.head(id)
        if head is None or (head.outside and head.state != "graduated"):
            outside.add(id)
        elif head.state != "graduated":
            for parent in head.parents or ():
                if parent not in children:
                    upward.append(parent)
                children.setdefault(parent, []).append(id)
    for id in (downward := list(outside)):
        tainted = set(children[id]) - outside
        outside |= tainted
        downward += tainted
    return outside


class Settler:
    """Ends the tasks of one ledger partition. It remembers how long each has waited, and which records it made."""

    def __init__(self) -> None:
        self._noticed: dict[tuple[str, int], int] = {}
        self._handed_out: dict[tuple[str, int], int] = {}
        self.waiting_since: int | None = None

    def settle(self, judge: Judge, store: Store, now: int, prefetch: Prefetch = lambda _: None) -> list[Entry]:
        """The records to append now, in order. Each judgement sees the effect of those before it."""
        found = ((key, Due(*orjson.loads(raw))) for key, raw in store.scan(NO_SPACE, DUE).items())
        dues = {(key, due.offset): due for key, due in sorted(found, key=lambda pair: (pair[1].offset, pair[0]))}
        self._noticed = {key: self._noticed.get(key, now) for key in dues}
        self._handed_out = {
            key: at for key, at in self._handed_out.items() if key in dues and now - at < _RESEND_MICROSECONDS
        }
        # A space waits until its last verdicts are in the tables, or two tasks could both graduate one text.
        room = {due.space: _MOST_A_SPACE for due in dues.values()} | {dues[key].space: 0 for key in self._handed_out}
        prefetch(_receipts_and_endings(due for due in dues.values() if room[due.space]))

        write_batch, entries, waiting, settled = WriteBatch(store), [], [], []
        for key, due in dues.items():
            if not room[due.space]:
                waiting.append(now)
            elif write_batch.get(NO_SPACE, DUE, key[0]):
                is_overdue = now - self._noticed[key] >= due.deadline_ms * 1000
                bodies = settlement(judge, write_batch, due, is_overdue, prefetch)
                for body in bodies:
                    entries += _missing_vectors(judge, write_batch, body, now)
                    entries.append(entry_of(due.space, f"due-{due.offset}", now, body))
                    apply(write_batch, due.offset, entries[-1])
                if bodies:
                    settled.append(key)
                    room[due.space] -= 1
                else:
                    waiting.append(self._noticed[key])
        # Only now, since a read that fails on the way hands out nothing.
        self._handed_out |= dict.fromkeys(settled, now)
        self.waiting_since = max(waiting, default=None)
        return entries


def settlement(
    judge: Judge, store: Store, due: Due, is_overdue: bool, prefetch: Prefetch = lambda _: None
) -> list[Verdict | Ended]:
    """Make the verdicts for a task's end or a late arrival. There are none while an end waits for its receipts.

    An end always takes effect, because an item that comes after it passes through the same gate.
    """
    space = SpaceReader(store, due.space)
    if due.kind == "late":
        row = space.row(due.name)
        return [*judge.verdicts(store, due, [row] if row and row.offset == due.offset else [])]
    outcomes = {id: outcome_of(store.get(due.space, RECEIPTS, id)) for id in due.after or () if id != due.name}
    if not is_overdue and any(outcome.status == "pending" for outcome in outcomes.values()):
        return []
    ids, ending = list(store.scan(due.space, OF_TASK + due.task)), Ending(due.scope or {}, due.owner)
    if ids:
        prefetch({(due.space, table): ids for table in (ROWS, HEADS, EARLIER)})
    rows = [
        row
        for row in map(space.row, ids)
        if row and ending.covers(row.candidate.scope) and space.has_ended(row.candidate.scope, but_for=due.task)
    ]
    unmet = verdict_on_receipts(outcomes, is_overdue=True)[1]
    ended = {"receipt": due.name, "task": due.task, "judged": len(rows), "unmet": unmet, **ending._asdict()}
    return [*judge.verdicts(store, due, rows), Ended.model_validate(ended)]


def _missing_vectors(judge: Judge, store: Store, body: Verdict | Ended, now: int) -> list[Entry]:
    """Embed a kept item that was not embedded on arrival. This precedes its verdict, so no memory lacks vectors."""
    if isinstance(body, Ended) or body.decision == "discarded":
        return []
    row = SpaceReader(store, body.space).row(body.id)
    if row is None or row.embedding or not is_passing_tool_step(row.candidate):
        return []
    embedding = judge.embed(row.candidate)
    return [vectors_entry(body.space, row, embedding, now)] if embedding else []


def _receipts_and_endings(dues: Iterable[Due]) -> dict[Table, set[str]]:
    wanted: dict[Table, set[str]] = {}
    for due in dues:
        wanted.setdefault((due.space, RECEIPTS), set()).update([due.name, *(due.after or ())])
        wanted.setdefault((due.space, ENDED), set()).add(due.task)
    return wanted
