"""The steps of a turn whose conversation was erased. They are taken in this process, so that nothing is stored."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from forebay.client.blocking import Client
from forebay.client.transports.local import LocalBackend
from forebay.ingest.bodies import Body
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused
from forebay.schemas.step import Step
from forebay.streams.settings import Settings

if TYPE_CHECKING:
    from forebay.client.stepping import StepOptions

_ERASED_TURN = {"role": "user", "content": "[The earlier turns were erased.]"}
_WARNING = "the conversation was erased, so nothing of this turn is stored or recalled"
# The options that name something which only the workers may have, by the refusal that says so.
_CONFIGURED = {ErrorCode.UNKNOWN_POLICY: "policy", ErrorCode.UNKNOWN_TOKENIZER: "tokenizer"}


def step_after_erasure(
    settings: Settings, space: str, request: Mapping[str, Any], body: Body, start: int, options: "StepOptions"
) -> Step:
    """Go on from the instructions and the messages from `start`, which came after the erasure."""
    messages, given = body.messages, body.given
    leading, first = messages.leading - messages.apart, start - messages.apart
    gap = [] if start < len(messages) and messages.is_users(start) else [_ERASED_TURN]
    # For each message that is left, its place in the caller's list.
    places = [*range(leading), *(None for _ in gap), *range(first, len(given))]
    rest = {**request, "input" if "input" in request else "messages": [*given[:leading], *gap, *given[first:]]}
    pinned = {*options.pin_messages, *(at + len(given) for at in options.pin_messages if at < 0)}
    pins = [at for at, place in enumerate(places) if place in pinned]

    named: dict[str, Any] = {key: options.fields.get(key) for key in _CONFIGURED.values()}
    step, warnings = None, [_WARNING]
    with Client(LocalBackend(settings.model_copy(update={"encoder": "none"}))) as scratch:
        while step is None:
            try:
                step = scratch.step(
                    space,
                    "erased",
                    rest,
                    options.budget,
                    format=body.format,
                    query=options.query,
                    pin_tools=options.pin_tools,
                    pin_messages=pins,
                    **named,
                )
            except Refused as refusal:
                if not named.get(key := _CONFIGURED.get(refusal.code, "")):
                    raise
                warnings.append(f"this process lacks the {key} {named.pop(key)!r}, so its default was used")

    sources = tuple(None if source is None else places[source] for source in step.sources)
    altered = tuple(sorted({*step.altered, *(at for at, source in enumerate(sources) if source is None)}))
    bundle = step.bundle.model_copy(update={"warnings": (*step.bundle.warnings, *warnings)})
    changes = {"sources": sources, "altered": altered, "is_changed": True, "is_erased": True, "bundle": bundle}
    return step.model_copy(update=changes)
