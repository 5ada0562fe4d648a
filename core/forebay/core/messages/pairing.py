"""Which call a result answers, and which messages make one answer of the model."""

from collections import deque
from collections.abc import Hashable

from forebay.core.messages.parts import RESPONSES, Call, Message, Result, Sealed, calls_in


class Pairing:
    """Matches results to calls. Give it the messages in order, each with a number. `scope` separates conversations."""

    def __init__(self) -> None:
        self._awaited: dict[tuple[Hashable, str], deque[tuple[int, int]]] = {}
        self._opened: dict[tuple[Hashable, str], int] = {}

    def expect(self, number: int, message: Message, scope: Hashable = None) -> None:
        """Note the message's calls. An id that comes again in a later message is a new call."""
        for place, call in enumerate(calls_in(message.parts)):
            waiting = self._awaited.get((scope, call.id))
            if not waiting or waiting[-1][0] != number:
                waiting = self._awaited[scope, call.id] = deque()
            waiting.append((number, place))
            self._opened[scope, call.id] = number
        self._opened.update(((scope, id), number) for id in message.opens)

    def answer(self, result: Result, scope: Hashable = None) -> tuple[int, int] | None:
        """The number of the message whose call this answers, and the call's place there. A call is answered once."""
        waiting = self._awaited.get((scope, result.id))
        return waiting.popleft() if waiting else None

    def opener(self, id: str, scope: Hashable = None) -> int | None:
        """The number of the latest message that began the call, program or approval with this id."""
        return self._opened.get((scope, id))


def is_same_response(first: Message, second: Message) -> bool:
    """Whether two items belong to one answer. The Responses API splits answers, and wants them back together."""
    binds = any(isinstance(part, Call | Sealed) for part in second.parts)
    return (
        first.role == second.role == "assistant"
        and first.format == RESPONSES
        and (second.format == RESPONSES or not binds)
    )


def is_paused(exchange: list[Message]) -> bool:
    """Whether the provider is in the middle of this last answer, so that nothing may be added after it."""
    if not exchange or any(message.follows for message in exchange[:-1] if calls_in(message.parts)):
        return bool(exchange)  # A program on the provider's side made the call, and waits for just its result.
    last = exchange[-1]
    return last.role == "assistant" and bool(last.parts) and isinstance(last.parts[-1], Call | Sealed)
