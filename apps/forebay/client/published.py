"""What one client has published of its conversations, catalogues and documents.

The ledger takes only the first copy of an event id, and those ids follow from content. That makes a repeat harmless,
and would also hide a change from A to B and back. So a client remembers what it last sent under each id.
"""

import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from forebay.client.stamps import new_id
from forebay.core.caches import BytesLRU
from forebay.schemas.events import Put
from forebay.streams.forking import after_fork

if TYPE_CHECKING:
    from forebay.ingest.bodies import LastBody

_MOST_BYTES = 256 << 20
_BYTES_AN_ORIGIN, _BYTES_AN_ID = 2000, 500


@dataclass
class Sent:
    """What was sent of one conversation, catalogue or document. Hold `lock` while using it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    # By id: the event id that follows from the content, and the one that was used.
    events: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    # By id: the digest of each message and tool that the space is believed to hold.
    digests: dict[str, str] = field(default_factory=dict)
    last: "LastBody | None" = None
    # How many instructions and turns the transcript had.
    ends: tuple[int, int] | None = None
    # When the model was last called, and the first message after an erasure of the conversation.
    stepped_at: int | None = None
    erased_before: int | None = None

    @property
    def nbytes(self) -> int:
        return _BYTES_AN_ORIGIN + _BYTES_AN_ID * len(self.events) + (self.last.nbytes if self.last else 0)

    def to_send(self, put: Put, force: bool = False) -> Put:
        """Give the put a new event id if its content differs from what was last sent, or else the id last used."""
        content, used = self.events.get(put.id, (put.event_id, put.event_id))
        if force or content != put.event_id:
            return put.model_copy(update={"event_id": new_id()})
        return put if used == put.event_id else put.model_copy(update={"event_id": used})

    def note(self, converted: list[Put], sent: list[Put]) -> None:
        for put, used in zip(converted, sent, strict=True):
            self.events[put.id] = put.event_id, used.event_id
            if put.native and put.native.digest:
                self.digests[put.id] = put.native.digest


class PublishedCache:
    """Remembers what was sent. It is thread-safe and bounded, and what it forgets is harmlessly published again."""

    def __init__(self) -> None:
        self._forget()
        after_fork(self._forget)  # Another thread may have held a lock when the process forked.

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._origins = BytesLRU[tuple[str, str], Sent](_MOST_BYTES, lambda sent: sent.nbytes)

    def of(self, space: str, origin: str) -> Sent:
        with self._lock:
            return self._origins.setdefault((space, origin), Sent())

    def keep(self, space: str, origin: str, sent: Sent) -> None:
        """Take note of its new size."""
        with self._lock:
            self._origins[space, origin] = sent

    def forget_texts(self, space: str) -> None:
        """After an erasure. The next step reads its whole transcript again."""
        with self._lock:
            for (own, _), sent in self._origins.items():
                if own == space:
                    sent.last = None
