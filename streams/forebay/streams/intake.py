"""The source step: each event in a source record becomes a ledger record, or a dead letter."""

import logging

from forebay.core.answers import entry_of
from forebay.schemas.bundle import Problem
from forebay.schemas.codec import WireRecord
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord, Refused, SetupError
from forebay.schemas.ledger import Rejected
from forebay.schemas.request import Confirm, Request
from forebay.streams import clock
from forebay.streams.broker import Record
from forebay.streams.ledger import Ledger
from forebay.streams.outputs import default_event_id, echoed, origin_of, refuse, timestamp_of
from forebay.streams.toolkit import Toolkit
from forebay.streams.topics import Outgoing
from forebay.streams.tracing import traced
from forebay.streams.unpacking import unpack

log = logging.getLogger(__name__)


def take_in(toolkit: Toolkit, ledger: Ledger, record: Record, threads: int = 1) -> list[Outgoing]:
    try:
        events = unpack(ledger.settings, record)
    except (SetupError, MemoryError):
        raise
    except Exception:
        return refuse(record, {}, _internal_fault(record))
    return [output for event in events for output in take_event(toolkit, ledger, record, event, threads)]


def take_event(
    toolkit: Toolkit, ledger: Ledger, record: Record, event: WireRecord | InvalidRecord, threads: int = 1
) -> list[Outgoing]:
    known: dict[str, str] = {}
    try:
        if isinstance(event, InvalidRecord):
            raise event
        known = {"space": event.space, "event_id": event.event_id or default_event_id(record)}
        if isinstance(event, Request | Confirm):
            known |= {"type": event.type} | ({"id": event.id} if isinstance(event, Request) else {})
            raise InvalidRecord(f"`type`: a {event.type} belongs on the requests topic", known)
        with traced("forebay.ingest", echoed(record) if record.headers else []) as headers:
            times = timestamp_of(record), clock.now()
            entry = toolkit.prepare(event, known["event_id"], *times, origin_of(record), threads)
            logged = ledger.append(entry, headers)
        if (size := len(logged.value or b"")) > (largest := ledger.admin.largest_value):
            message = (
                f"with its vectors the record has {size:,} bytes, and the ledger topic takes {largest:,}; split it"
            )
            raise InvalidRecord(message, known)
        return [logged]
    except InvalidRecord as error:
        known, problem = error.readable, error.problem
    except Refused as error:
        problem = error.problem
    except (SetupError, MemoryError):
        raise
    except Exception:
        problem = _internal_fault(record)
    outputs = refuse(record, known, problem)
    if "space" in known:  # So that its receipt resolves.
        event_id = known.get("event_id") or default_event_id(record)
        outputs.append(ledger.append(entry_of(known["space"], event_id, clock.now(), Rejected(error=problem))))
    return outputs


def _internal_fault(record: Record) -> Problem:
    """Log an unexpected failure and make it a dead letter's cause, so that it cannot block the partition."""
    log.exception("failed on a record", extra={"origin": default_event_id(record)})
    return Problem(code=ErrorCode.INTERNAL, message="Forebay failed on this record; the worker's log has the place")
