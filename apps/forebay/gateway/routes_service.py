"""The routes about the service itself."""

import asyncio

from fastapi import APIRouter, Request
from prometheus_client import generate_latest
from starlette.responses import Response

from forebay.gateway.answers import Access, Health, answer
from forebay.gateway.heartbeat import Heartbeat, heartbeat
from forebay.gateway.openapi import documented, ref
from forebay.gateway.state import Calling
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import ForebayError, Unavailable
from forebay.schemas.reports import PipelineStatus

router = APIRouter(tags=["service"])
_HEALTH_SECONDS = 3


@router.get("/health", **documented(ref(Health)))
async def health(request: Request) -> Response:
    """200 when Kafka can be reached, and 503 when not. It takes no token."""
    try:
        await asyncio.wait_for(request.app.state.gateway.status(), _HEALTH_SECONDS)
    except (ForebayError, TimeoutError):  # The cause names servers, and the caller may be anybody.
        raise Unavailable(ErrorCode.UNAVAILABLE, "the pipeline cannot be reached; /v1/status has the cause") from None
    return answer(Health())


@router.get("/v1/status", **documented(ref(PipelineStatus)))
async def status(call: Calling) -> Response:
    """Each role's lag, each partition's state, and the number of dead letters."""
    call.tenant.need_overview()
    return answer(await call.gateway.status())


@router.get("/v1/heartbeat", name="heartbeat", **documented(ref(Heartbeat)))
async def read_heartbeat(call: Calling) -> Response:
    """Whether a request would be answered right now. Any token may ask."""
    return answer(await heartbeat(call.gateway.round_trip(), call.gateway.status()))


@router.get("/v1/access", **documented(ref(Access)))
async def access(call: Calling) -> Response:
    """What the caller's token is granted."""
    has_tokens = call.gateway.keyring is not None
    return answer(Access(grant=call.tenant.grant, prefix=call.tenant.token_scope.prefix, has_tokens=has_tokens))


@router.get("/metrics", **documented({"type": "string"}, media="text/plain"))
async def metrics(call: Calling) -> Response:
    """This gateway's Prometheus metrics."""
    call.tenant.need_overview()
    return Response(generate_latest(call.gateway.metrics.registry), media_type="text/plain; version=0.0.4")
