"""The calls of `forebay_recall` that a client never saw. They go back into its later requests, where they happened."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from forebay.core.formats import Json, copy_cache_mark
from forebay.proxy.transcripts import RequestTranscript, mark_of

_KEPT = 64


@dataclass(frozen=True)
class HiddenRecall:
    """The recall calls and results that came between a request and the reply that its client got."""

    # The digests of the request's turns, and the mark of the reply as the client has it.
    after: tuple[str, ...]
    mark: str
    # The replies that only recalled, each with its results.
    earlier: list[Json]
    # The last reply as the model gave it, if the client's copy differs, and the results of the recalls in it.
    reply: list[Json] | None
    results: dict[str, str]


class HiddenRecalls:
    def __init__(self) -> None:
        self._kept: deque[HiddenRecall] = deque(maxlen=_KEPT)

    def add(self, recall: HiddenRecall) -> None:
        self._kept.append(recall)

    def inherit(self, others: Iterable["HiddenRecalls"], transcript: RequestTranscript) -> None:
        """Copy the recalls in the history that a new branch shares with other conversations."""
        shared = (
            each for other in others for each in other._kept if each.after == transcript.digests[: len(each.after)]
        )
        self._kept.extend({id(each): each for each in shared}.values())

    def restore(self, transcript: RequestTranscript) -> list[Any] | None:
        """The turns as the model saw them, or None if they are the client's own."""
        places = {at: each for each in self._kept if (at := _place_of(each, transcript)) is not None}
        turns = list(transcript.turns)
        for at, recall in sorted(places.items(), reverse=True):
            own = transcript.reply_at(at)
            reply = [*recall.reply[:-1], copy_cache_mark(own[-1], recall.reply[-1])] if recall.reply else own
            later = transcript.format.with_results(reply, recall.results, turns[at + len(own) :])
            turns[at:] = [*recall.earlier, *reply, *later]
        return turns if places else None


def _place_of(recall: HiddenRecall, transcript: RequestTranscript) -> int | None:
    """Where the reply stands now. The agent may have dropped old turns, or a reminder that ended its request."""
    count, digests = len(recall.after), transcript.digests
    moved = (at + 1 for at in reversed(range(min(count, len(digests)))) if digests[at] == recall.after[-1])
    for at in (count, *moved, count - 1):
        if (reply := transcript.reply_at(at)) and mark_of(reply) == recall.mark:
            return at
    return None
