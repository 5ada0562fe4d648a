"""The calls of `forebay_recall` that a client never saw. They go back into its later requests, where they happened.

The client cannot edit what it never saw. So a recall is kept whole only while the request holds every turn that came
before it, and while what it took from the store may still be seen.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import regex

from forebay.core.formats import Format, Json, calls_of, copy_cache_mark, parse_object
from forebay.proxy.transcripts import Transcript, mark_of
from forebay.schemas import exact_json

WITHDRAWN = "This result is no longer kept, because its sources may have changed. Recall again if you need it."
_KEPT = 64
# In a script without spaces, each character counts as a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
_WORD = regex.compile(rf"{_UNSPACED}|[\w--{_UNSPACED}]+", regex.V1)


class Sources(NamedTuple):
    """The stored candidates that a recall quoted, and a digest of how they read then."""

    ids: tuple[str, ...]
    digest: str | None


class Round(NamedTuple):
    """A reply as the model gave it, and the results of the recalls in it by the id of each call."""

    reply: list[Json]
    results: dict[str, str]

    def without_quotes(self) -> "Round":
        """A result of one line is the proxy's own words, such as that a note was saved."""
        return Round(self.reply, {id: WITHDRAWN if "\n" in text else text for id, text in self.results.items()})

    def messages(self, format: Format) -> list[Json]:
        return [*self.reply, *format.with_results(self.reply, self.results, [])]


@dataclass(frozen=True)
class HiddenRecall:
    """The recall calls and results that came between a request and the reply that its client got."""

    # The place and the mark of that reply in the client's turns.
    at: int
    mark: str
    # The replies that only recalled, and then the last one. That one is empty if the client's copy is the same.
    rounds: tuple[Round, ...]
    sources: frozenset[Sources]

    @cached_property
    def size(self) -> int:
        return len(exact_json.dumps([[*each] for each in self.rounds]))


@dataclass(frozen=True)
class HiddenRecalls:
    """Those of one conversation, oldest first. Each is valid for the conversation's latest transcript."""

    kept: tuple[HiddenRecall, ...] = ()

    @property
    def places(self) -> list[int]:
        return [each.at for each in self.kept]

    @property
    def size(self) -> int:
        return sum(each.size for each in self.kept)

    @property
    def sources(self) -> set[Sources]:
        return {source for each in self.kept for source in each.sources}

    def plus(self, recall: HiddenRecall) -> "HiddenRecalls":
        return HiddenRecalls((*self.kept, recall)[-_KEPT:])

    def carried_over(self, old: Transcript, new: Transcript, shared: int) -> "HiddenRecalls":
        """What is left of them for a transcript that has only the first `shared` turns of the old one."""
        if not self.kept:
            return self
        unchanged = shared if new.has_instructions(old) else -1
        valid = [each for each in self.kept if each.at <= unchanged]
        if len(valid) == len(self.kept):
            return self
        # Only the ids of its calls prove that a reply is the same one. Its words may also have gone to someone else.
        places = {mark: at for mark, at in new.replies().items() if calls_of(new.reply_at(at))}
        stale = [each for each in self.kept if each.at > unchanged]
        moved = [replace(each, at=places.get(each.mark, -1)) for each in stale]
        return HiddenRecalls((*valid, *_withdrawn(moved, [old.instructions, old.turns[shared:]], new)))

    def without(self, gone: Collection[Sources], transcript: Transcript) -> "HiddenRecalls":
        """Withdraw the first recall that quoted any of these, and all later ones, which may have quoted that one."""
        first = next((n for n, each in enumerate(self.kept) if not each.sources.isdisjoint(gone)), len(self.kept))
        return HiddenRecalls((*self.kept[:first], *_withdrawn(self.kept[first:], [], transcript)))

    def restore(self, transcript: Transcript) -> list[Json] | None:
        """The turns as the model saw them, or None if they are the client's own."""
        places = {
            each.at: (each, own)
            for each in self.kept
            if (own := transcript.reply_at(each.at)) and mark_of(own) == each.mark
        }
        if not places:
            return None
        turns, format = list(transcript.turns), transcript.format
        for at in sorted(places, reverse=True):
            recall, own = places[at]
            *earlier, last = recall.rounds
            reply = [*last.reply[:-1], copy_cache_mark(own[-1], last.reply[-1])] if last.reply else own
            later = format.with_results(reply, last.results, turns[at + len(own) :])
            turns[at:] = [*(message for each in earlier for message in each.messages(format)), *reply, *later]
        return turns


def _withdrawn(recalls: Iterable[HiddenRecall], lost_text: Any, transcript: Transcript) -> Iterator[HiddenRecall]:
    """Yield the recalls without their results, so that the model's signed replies stay as it gave them.

    A recall goes altogether if the model's own words in it repeat one that only the lost text or results had.
    """
    held, lost = _words([transcript.instructions, transcript.turns, WITHDRAWN]), _words(lost_text)
    for recall in recalls:
        repeats = False
        for reply, results in recall.rounds:
            repeats |= bool((_words(reply) & lost) - held)
            lost |= _words(results)
        if recall.at >= 0 and not repeats:
            rounds = tuple(each.without_quotes() for each in recall.rounds)
            yield replace(recall, rounds=rounds, sources=frozenset())


def _words(value: Any) -> set[str]:
    return set(_WORD.findall(" ".join(_strings(value)).casefold()))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for inner in value:
            yield from _strings(inner)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key not in ("type", "role"):
                is_json = key == "arguments" and isinstance(inner, str)
                yield from _strings((parse_object(inner) or inner) if is_json else inner)
    elif value is not None:
        yield str(value)
