"""The back end with no servers: the same pure steps, called in order in this process."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from time import monotonic
from typing import Any

from forebay.client.subscription import Subscription
from forebay.client.transports.base import Auditor, keep_watch
from forebay.client.transports.local_answering import LocalAnswerer
from forebay.client.transports.local_ledger import LocalLedger
from forebay.client.transports.local_outputs import Outputs
from forebay.client.transports.whole_bundles import WholeBundles, bundle_bytes
from forebay.core.admission.account import error_bundle
from forebay.core.answers import entry_of, seal_answer
from forebay.core.audit.replay import Archive
from forebay.core.letters import letter_for
from forebay.core.tables.fold import Logged
from forebay.core.tables.grants import drawing_on
from forebay.core.tables.records import outcome_of, verdict_on_receipts
from forebay.core.tables.space import SpaceReader
from forebay.core.tables.store import DUE, GRANTS, RECEIPTS, ROWS, WriteBatch
from forebay.core.tables.tasks import graduate_of, held_items
from forebay.core.tables.watches import read_watch
from forebay.core.tokens import Counter
from forebay.core.watching import Watcher
from forebay.core.withholding import without_ids
from forebay.schemas.bundle import Bundle
from forebay.schemas.errors import Refused
from forebay.schemas.events import Event, GrantAccess, Watch
from forebay.schemas.ledger import NO_SPACE, Entry, Rejected, StoredPolicy
from forebay.schemas.outputs import DeadLetter, MemoryChange, Outcome, Verdict
from forebay.schemas.reports import PipelineStatus, Remembered
from forebay.schemas.request import Request
from forebay.streams import clock
from forebay.streams.settings import Settings
from forebay.streams.toolkit import Toolkit

_EVENTS_A_TURN = 200


class LocalBackend(Auditor):
    def __init__(self, settings: Settings, ledger: LocalLedger | None = None) -> None:
        self._settings = settings
        self.toolkit = Toolkit(settings)
        self.ledger = ledger or LocalLedger(settings, clock.now)
        self.ledger.on_news, self.toolkit.is_empty_space = self._announce, self._is_empty_space
        self._judge = self.toolkit.judge
        self._bundles, self._verdicts = Outputs[Bundle](bundle_bytes), Outputs[Verdict]()
        self._turn, self._answerer = self.ledger.turn, LocalAnswerer(self.ledger)
        self._watchers: dict[str, Watcher] = {}

    def settings(self) -> Settings:
        return self._settings

    def send(self, events: Sequence[Event]) -> None:
        self.toolkit.counters.check()
        # A grant notes which spaces are empty, so the events before it must have been applied.
        for _, run in groupby(events, lambda event: isinstance(event, GrantAccess)):
            while entries := list(map(self.prepare, islice(run, _EVENTS_A_TURN))):
                with self._turn():
                    self.apply(entries)
        self.sweep()

    def apply(self, entries: Sequence[Entry]) -> None:
        """Append each, with the verdicts that follow from it. Hold a turn."""
        for entry in entries:
            write_batch = self.ledger.append([entry])
            for refusal in write_batch.refusals:
                self.ledger.add_letter(letter_for(refusal.entry, refusal.problem))
            self._announce(write_batch, is_own=True)
            self._settle()

    def confirm(self, space: str, receipts: Sequence[str], timeout: float) -> dict[str, Outcome]:
        end = monotonic() + timeout
        self.sweep()
        with self.ledger.lock:
            while True:
                with self._turn():
                    self._settle()
                    outcomes = {id: outcome_of(self.ledger.store.get(space, RECEIPTS, id)) for id in receipts}
                if all(outcome.status != "pending" for outcome in outcomes.values()) or monotonic() >= end:
                    return outcomes
                self.ledger.lock.wait(min(end - monotonic(), 0.05))

    def ask(self, request: Request) -> Bundle:
        deadline = monotonic() + request.deadline_ms / 1000
        try:
            question = self.toolkit.resolve_request(request, clock.now(), threads=self.toolkit.lone_threads)
        except Refused as refusal:
            return self._deliver(error_bundle(request.space, request.id, refusal.problem))
        outcomes = self.confirm(request.space, request.after, request.deadline_ms / 1000)
        if problem := verdict_on_receipts(outcomes, is_overdue=True)[1]:
            return self._deliver(error_bundle(request.space, request.id, problem))
        bundle = self._deliver(self._answerer.answer(question, outcomes, deadline))
        self.sweep()  # Its query may quote what was erased.
        return bundle

    def watch(self, watch: Watch) -> Subscription[Bundle]:
        subscription = keep_watch(self, watch, self.bundles(watch.space, from_start=False))
        self._tick()
        return subscription

    def bundles(self, space: str | None, from_start: bool) -> Subscription[Bundle]:
        # A subscription reads ahead, so each bundle is checked again when it is given out.
        bundles = self._bundles.subscribe(space, from_start, self._tick)
        return bundles.select(WholeBundles(self.read)).select(self._screen.bundle)

    def verdicts(self, space: str | None, from_start: bool) -> Subscription[Verdict]:
        return self._verdicts.subscribe(space, from_start, self._tick)

    def memory_changes(self, space: str | None, from_start: bool) -> Subscription[MemoryChange]:
        def with_memory(change: MemoryChange) -> MemoryChange:
            with self._turn():
                return SpaceReader(self.ledger.store, change.space).with_memory(change)

        return self.ledger.memory_changes.subscribe(space, from_start, self._tick).select(with_memory)

    def dead_letters(self, space: str | None) -> Iterator[DeadLetter]:
        return map(self._screen.letter, self.ledger.letters(space))

    def reviews(self, space: str | None) -> list[Remembered]:
        with self._turn():
            return held_items(self.ledger.store, self.ledger.spaces if space is None else [space])

    def status(self) -> PipelineStatus:
        with self._turn():  # It reads and checks every record of a file.
            return PipelineStatus(dead_letters=len(self.ledger.letters(None)))

    def close(self) -> None:
        """There is nothing to release but memory."""

    def archives(self, space: str | None) -> Iterator[Archive]:
        policies = self._stored_policies() | {p.stamp.hash: p.model_dump() for p in self.toolkit.policies.values()}
        for name in [name for name in self.ledger.spaces if space in (None, name)]:
            yield Archive(name, self.ledger.records(name), policies, self.ledger.records)

    def mark(self, space: str | None) -> Any:
        return self.ledger.mark(space)

    def since(self, space: str | None, mark: Any) -> tuple[list[Logged], Any] | None:
        return self.ledger.since(space, mark)

    @property
    def _source(self) -> "LocalBackend":
        return self

    def space_names(self) -> list[str]:
        with self._turn():
            return [name for name in self.ledger.store.positions if name != NO_SPACE]

    def counter(self, name: str | None) -> Counter:
        return self.toolkit.counters.get(name)

    def graduate(self, verdict: Verdict) -> Remembered | None:
        with self._turn():
            return graduate_of(self.ledger.store, verdict)

    def erased_spaces(self) -> list[str]:
        return self.space_names()

    def _erasure_position(self, space: str) -> int:
        with self._turn():
            return SpaceReader(self.ledger.store, space).latest_erasure().position

    def _stored_policies(self) -> dict[str, dict[str, Any]]:
        bodies = (entry.body for _, entry in self.ledger.records(NO_SPACE))
        return {body.hash: body.policy for body in bodies if isinstance(body, StoredPolicy)}

    def _is_empty_space(self, space: str) -> bool:
        with self._turn():
            return not self.ledger.store.scan(space, ROWS)

    def prepare(self, event: Event) -> Entry:
        now, event_id = clock.now(), event.event_id or ""
        try:
            return self.toolkit.prepare(event, event_id, now, now)
        except Refused as refusal:
            self.ledger.add_letter(letter_for(entry_of(event.space, event_id, now, event), refusal.problem))
            return entry_of(event.space, event_id, now, Rejected(error=refusal.problem))

    def _settle(self) -> None:
        while self.ledger.store.scan(NO_SPACE, DUE) and (write_batches := self.ledger.graduate(self._judge)):
            for write_batch in write_batches:
                self._announce(write_batch)

    def sweep(self) -> None:
        """Call it without a turn, which a sweep takes only for its writes."""
        if self.ledger.sweep_if_due(lambda letter: self._screen.letter(letter)):
            # Readers never see erased content. This frees what little of it `_announce` could not tell by its id.
            self._bundles.rewrite(self._screen.bundle)

    def _announce(self, write_batch: WriteBatch, is_own: bool = False) -> None:
        """A watch is served by the process that has published it."""
        # A withdrawn grant counts too: no later erasure would find the answers that it allowed.
        regranted = write_batch.writes.get((NO_SPACE, GRANTS), {})
        drawing = drawing_on(self.ledger.store, write_batch.erased_spaces) if write_batch.erased_spaces else []
        self._answerer.forget(write_batch.erased_spaces.union(regranted, drawing))
        erased = {id for how, id, _ in write_batch.taken if how == "erased"}
        for space in write_batch.erased_spaces:
            self._bundles.rewrite(partial(without_ids, space, erased))
        for _, verdict in write_batch.verdicts:
            self._verdicts.add(verdict.space, verdict)
        for key, raw in write_batch.writes.get((NO_SPACE, ROWS), {}).items():
            old = self._watchers.pop(key, None)
            if raw and is_own:
                self._watchers[key] = old.renewed(read_watch(raw)) if old else Watcher(read_watch(raw))
        self.ledger.lock.notify_all()

    def _tick(self) -> None:
        self.sweep()
        with self._turn():
            self._settle()
            positions = self.ledger.store.positions
            for watcher in list(self._watchers.values()):
                entry, now = watcher.stored.entry, clock.now()
                if watcher.is_due(positions.get(entry.space, 0), now, positions):
                    question = self.toolkit.resolve_request(watcher.request(now), now, entry.embeddings)
                    if news := watcher.admit_if_changed(self.ledger.index(entry.space), question):
                        answered = seal_answer(question, news, now)
                        self.ledger.append([answered.entry] if answered.entry else [])
                        self._deliver(answered.bundle)

    def _deliver(self, bundle: Bundle) -> Bundle:
        self._bundles.add(bundle.space, bundle)
        return bundle
