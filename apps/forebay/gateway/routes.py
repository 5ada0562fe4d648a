"""The routes: those that agents call, those that explain the pipeline, and those about the service itself."""

import asyncio
from collections.abc import Iterator
from time import monotonic
from typing import Annotated, Any, get_args, get_origin

from fastapi import APIRouter, params
from fastapi import Request as HttpRequest
from prometheus_client import generate_latest
from starlette.responses import Response

from forebay.gateway.answers import JSON, Access, Health, Published, answer, status_of
from forebay.gateway.bodies import RecallCall, Recalled, StepCall, events_in, model_in, query_in, read_body, record_in
from forebay.gateway.heartbeat import Heartbeat, heartbeat
from forebay.gateway.openapi import ANY_EVENT, array, documented, ref
from forebay.gateway.state import Calling
from forebay.gateway.streaming import EVENTS, LINES, EventStream, json_lines
from forebay.gateway.tenant import Tenant
from forebay.schemas.bundle import Bundle, Step
from forebay.schemas.codec import encode, encode_output
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import ForebayError, Unavailable
from forebay.schemas.events import Erase, Event, Watch
from forebay.schemas.limits import DEFAULT_DEADLINE_MS
from forebay.schemas.outputs import Confirmation, MemoryChange, Outcome, Verdict
from forebay.schemas.queries import QUERIES, Export, Query
from forebay.schemas.reports import PipelineStatus, Remembered
from forebay.schemas.request import Confirm, Request

agents = APIRouter(prefix="/v1", tags=["agents"])
Wait = Annotated[
    bool, params.Query(description="Answer only once the events are applied, so that any later request sees them.")
]
_UNSETTLED = [
    ("202", "Sent, and not known to be applied yet."),
    ("403", "The token may not do this. With `receipts`, it was the pipeline that refused an event."),
    ("default", "An event was refused, or the call failed."),
]
audit = APIRouter(prefix="/v1", tags=["audit"])
Space = Annotated[str | None, params.Query(min_length=1, description="By default, every space of the token.")]
FromStart = Annotated[bool, params.Query(description="Begin with the oldest that is kept, instead of now.")]
service = APIRouter(tags=["service"])
_HEALTH_SECONDS = 3


@agents.post("/events", **documented(ref(Published), {"oneOf": [ANY_EVENT, array(ANY_EVENT)]}, also=_UNSETTLED))
async def publish(call: Calling, wait: Wait = True) -> Response:
    """Publish one event, an array of them, or JSON Lines, in order. If any is malformed or forbidden, none is sent."""
    body = await read_body(call)
    return await call.run(lambda: _published(call.tenant, events_in(body), wait))


@agents.post("/erase", **documented(ref(Published), ref(Erase), also=_UNSETTLED))
async def erase(call: Calling, wait: Wait = True) -> Response:
    """Destroy one candidate, all that carries some labels, or a whole space."""
    body = await read_body(call)
    return await call.run(lambda: _published(call.tenant, [record_in(body, Erase)], wait))


@agents.post("/confirm", **documented(ref(Confirmation), ref(Confirm)))
async def confirm(call: Calling) -> Response:
    """Wait for receipts, and tell what became of each."""
    body = await read_body(call)

    def work() -> Response:
        asked = record_in(body, Confirm)
        outcomes = call.tenant.confirm(asked.space, asked.after, asked.deadline_ms / 1000)
        return answer(Confirmation(space=asked.space, outcomes=outcomes))

    return await call.run(work)


@agents.post("/admit", **documented(ref(Bundle), ref(Request), also=[("default", "An error bundle, or a failure.")]))
async def admit(call: Calling) -> Response:
    """Ask for one bundle. An error bundle comes with the status of its code."""
    body = await read_body(call)

    def work() -> Response:
        bundle = call.tenant.ask(record_in(body, Request))
        return answer(bundle, status_of(bundle.error))

    return await call.run(work)


@agents.post("/watch", **documented(ref(Bundle), ref(Watch), media=EVENTS))
async def watch(call: Calling) -> Response:
    """A `bundle` event at once, and another whenever its content would differ, for as long as the call is open."""
    body = await read_body(call)
    return EventStream(call, "bundle", lambda: call.tenant.watch(record_in(body, Watch)))


