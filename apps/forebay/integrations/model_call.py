"""What a framework is about to send to its model."""

from collections.abc import Collection
from dataclasses import dataclass

from forebay.core.formats import CHAT, RESPONSES, Json


@dataclass(frozen=True)
class ModelCall:
    """One call of a model. `request` is the body of a Chat or a Responses request."""

    request: Json
    pin_tools: Collection[str] = ()
    pin_messages: Collection[int] = ()
    can_recall: bool = False
    # The places of what the framework wrote in the user's voice: its feedback, and its summaries of earlier turns.
    feedback: Collection[int] = ()
    summaries: Collection[int] = ()

    @property
    def key(self) -> str:
        return "input" if "input" in self.request else "messages"

    @property
    def format(self) -> str:
        return RESPONSES if "input" in self.request else CHAT

    @property
    def first_turn(self) -> Json | None:
        """The first message that is not an instruction, which tells the conversations of a run apart."""
        return next((turn for turn in self.request[self.key] if turn.get("role") not in ("system", "developer")), None)
