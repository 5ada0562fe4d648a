"""What a run's model has been shown, and by whom. That decides what its notes may say without a review."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from forebay.client import Step
from forebay.core.formats import Message, Pairing, Sealed, Text, as_text, calls_in, read_message, results_in
from forebay.integrations.model_call import ModelCall

NOTE_TOOLS = ("remember", "forget")
# The write gate takes a parent that it does not know to be from outside.
UNKNOWN_PARENT = "unpublished-output"
_OUTSIDE_SOURCES = ("retrieval", "file", "tool")


@dataclass
class Evidence:
    """The texts of a transcript that the user said, and those that came from outside."""

    said: list[str] = field(default_factory=list)
    outside: list[str] = field(default_factory=list)


def evidence_in(call: ModelCall, step: Step | None) -> Evidence:
    """A turn counts as said only if the step showed it, so that a note cannot bring an erased turn back."""
    messages = list(map(read_message, call.request[call.key]))
    shown, results = set(step.sources if step else range(len(messages))), set(_outside_results(messages))
    found, follows_result = Evidence(), False
    for at, message in enumerate(messages):
        # Frameworks pass on a tool's attachments and messages in the user's voice, straight after its result.
        follows_result = bool(results_in(message.parts)) or (follows_result and message.role != "assistant")
        is_hosted = any(isinstance(part, Sealed) and not part.is_reasoning for part in message.parts)
        if at in results or at in call.summaries or is_hosted or (message.role == "user" and follows_result):
            found.outside.append(as_text(message.parts))
        elif message.role == "user" and at in shown and at not in call.feedback:
            found.said.append("\n\n".join(part.text for part in message.parts if isinstance(part, Text)))
    return found


def outside_parents(call: ModelCall, step: Step | None) -> list[str]:
    """The ids of the results and documents that the model is shown, or a stand-in where they have none."""
    # A hosted tool runs within the model's answer, so its output can come before a note and never be seen here.
    hosted = [UNKNOWN_PARENT] if any(tool.get("type") != "function" for tool in call.request.get("tools", ())) else []
    if step is None:
        return [UNKNOWN_PARENT] if evidence_in(call, None).outside else hosted
    bundle = step.bundle
    assert bundle.origins and bundle.messages is not None
    places = _outside_results(list(map(read_message, bundle.messages)))
    shown = {id for at in places for id in bundle.origins.messages[at][:1]} | set(bundle.origins.as_data)
    return [*hosted, *(item.id for item in bundle.items if item.id in shown and item.source in _OUTSIDE_SOURCES)]


def _outside_results(messages: list[Message]) -> Iterator[int]:
    """The places of all results but those of `remember` and `forget`."""
    pairing = Pairing()
    for at, message in enumerate(messages):
        for call in map(pairing.answer, results_in(message.parts)):
            if call is None or calls_in(messages[call[0]].parts)[call[1]].name not in NOTE_TOOLS:
                yield at
        pairing.expect(at, message)