@agents.post("/step", **documented(ref(Step), ref(StepCall)))
async def step(call: Calling) -> Response:
    """Publish what is new in a provider's request, and give back a request that is ready to send."""
    body, client = await read_body(call), call.gateway.stepping_client(call.tenant)
    return await call.run(lambda: answer(client.step(**dict(model_in(body, StepCall)))))


@agents.post("/recall", **documented(ref(Recalled), ref(RecallCall)))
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


@audit.get("/bundles", **documented(ref(Bundle), media=EVENTS))
async def bundles(call: Calling, space: Space = None, from_start: FromStart = False) -> Response:
    """A `bundle` event for each answered request."""
    return EventStream(call, "bundle", lambda: call.tenant.bundles(space, from_start))


@audit.get("/verdicts", **documented(ref(Verdict), media=EVENTS))
async def verdicts(call: Calling, space: Space = None, from_start: FromStart = False) -> Response:
    """A `verdict` event for each decision of the write gate."""
    return EventStream(call, "verdict", lambda: call.tenant.verdicts(space, from_start))


@audit.get("/graduates", **documented(ref(Remembered), media=EVENTS))
async def graduates(call: Calling, space: Space = None, from_start: FromStart = False) -> Response:
    """A `graduate` event, with the content, for each item that becomes memory."""
    return EventStream(call, "graduate", lambda: call.tenant.graduates(space, from_start))


@audit.get("/memory-changes", **documented(ref(MemoryChange), media=EVENTS))
async def memory_changes(call: Calling, space: Space = None, from_start: FromStart = False) -> Response:
    """A `memory_change` event, with the present content, for each memory that is stored or withdrawn."""
    return EventStream(call, "memory_change", lambda: call.tenant.memory_changes(space, from_start))


def _add_route(kind: type[Query[Any]]) -> None:
    """Serve a query. One that gives an iterator is answered as JSON Lines."""
    result = kind.result_type()
    gives = ANY_EVENT if kind is Export else ref(*get_args(result) or [result])
    is_stream, has_body = get_origin(result) is Iterator, kind.method == "POST"

    async def route(call: Calling) -> Response:
        body = await read_body(call) if has_body else b""

        def read() -> Any:
            query = model_in(body.strip() or b"{}", kind) if has_body else query_in(call.request.query_params, kind)
            return call.tenant.read(query)

        if is_stream:
            return await json_lines(call, read, encode if kind is Export else encode_output)
        return await call.run(lambda: answer(read()))

    described = documented(
        array(gives) if get_origin(result) is list else gives,
        ref(kind) if has_body else None,
        media=LINES if is_stream else JSON,
        query=None if has_body else kind,
    )
    name = kind.path.replace("-", "_")
    audit.add_api_route(f"/{kind.path}", route, methods=[kind.method], name=name, description=kind.__doc__, **described)


for each in QUERIES:
    _add_route(each)


@service.get("/health", **documented(ref(Health)))
async def health(request: HttpRequest) -> Response:
    """200 when Kafka can be reached, and 503 when not. It takes no token."""
    try:
        await asyncio.wait_for(request.app.state.gateway.status(), _HEALTH_SECONDS)
    except (ForebayError, TimeoutError):  # The cause names servers, and the caller may be anybody.
        raise Unavailable(ErrorCode.UNAVAILABLE, "the pipeline cannot be reached; /v1/status has the cause") from None
    return answer(Health())


@service.get("/v1/status", **documented(ref(PipelineStatus)))
async def status(call: Calling) -> Response:
    """Each role's lag, each partition's state, and the number of dead letters."""
    call.tenant.need_overview()
    return answer(await call.gateway.status())


@service.get("/v1/heartbeat", name="heartbeat", **documented(ref(Heartbeat)))
async def read_heartbeat(call: Calling) -> Response:
    """Whether a request would be answered right now. Any token may ask."""
    return answer(await heartbeat(call.gateway.round_trip(), call.gateway.status()))


@service.get("/v1/access", **documented(ref(Access)))
async def access(call: Calling) -> Response:
    """What the caller's token is granted."""
    has_tokens = call.gateway.keyring is not None
    return answer(Access(grant=call.tenant.grant, prefix=call.tenant.token_scope.prefix, has_tokens=has_tokens))


@service.get("/metrics", **documented({"type": "string"}, media="text/plain"))
async def metrics(call: Calling) -> Response:
    """This gateway's Prometheus metrics."""
    call.tenant.need_overview()
    return Response(generate_latest(call.gateway.metrics.registry), media_type="text/plain; version=0.0.4")
