"""The routes that agents call."""

from time import monotonic
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from forebay.gateway.answers import Published, answer, status_of
from forebay.gateway.bodies import events_in, model_in, read_body, record_in
from forebay.gateway.openapi import ANY_EVENT, array, documented, ref
from forebay.gateway.state import Calling
from forebay.gateway.step_calls import RecallCall, Recalled, StepCall
from forebay.gateway.streaming import EVENTS, EventStream
from forebay.gateway.tenant import Tenant
from forebay.schemas.bundle import Bundle
from forebay.schemas.errors import Unavailable
from forebay.schemas.events import Erase, Event, Watch
from forebay.schemas.limits import DEFAULT_DEADLINE_MS
from forebay.schemas.outputs import Confirmation, Outcome
from forebay.schemas.request import Confirm, Request
from forebay.schemas.step import Step

router = APIRouter(prefix="/v1", tags=["agents"])
Wait = Annotated[
    bool, Query(description="Answer only once the events are applied, so that any later request sees them.")
]
_UNSETTLED = [
    ("202", "Sent, and not known to be applied yet."),
    ("403", "The token may not do this. With `receipts`, it was the pipeline that refused an event."),
    ("default", "An event was refused, or the call failed."),
]


@router.post("/events", **documented(ref(Published), {"oneOf": [ANY_EVENT, array(ANY_EVENT)]}, also=_UNSETTLED))
async def publish(call: Calling, wait: Wait = True) -> Response:
    """Publish one event, an array of them, or JSON Lines, in order. If any is malformed or forbidden, none is sent."""
    body = await read_body(call)
    return await call.run(lambda: _published(call.tenant, events_in(body), wait))


@router.post("/erase", **documented(ref(Published), ref(Erase), also=_UNSETTLED))
async def erase(call: Calling, wait: Wait = True) -> Response:
    """Destroy one candidate, all that carries some labels, or a whole space."""
    body = await read_body(call)
    return await call.run(lambda: _published(call.tenant, [record_in(body, Erase)], wait))


@router.post("/confirm", **documented(ref(Confirmation), ref(Confirm)))
async def confirm(call: Calling) -> Response:
    """Wait for receipts, and tell what became of each."""
    body = await read_body(call)

    def work() -> Response:
        asked = record_in(body, Confirm)
        outcomes = call.tenant.confirm(asked.space, asked.after, asked.deadline_ms / 1000)
        return answer(Confirmation(space=asked.space, outcomes=outcomes))

    return await call.run(work)


@router.post("/admit", **documented(ref(Bundle), ref(Request), also=[("default", "An error bundle, or a failure.")]))
async def admit(call: Calling) -> Response:
    """Ask for one bundle. An error bundle comes with the status of its code."""
    body = await read_body(call)

    def work() -> Response:
        bundle = call.tenant.ask(record_in(body, Request))
        return answer(bundle, status_of(bundle.error))

    return await call.run(work)


@router.post("/watch", **documented(ref(Bundle), ref(Watch), media=EVENTS))
async def watch(call: Calling) -> Response:
    """A `bundle` event at once, and another whenever its content would differ, for as long as the call is open."""
    body = await read_body(call)
    return EventStream(call, "bundle", lambda: call.tenant.watch(record_in(body, Watch)))


@router.post("/step", **documented(ref(Step), ref(StepCall)))
async def step(call: Calling) -> Response:
    """Publish what is new in a provider's request, and give back a request that is ready to send."""
    body, client = await read_body(call), call.gateway.stepping_client(call.tenant)
    return await call.run(lambda: answer(client.step(**dict(model_in(body, StepCall)))))


@router.post("/recall", **documented(ref(Recalled), ref(RecallCall)))
async def recall(call: Calling) -> Response:
    """Answer the model's call of `forebay_recall`."""
    body, client = await read_body(call), call.gateway.stepping_client(call.tenant)
    return await call.run(lambda: answer(Recalled(text=client.recall(**model_in(body, RecallCall).model_dump()))))


def _published(tenant: Tenant, events: list[Event], wait: bool) -> Response:
    receipts = tuple(tenant.publish(events))
    if not wait:
        return answer(Published(receipts=receipts), 202)
    by_space: dict[str, list[str]] = {}
    for event, receipt in zip(events, receipts, strict=True):
        by_space.setdefault(event.space, []).append(receipt)
    end = monotonic() + DEFAULT_DEADLINE_MS / 1000
    try:
        known = {space: tenant.confirm(space, own, max(end - monotonic(), 0.1)) for space, own in by_space.items()}
        outcomes = tuple(known[event.space][receipt] for event, receipt in zip(events, receipts, strict=True))
    except Unavailable:  # They were sent all the same, and the caller needs their receipts.
        outcomes = (Outcome(status="pending"),) * len(events)
    error = next((outcome.error for outcome in outcomes if outcome.error), None)
    is_pending = not error and any(outcome.status == "pending" for outcome in outcomes)
    return answer(Published(receipts=receipts, outcomes=outcomes, error=error), 202 if is_pending else status_of(error))
