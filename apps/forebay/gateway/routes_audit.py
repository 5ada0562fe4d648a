"""The routes that follow the pipeline and explain what it did. Names go in the query, where any character may stand."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from forebay.client.backend import Selection
from forebay.gateway.answers import answer
from forebay.gateway.bodies import ReplayOrder, read_body, replay_order_in
from forebay.gateway.openapi import ANY_EVENT, array, documented, ref
from forebay.gateway.state import Calling
from forebay.gateway.streaming import EVENTS, LINES, EventStream, json_lines
from forebay.schemas.bundle import Bundle
from forebay.schemas.codec import encode, encode_output
from forebay.schemas.outputs import DeadLetter, Verdict
from forebay.schemas.reports import Explanation, Funnel, History, Remembered, Replayed

router = APIRouter(prefix="/v1", tags=["audit"])
Name = Annotated[str, Query(min_length=1)]
Space = Annotated[str | None, Query(min_length=1, description="By default, every space of the token.")]
FromStart = Annotated[bool, Query(description="Begin with the oldest that is kept, instead of now.")]


@router.get("/bundles", **documented(ref(Bundle), media=EVENTS))
async def bundles(call: Calling, space: Space = None, from_start: FromStart = False) -> Response:
    """A `bundle` event for each answered request."""
    return EventStream(call, "bundle", lambda: call.tenant.bundles(space, from_start))


@router.get("/verdicts", **documented(ref(Verdict), media=EVENTS))
async def verdicts(call: Calling, space: Space = None, from_start: FromStart = False) -> Response:
    """A `verdict` event for each decision of the write gate."""
    return EventStream(call, "verdict", lambda: call.tenant.verdicts(space, from_start))


@router.get("/graduates", **documented(ref(Remembered), media=EVENTS))
async def graduates(call: Calling, space: Space = None, from_start: FromStart = False) -> Response:
    """A `graduate` event, with the content, for each item that becomes memory."""
    return EventStream(call, "graduate", lambda: call.tenant.graduates(space, from_start))


@router.get("/explain", **documented(ref(Explanation)))
async def explain(
    call: Calling,
    request: Name,
    space: Space = None,
    candidate: Annotated[str | None, Query(min_length=1, description="By default, all that the bundle lists.")] = None,
    answer_id: Annotated[
        str | None,
        Query(alias="answer", min_length=1, description="An answer's id or a bundle's hash. By default, the latest."),
    ] = None,
) -> Response:
    """Why candidates entered a past bundle, or did not."""
    return await call.run(lambda: answer(call.tenant.why(space, request, candidate, answer_id)))


@router.get("/history", **documented(ref(History)))
async def history(call: Calling, candidate: Name, space: Space = None) -> Response:
    """A candidate's versions, its verdicts and the bundles that carried it."""
    return await call.run(lambda: answer(call.tenant.history(space, candidate)))


@router.get("/funnel", **documented(array(ref(Funnel))))
async def funnel(call: Calling, space: Space = None) -> Response:
    """For each space: what was remembered, shortlisted, admitted, used, helpful and stale."""
    return await call.run(lambda: answer(call.tenant.funnels(space)))


@router.get("/reviews", **documented(array(ref(Remembered))))
async def reviews(call: Calling, space: Space = None) -> Response:
    """What the write gate holds. Publish a `review` event to decide."""
    return await call.run(lambda: answer(call.tenant.reviews(space)))


@router.post("/replay", **documented(ref(Replayed), ref(ReplayOrder), media=LINES))
async def replay(call: Calling) -> Response:
    """Verify past bundles, or try another policy on them."""
    body = await read_body(call)
    order = await call.run(lambda: replay_order_in(body))
    selection = Selection(order.space, order.request, order.since, order.until)
    return await json_lines(call, lambda: call.tenant.replay(selection, order.policy), encode_output)


@router.get("/export", **documented(ANY_EVENT, media=LINES))
async def export(call: Calling, space: Name, with_erasures: bool = False) -> Response:
    """A space as events that /v1/events takes back."""
    return await json_lines(call, lambda: call.tenant.export(space, with_erasures), encode)


@router.get("/dead-letters", **documented(ref(DeadLetter), media=LINES))
async def dead_letters(call: Calling, space: Space = None) -> Response:
    """Refused records, each with its cause."""
    return await json_lines(call, lambda: call.tenant.dead_letters(space), encode_output)
