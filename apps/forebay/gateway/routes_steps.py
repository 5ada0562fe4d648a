"""The step call and its recall, for agents that are not written in Python."""

from fastapi import APIRouter
from starlette.responses import Response

from forebay.gateway.answers import answer
from forebay.gateway.bodies import model_in, read_body
from forebay.gateway.openapi import documented, ref
from forebay.gateway.state import Calling
from forebay.gateway.step_calls import RecallCall, Recalled, StepCall
from forebay.schemas.step import Step

router = APIRouter(prefix="/v1", tags=["agents"])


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
