"""Recognises the conversation that a request continues. All of this runs on the event loop, so it needs no lock.

A request is compared with the conversation's last one, and only its new turns are hashed. A wrong guess costs a cache
miss and nothing more: the step call sends only what the request's own transcript holds.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from secrets import token_hex

from forebay.proxy.budgets import Counting
from forebay.proxy.callers import Caller
from forebay.proxy.hidden_recalls import HiddenRecalls
from forebay.proxy.transcripts import Transcript
from forebay.proxy.usage import Baseline
from forebay.schemas.limits import MIB

_MOST_BYTES = 256 * MIB
_NAME_CHARS = 100
# Of the conversations that have one turn or reply in common, only so many of the latest are tried.
_MOST_TRIED = 32
_TURNS_WITHOUT_A_PAUSE = 500


@dataclass(eq=False)
class Conversation:
    caller: Caller
    name: str
    transcript: Transcript
    recalls: HiddenRecalls
    # The marks of the replies to its latest request. Retries and twins may have had several.
    replies: set[str] = field(default_factory=set)
    steps: int = 1
    calls_in_progress: int = 0
    counting: Counting = field(default_factory=Counting)
    baseline: Baseline = field(default_factory=Baseline)

    @property
    def is_named_by_caller(self) -> bool:
        return self.name == self.caller.task

    def rename(self) -> None:
        self.name = f"{(self.caller.task or 'chat')[:_NAME_CHARS]}-{token_hex(6)}"


class Conversations:
    def __init__(self, limit: int, most_bytes: int = _MOST_BYTES) -> None:
        self._limit, self._most_bytes, self._bytes = limit, most_bytes, 0
        # Each has its keys in `_index` and its size. The least recently used is first, here and in `_index`.
        self._all: OrderedDict[Conversation, tuple[set[Hashable], int]] = OrderedDict()
        self._index: dict[Hashable, dict[Conversation, None]] = {}

    def __len__(self) -> int:
        return len(self._all)

    async def enter(self, caller: Caller, transcript: Transcript, only_to_append: bool) -> tuple[Conversation, bool]:
        """Find or begin the request's conversation, which is busy until `leave`.

        Also tells whether the request only appends to the last one. With `only_to_append`, no other may join.
        """
        found, shared, is_continued = await self._find(caller, transcript)
        appends = found is not None and shared == len(found.transcript.turns) and transcript.has_head(found.transcript)
        recalls = found.recalls.carried_over(found.transcript, transcript, shared) if found else HiddenRecalls()
        if found and is_continued and (appends or not only_to_append):
            if not shared == len(transcript.turns) == len(found.transcript.turns):
                found.replies, found.steps = set(), found.steps + 1
            transcript.keep_digests(found.transcript, shared)
            conversation, found.transcript, found.recalls = found, transcript, recalls
        else:
            conversation, appends = Conversation(caller, caller.task or "", transcript, recalls), False
            if only_to_append or not caller.task or any(each.is_named_by_caller for each in self._of_task(caller)):
                conversation.rename()
        conversation.calls_in_progress += 1
        self._file(conversation)
        return conversation, appends

    def leave(self, conversation: Conversation, reply_mark: str | None) -> None:
        conversation.calls_in_progress -= 1
        if reply_mark is not None and conversation in self._all:
            conversation.replies = {*islice(conversation.replies, _MOST_TRIED), reply_mark}
            self._file(conversation)

    def end(self, conversation: Conversation) -> list[Conversation]:
        """Forget it, and all the others under its task's name. Gives those that were forgotten."""
        ended = self._of_task(conversation.caller) or [conversation]
        for each in ended:
            self.forget(each)
        return ended

    def evict(self) -> list[Conversation]:
        """Past a limit, forget the idle conversations that were used least recently, and give them."""
        forgotten = []
        while len(self._all) > self._limit or self._bytes > self._most_bytes:
            if (idle := next((each for each in self._all if not each.calls_in_progress), None)) is None:
                break
            self.forget(idle)
            forgotten.append(idle)
        return forgotten

    def forget(self, conversation: Conversation) -> None:
        keys, size = self._all.pop(conversation, ((), 0))
        self._bytes -= size
        for key in keys:
            del self._index[key][conversation]
            if not self._index[key]:
                del self._index[key]

    def _file(self, conversation: Conversation) -> None:
        """Index it by its last two turns, the turns that a recall followed, its replies and its task's name."""
        self.forget(conversation)
        caller, transcript = conversation.caller, conversation.transcript
        owner, count = _owner(caller, transcript), len(transcript.turns)
        ends = {count, count - 1, *conversation.recalls.places}
        keys: set[Hashable] = {(owner, end - 1, transcript.digest(end - 1)) for end in ends if 0 < end <= count}
        keys |= {(owner, mark) for mark in conversation.replies}
        keys |= {(caller.session, caller.task)} if caller.task else set()
        self._all[conversation] = keys, (size := transcript.size + conversation.recalls.size)
        self._bytes += size
        for key in keys:
            self._index.setdefault(key, {})[conversation] = None

    def _under(self, *key: Hashable) -> Iterator[Conversation]:
        return islice(reversed(self._index.get(key, {})), _MOST_TRIED)

    def _of_task(self, caller: Caller) -> list[Conversation]:
        return list(self._index.get((caller.session, caller.task), ()))

    async def _find(self, caller: Caller, transcript: Transcript) -> tuple[Conversation | None, int, bool]:
        """The closest conversation, how many turns it shares, and whether the request continues it or branches off."""
        owner, stem = _owner(caller, transcript), None
        for at in reversed(range(len(transcript.turns))):
            if (len(transcript.turns) - at) % _TURNS_WITHOUT_A_PAUSE == 0:
                await asyncio.sleep(0)  # Other callers' streams go on while a long new transcript is hashed.
            for each in self._under(owner, at, transcript.digest(at)):
                if (shared := transcript.turns_shared_with(each.transcript)) > at:
                    if _is_extended(each, transcript, shared) or _is_rewound(each, shared):
                        return each, shared, True
                    stem = stem or (each if each.recalls.places else None)
        found = self._edited(owner, transcript) or self._named(caller, transcript)
        if (closest := found or stem) is None:
            return None, 0, False
        return closest, transcript.turns_shared_with(closest.transcript), found is not None

    def _edited(self, owner: Hashable, transcript: Transcript) -> Conversation | None:
        """Find the conversation whose last reply this request holds, although earlier turns were changed or dropped."""
        for each in self._under(owner, transcript.last_reply_mark):
            turns, old = set(transcript.digests()), each.transcript.digests()
            if not each.calls_in_progress and 2 * sum(digest in turns for digest in old) >= len(old):
                return each
        return None

    def _named(self, caller: Caller, transcript: Transcript) -> Conversation | None:
        """Find the conversation that the task header names. Another agent with the same header does not match it."""
        for each in self._of_task(caller):
            is_alike = each.transcript.format is transcript.format and transcript.has_instructions(each.transcript)
            if each.is_named_by_caller and is_alike and not each.calls_in_progress:
                return each
        return None


def _owner(caller: Caller, transcript: Transcript) -> Hashable:
    return caller.session, caller.task, transcript.format.name


def _is_extended(conversation: Conversation, transcript: Transcript, shared: int) -> bool:
    """Whether the request repeats the conversation's last one, or appends to it."""
    last = conversation.transcript
    if shared < len(last.turns):
        return False
    if conversation.calls_in_progress:  # That call may still recall, and must find only its own turns in the store.
        return shared == len(transcript.turns) and transcript.has_head(last)
    # Two agents may get the same first message. A system prompt may also change within one conversation.
    return transcript.has_instructions(last) or transcript.last_reply_mark in conversation.replies


def _is_rewound(conversation: Conversation, shared: int) -> bool:
    """Whether the request differs from the conversation's last one only in the final turn, as after a side question.

    Separate conversations often open alike, with a greeting or with examples, so this needs a longer history.
    """
    is_free = conversation.steps > 2 and not conversation.calls_in_progress
    return is_free and shared >= len(conversation.transcript.turns) - 1
