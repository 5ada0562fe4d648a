"""Recognises the conversation that a request continues. All of this runs on the event loop, so it needs no lock.

A wrong guess costs a cache miss and nothing more: the step call sends only what the request's own transcript holds.
"""

from collections import OrderedDict
from dataclasses import dataclass, field
from secrets import token_hex

from forebay.proxy.callers import Caller
from forebay.proxy.hidden_recalls import HiddenRecalls
from forebay.proxy.transcripts import RequestTranscript

# Forgetting one conversation means an erasure, so they are forgotten in batches.
_SHARE_FORGOTTEN = 0.1
_NAME_CHARS = 100


@dataclass(eq=False)
class Conversation:
    caller: Caller
    format: str
    name: str
    instruction_digests: tuple[str, ...] = ()
    digests: tuple[str, ...] = ()
    # The marks of the replies to its latest request. Retries and twins may have had several.
    replies: set[str] = field(default_factory=set)
    recalls: HiddenRecalls = field(default_factory=HiddenRecalls)
    steps: int = 0
    calls_in_progress: int = 0
    # By model, a lower budget that was learnt from a context-length error.
    ceilings: dict[str, int] = field(default_factory=dict)

    @property
    def is_named_by_caller(self) -> bool:
        return self.name == self.caller.task

    def rename(self) -> None:
        self.name = f"{(self.caller.task or 'chat')[:_NAME_CHARS]}-{token_hex(6)}"

    def note_reply(self, transcript: RequestTranscript, mark: str) -> None:
        if transcript.digests == self.digests:
            self.replies.add(mark)


class Conversations:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        # Each has its caller's key, and the least recently used is first.
        self._all: OrderedDict[Conversation, bytes] = OrderedDict()

    def __len__(self) -> int:
        return len(self._all)

    def recognise(self, caller: Caller, transcript: RequestTranscript) -> Conversation:
        key, format = caller.key, transcript.format.name
        own = [each for each, owner in reversed(self._all.items()) if owner == key and each.caller.task == caller.task]
        known = [each for each in own if each.format == format]
        conversation = (
            _extended(known, transcript)
            or _edited(known, transcript)
            or _rewound(known, transcript)
            or _named(known, transcript)
        )
        if conversation is None:
            conversation = Conversation(caller, format, caller.task or "")
            if caller.task is None or any(each.is_named_by_caller for each in own):
                conversation.rename()
            conversation.recalls.inherit((each.recalls for each in known), transcript)
        if conversation.digests != transcript.digests:
            conversation.replies = set()
            conversation.steps += 1
        conversation.caller = caller
        conversation.instruction_digests, conversation.digests = transcript.instruction_digests, transcript.digests
        self._all[conversation] = key
        self._all.move_to_end(conversation)
        return conversation

    def end(self, conversation: Conversation) -> list[Conversation]:
        """Forget it, and all the others under its task's name. Gives those that were forgotten."""
        key, task = conversation.caller.key, conversation.caller.task
        named = [each for each, owner in self._all.items() if task and owner == key and each.caller.task == task]
        return self._forget(named or [conversation])

    def evict(self) -> list[Conversation]:
        """Past the limit, forget the idle conversations that were used least recently, and give them."""
        if (excess := len(self._all) - self._limit) <= 0:
            return []
        idle = [each for each in self._all if not each.calls_in_progress]
        return self._forget(idle[: excess + int(self._limit * _SHARE_FORGOTTEN)])

    def _forget(self, conversations: list[Conversation]) -> list[Conversation]:
        for each in conversations:
            self._all.pop(each, None)
        return conversations


def _extended(known: list[Conversation], transcript: RequestTranscript) -> Conversation | None:
    """Find the conversation whose last request this one repeats or appends to."""

    def is_extended(each: Conversation) -> bool:
        count = len(each.digests)
        if each.digests[-1:] != transcript.digests[count - 1 : count] or each.digests != transcript.digests[:count]:
            return False
        # Two agents may get the same first message. A system prompt may also change within one conversation.
        return each.instruction_digests == transcript.instruction_digests or transcript.last_reply_mark in each.replies

    return max(filter(is_extended, known), key=lambda each: len(each.digests), default=None)


def _edited(known: list[Conversation], transcript: RequestTranscript) -> Conversation | None:
    """Find the conversation whose last reply this request holds, although earlier turns were changed or dropped."""
    answered = (each for each in known if transcript.last_reply_mark in each.replies)
    turns = set(transcript.digests)
    return next((each for each in answered if 2 * sum(d in turns for d in each.digests) >= len(each.digests)), None)


def _rewound(known: list[Conversation], transcript: RequestTranscript) -> Conversation | None:
    """The request differs from a conversation's last one only in the final turn, as after a side question.

    Separate conversations often open alike, with a greeting or with examples, so this needs a longer history.
    """
    for each in known:
        shared = each.digests[:-1]
        if each.steps > 2 and not each.calls_in_progress and shared and transcript.digests[: len(shared)] == shared:
            return each
    return None


def _named(known: list[Conversation], transcript: RequestTranscript) -> Conversation | None:
    """Find the conversation that the task header names. Another agent with the same header does not match it."""
    for each in known:
        is_alike = each.instruction_digests == transcript.instruction_digests
        if each.is_named_by_caller and is_alike and not each.calls_in_progress:
            return each
    return None
