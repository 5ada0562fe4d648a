"""Logs and dead-letters the ranges of records that Kafka's retention deleted before they were consumed."""

import logging

from forebay.core.letters import dead_letter
from forebay.schemas.bundle import Problem
from forebay.schemas.codes import ErrorCode
from forebay.schemas.outputs import Origin
from forebay.streams import clock
from forebay.streams.broker import EARLIEST, Admin, Place
from forebay.streams.outputs import letter_record
from forebay.streams.topics import FOREIGN, Outgoing, named

log = logging.getLogger(__name__)
_REMEDY = "expired before they were consumed; have their producers send them again, and raise retention"


def expired(admin: Admin, handled: dict[Place, int]) -> list[Outgoing]:
    """A letter for each partition that starts past both its commit and the offset up to which it was `handled`."""
    starts = {place: start for place, start in admin.offsets(handled, EARLIEST).items() if start > handled[place]}
    committed = admin.committed("source") if starts else {}
    letters = []
    for place, start in starts.items():
        # A group with no commit at all may just have been idle for longer than Kafka remembers.
        # An operator's topic was not Forebay's to read before its first commit there.
        has_begun = place in committed if place[0].startswith(FOREIGN) else bool(committed)
        if (has_begun or handled[place]) and (first := max(committed.get(place, 0), handled[place])) < start:
            origin = Origin(topic=named(admin.settings, place[0]), partition=place[1], offset=first)
            log.error("records %s", _REMEDY, extra={**origin.model_dump(), "count": start - first})
            problem = Problem(code=ErrorCode.DEADLINE_EXCEEDED, message=f"offsets {first} to {start - 1} {_REMEDY}")
            event_id = f"expired:{origin.topic}:{origin.partition}:{first}"
            letters.append(letter_record(dead_letter(b"", origin, None, event_id, problem, clock.now())))
    return letters
