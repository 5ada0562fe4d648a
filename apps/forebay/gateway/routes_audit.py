"""The routes that follow the pipeline and explain what it did. Names go in the query, where any character may stand."""

from collections.abc import Iterator
from typing import Annotated, Any, get_args, get_origin

from fastapi import APIRouter, params
from starlette.responses import Response

from forebay.gateway.answers import JSON, answer
from forebay.gateway.bodies import model_in, query_in, read_body
from forebay.gateway.openapi import ANY_EVENT, array, documented, ref
from forebay.gateway.state import Calling
from forebay.gateway.streaming import EVENTS, LINES, EventStream, json_lines
from forebay.schemas.bundle import Bundle
from forebay.schemas.codec import encode, encode_output
from forebay.schemas.outputs import Verdict
from forebay.schemas.queries import QUERIES, Export, Query
from forebay.schemas.reports import Remembered

router = APIRouter(prefix="/v1", tags=["audit"])
Space = Annotated[str | None, params.Query(min_length=1, description="By default, every space of the token.")]
FromStart = Annotated[bool, params.Query(description="Begin with the oldest that is kept, instead of now.")]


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
    router.add_api_route(
        f"/{kind.path}", route, methods=[kind.method], name=name, description=kind.__doc__, **described
    )


for each in QUERIES:
    _add_route(each)
