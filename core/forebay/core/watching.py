"""Decides when a watch (a standing request) is admitted again, and whether its bundle has changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from forebay.core.admission.admit import Admission, Question, admit, gate
from forebay.core.index import SpaceIndex
from forebay.core.row import digest
from forebay.core.tables.records import LastWatchBundle
from forebay.core.tables.watches import StoredWatch, difference, lease_end, summarise
from forebay.schemas.events import Watch
from forebay.schemas.fields import from_micros, micros
from forebay.schemas.request import Ask, Request

# Confidence decays with no event to announce it.
_LONGEST_SLEEP = 3_600_000_000


@dataclass
class Watcher:
    """The state of one watch: what it last sent, and at which ledger position it was last admitted."""

    stored: StoredWatch
    last: LastWatchBundle | None = None
    position: int = -1
    wake_at: int = 0
    shared: dict[str, int] = field(default_factory=dict)

    def is_due(self, position: int, now: int, positions: Mapping[str, int]) -> bool:
        """Whether the bundle may have changed. `positions` has the current position of each shared space."""
        has_moved = position != self.position or any(positions.get(s, at) != at for s, at in self.shared.items())
        return (has_moved or now >= self.wake_at) and now <= lease_end(self.stored.entry)

    def renewed(self, stored: StoredWatch) -> "Watcher":
        """Return the watcher for a renewed watch. It is due at once, because a renewal may change the request."""
        return Watcher(stored, self.last if stored.began == self.stored.began else None)

    def request(self, now: int) -> Request:
        watch = self.stored.entry.body
        assert isinstance(watch, Watch)
        sequence = self.last.sequence + 1 if self.last else 1
        event_id = digest(f"{self.stored.began} {sequence} {watch.id}".encode())
        asked = {name: getattr(watch, name) for name in Ask.model_fields}
        return Request(
            space=watch.space, event_id=event_id, at=from_micros(now), time=watch.time, continuity="off", **asked
        )

    def admit_if_changed(self, index: SpaceIndex, question: Question) -> Admission | None:
        """Admit the watch's request, and return the result only if it differs from the last bundle that was sent."""
        admission = admit(index, question)
        self.position, self.wake_at = index.position, _next_change(index, question.request)
        self.shared = dict(index.shared)
        bundle = admission.bundle
        now = summarise(self.last.sequence + 1 if self.last else 1, bundle.error, bundle.items, admission.offsets)
        if (change := difference(self.last, now)) is None:
            return None
        self.last = now
        return replace(admission, bundle=bundle.model_copy(update={"watch": change}))


def _next_change(index: SpaceIndex, request: Request) -> int:
    """The next time at which a row that the request sees starts, ends or expires."""
    view = gate(index, request, [])
    times = np.concatenate([index.column(name)[view.visible] for name in ("valid_from", "valid_until", "expires")])
    inline = [micros(t) for c in request.candidates for t in (c.valid_from, c.valid_until, c.expires_at) if t]
    soonest = int(times[times >= view.at].min(initial=view.at + _LONGEST_SLEEP))
    return min([soonest, *(time for time in inline if time >= view.at)]) + 1
