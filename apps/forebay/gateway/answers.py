"""What the gateway answers with, and the HTTP status of each error."""

import logging
import math
import traceback
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field
from starlette.responses import Response

from forebay.gateway.limits import Throttled
from forebay.gateway.tokens import Grant
from forebay.schemas.bundle import Problem
from forebay.schemas.codec import encode_output
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import ForebayError, Refused, SetupError
from forebay.schemas.fields import Model
from forebay.schemas.outputs import Outcome

log = logging.getLogger("forebay.gateway")
JSON = "application/json"
STATUS = {
    ErrorCode.INVALID_RECORD: 400,
    ErrorCode.FORBIDDEN: 403,
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.SCOPE_CHANGE: 409,
    ErrorCode.VERSION_CONFLICT: 409,
    ErrorCode.DEPENDENCY_REJECTED: 409,
    ErrorCode.INTERNAL: 500,
    ErrorCode.TABLES_NOT_READY: 503,
    ErrorCode.OVERLOADED: 503,
    ErrorCode.UNAVAILABLE: 503,
    ErrorCode.DEADLINE_EXCEEDED: 504,
}


class Failure(Model):
    """The call failed."""

    type: Literal["error"] = "error"
    error: Problem


class Published(Model):
    """The events cannot be lost."""

    type: Literal["published"] = "published"
    receipts: tuple[str, ...] = Field(description="One for each event, in order. A request's `after` takes them.")
    outcomes: tuple[Outcome, ...] | None = Field(None, description="In the same order, if the call waited.")
    error: Problem | None = Field(None, description="The first refusal among the outcomes.")


class Access(Model):
    """Who the caller is."""

    grant: Grant
    prefix: str = Field(description="What operators see before the task names and request ids of this token.")
    has_tokens: bool


class Health(Model):
    status: Literal["ok"] = "ok"


class HttpRefusal(Refused):
    """A refusal for which HTTP has a status of its own."""

    def __init__(self, status: int, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.status = status


def status_of(problem: Problem | None) -> int:
    return STATUS.get(problem.code, 422) if problem else 200


def answer(body: BaseModel | Sequence[BaseModel], status: int = 200) -> Response:
    raw = encode_output(body) if isinstance(body, BaseModel) else b"[%b]" % b",".join(map(encode_output, body))
    return Response(raw + b"\n", status, media_type=JSON)


def failure_of(error: Exception) -> Failure:
    if isinstance(error, ForebayError):
        return Failure(error=error.problem)
    if isinstance(error, SetupError):
        log.error("the gateway cannot serve: %s", error)
        return Failure(error=Problem(code=ErrorCode.UNAVAILABLE, message="the gateway is not set up; see its log"))
    # An exception's own message may quote a candidate.
    log.error("%s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return Failure(error=Problem(code=ErrorCode.INTERNAL, message="the gateway failed; its log has the place"))


def answer_error(error: Exception) -> Response:
    failure = failure_of(error)
    response = answer(failure, error.status if isinstance(error, HttpRefusal) else status_of(failure.error))
    if isinstance(error, Throttled):
        response.status_code = 429
        response.headers["Retry-After"] = str(math.ceil(error.seconds))
    elif response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
