"""Whether the pipeline answers right now.

Kafka counts a frozen worker as a member until its session ends, so lag and membership alone can look well. A heartbeat
is a real round trip: a `confirm` of no receipts, which passes through Kafka, an admission worker and Redis.
"""

import asyncio
from collections.abc import Awaitable

from pydantic import Field

from forebay.schemas.errors import ForebayError
from forebay.schemas.fields import Model
from forebay.schemas.reports import PipelineStatus

SPACE = "forebay-heartbeat"
DEADLINE_SECONDS = 2.5
_PATIENCE_SECONDS = 3.5


class Heartbeat(Model):
    problem: str | None = Field(None, description="Absent while the pipeline answers and every role has a worker.")


async def heartbeat(round_trip: Awaitable[object], status: Awaitable[PipelineStatus]) -> Heartbeat:
    """Check whether the pipeline answers. Any token may ask, so the result names no server and counts no traffic."""
    trip, state = await asyncio.gather(
        asyncio.wait_for(round_trip, _PATIENCE_SECONDS),
        asyncio.wait_for(status, _PATIENCE_SECONDS),
        return_exceptions=True,
    )
    for result in (trip, state):
        if isinstance(result, BaseException) and not isinstance(result, ForebayError | TimeoutError):
            raise result
    return Heartbeat(problem=_problem(not isinstance(trip, BaseException), state))


def _problem(has_answered: bool, status: PipelineStatus | BaseException) -> str | None:
    if isinstance(status, BaseException):
        return None if has_answered else "The pipeline does not answer: Kafka or Redis cannot be reached."
    if idle := [role for role, state in status.roles.items() if not state.workers]:
        return f"No worker runs these roles: {', '.join(idle)}."
    if status.problem or not all(partition.ready for partition in status.partitions):
        return "The tables in Redis are not ready."
    return None if has_answered else "The admission worker does not answer."
