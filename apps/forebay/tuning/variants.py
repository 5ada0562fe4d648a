"""Makes variants of tasks in shapes that the suites lack, so that the model does not overfit to the suites."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random

import numpy as np

from forebay.core.admission.task_context import earlier_turns
from forebay.core.relevance.parts import split_parts
from forebay.schemas.candidate import Candidate
from forebay.tuning.tasks import Pool, TuningTask

_TASKS_A_SUITE = 60
_SMALL_SIZES = (1, 1, 2, 3, 5, 8, 15, 30, 60)
_LATIN = "abcdefghijklmnopqrstuvwxyz"
_CYRILLIC = "абцдефгхижклмнопярстувшчыз"
_CIPHER = str.maketrans(_LATIN + _LATIN.upper(), _CYRILLIC + _CYRILLIC.upper())


class Variants:
    """Each method takes a task and gives one variant of it, or None where it has none."""

    def __init__(self, pool: Pool, tasks: list[TuningTask]) -> None:
        self._pool, self._tasks = pool, tasks
        self._random = Random(0)
        views = {id(task.visible): task.visible for task in tasks if len(task.visible)}
        self._profiles = [view for view in views.values() if _is_profile([pool.candidates[slot] for slot in view])]
        self._copies: dict[tuple[str, int], int] = {}

    def __iter__(self) -> Iterator[TuningTask]:
        makers = (
            self.small, self.anonymous, self.unthreaded, self.joined, self.padded, self.mixed, self.resourced,
            self.elsewhere, self.foreign, self.new_topic, self.with_profile, self.unanswerable,
            self.follow_up, self.dated,
        )  # fmt: skip
        # A supplied vector cannot be restated.
        usable = [task for task in self._tasks if task.embedding is None and len(task.visible)]
        for suite in dict.fromkeys(task.suite for task in usable):
            own = [task for task in usable if task.suite == suite]
            for make in makers:
                for task in self._random.sample(own * 2, min(2 * len(own), _TASKS_A_SUITE)):
                    if variant := make(task):
                        yield replace(variant, variant=make.__name__)

    def small(self, task: TuningTask) -> TuningTask:
        """What is needed, among a few others."""
        others = self._random.sample(task.visible.tolist(), min(len(task.visible), self._random.choice(_SMALL_SIZES)))
        kept = [*task.needed, *others[bool(task.needed) :]]
        return self._copied(replace(task, visible=np.unique(kept)), "unthreaded", _unthreaded)

    def anonymous(self, task: TuningTask) -> TuningTask | None:
        """Asked in the first person, of turns that name no speaker."""
        query = self._first_person(task)
        return None if query is None else self._copied(replace(task, query=query), "anonymous", _anonymous)

    def unthreaded(self, task: TuningTask) -> TuningTask | None:
        """The same, of loose memories with no thread."""
        query = self._first_person(task)
        return None if query is None else self._copied(replace(task, query=query), "loose", _loose)

    def joined(self, task: TuningTask) -> TuningTask | None:
        """Two or three requests of one space, asked at once."""
        peers = [
            peer for peer in self._tasks if peer.visible is task.visible and peer.needed and peer.fold == task.fold
        ]
        if not task.needed or task.context or len(peers) < 3:
            return None
        asked = [task, *self._random.sample(peers, self._random.choice((1, 2)))]
        needed = frozenset().union(*(each.needed for each in asked))
        return replace(task, query=" ".join(each.query for each in asked), needed=needed)

    def padded(self, task: TuningTask) -> TuningTask | None:
        """A request that needs context still does when the end of a self-contained one is added to it."""
        other = self._pick(lambda other: not other.needed and other.fold == task.fold)
        if not task.needed or other is None or not (parts := split_parts(other.query)):
            return None
        return replace(task, query=" ".join([task.query, *parts[1:]]))

    def mixed(self, task: TuningTask) -> TuningTask | None:
        """Another kind of candidate shares the space."""
        other = self._pick(lambda other: bool(other.needed) and other.suite != task.suite)
        if not task.needed or other is None:
            return None
        if self._random.random() < 0.5:
            task, other = (self._copied(each, "unthreaded", _unthreaded) for each in (task, other))
        return replace(task, visible=np.union1d(task.visible, other.visible))

    def resourced(self, task: TuningTask) -> TuningTask | None:
        """Memories are stored as documents, and documents as memories."""
        changed = self._copied(task, "resourced", _resourced)
        return None if np.array_equal(changed.visible, task.visible) else changed

    def unanswerable(self, task: TuningTask) -> TuningTask | None:
        """Asked of a few candidates from another suite."""
        other = self._pick(lambda other: other.suite != task.suite and len(other.visible) > max(_SMALL_SIZES))
        if not task.needed or task.context or other is None:
            return None
        return self.small(replace(task, visible=other.visible, needed=frozenset()))

    def elsewhere(self, task: TuningTask) -> TuningTask | None:
        """A self-contained request, asked of another suite's space."""
        other = self._pick(lambda other: bool(other.needed) and other.suite != task.suite)
        return replace(task, visible=other.visible) if other and not task.needed else None

    def foreign(self, task: TuningTask) -> TuningTask | None:
        """Letter for letter in another script: a language with no stemmer, stop words, lexicon or encoder."""
        if task.context:
            return None
        return self._copied(replace(task, query=task.query.translate(_CIPHER), by_words_only=True), "foreign", _foreign)

    def with_profile(self, task: TuningTask) -> TuningTask | None:
        """A small space also holds facts about a user, which this request does not need."""
        if not (task.needed and self._profiles) or _is_profile(
            [self._pool.candidates[slot] for slot in task.visible[:20]]
        ):
            return None
        small = self.small(task)
        return replace(small, visible=np.union1d(small.visible, self._random.choice(self._profiles)))

    def new_topic(self, task: TuningTask) -> TuningTask | None:
        """A request that stands alone, asked just after an exchange about something else that the space holds."""
        if task.context:
            return None
        other: TuningTask | None
        if task.needed:
            other = self._random.choice([peer for peer in self._tasks if peer.visible is task.visible and peer.needed])
        else:
            other = self._pick(lambda other: bool(other.needed))
        if other is None or not task.needed.isdisjoint(other.needed):
            return None
        asked = Candidate(id="asked", source="state", text=other.query, authority="user")
        answer = Candidate(id="answer", source="state", text=self._pool.candidates[min(other.needed)].text)
        exchange = [(self._pool.add(turn, ""), turn) for turn in (asked, answer)]
        return replace(task, visible=other.visible, context=earlier_turns(exchange, task.query))

    def follow_up(self, task: TuningTask) -> TuningTask | None:
        """The request was made a turn ago, and only its last words are said now."""
        if task.context or not task.needed or len(words := task.query.split()) < 6:
            return None
        asked = Candidate(id="asked", source="state", text=" ".join(words[:-2]), authority="user")
        query = " ".join(words[-2:])
        return replace(task, query=query, context=earlier_turns([(self._pool.add(asked, ""), asked)], query))

    def dated(self, task: TuningTask) -> TuningTask | None:
        """A question about a chat names the day on which its answer was given."""
        answers = [self._pool.candidates[slot] for slot in task.needed]
        if len(answers) != 1 or not answers[0].thread or answers[0].time is None:
            return None
        return replace(task, query=f"{task.query} ({answers[0].time.date()})")

    def _pick(self, suits: Callable[[TuningTask], bool]) -> TuningTask | None:
        """Every suite that has such a task is equally likely."""
        by_suite: dict[str, list[TuningTask]] = {}
        for task in filter(suits, self._tasks):
            by_suite.setdefault(task.suite, []).append(task)
        return self._random.choice(self._random.choice(list(by_suite.values()))) if by_suite else None

    def _first_person(self, task: TuningTask) -> str | None:
        names = sorted({name for slot in task.visible if (name := self._pool.candidates[slot].producer)})
        if not names:
            return None
        named = re.compile(rf"\b(?:{'|'.join(map(re.escape, names))})\b('s)?")
        return named.sub(lambda found: "my" if found[1] else "I", task.query)

    def _copied(self, task: TuningTask, name: str, change: Callable[[Candidate], Candidate]) -> TuningTask:
        for slot in task.visible.tolist():
            if (name, slot) not in self._copies:
                copy = change(original := self._pool.candidates[slot])
                unchanged = copy == original
                self._copies[name, slot] = (
                    slot
                    if unchanged
                    else self._pool.add(copy, f"{name}\n{getattr(copy, 'space', '')}", by_words_only=task.by_words_only)
                )
        visible = np.array([self._copies[name, slot] for slot in task.visible.tolist()], np.intp)
        return replace(task, visible=visible, needed=frozenset(self._copies[name, slot] for slot in task.needed))


def _unthreaded(candidate: Candidate) -> Candidate:
    return candidate.model_copy(update={"thread": None})


def _anonymous(candidate: Candidate) -> Candidate:
    text = candidate.text.removeprefix(f"{candidate.producer}: ")
    return candidate.model_copy(update={"text": text, "producer": None})


def _loose(candidate: Candidate) -> Candidate:
    return _unthreaded(_anonymous(candidate))


def _resourced(candidate: Candidate) -> Candidate:
    source = None if candidate.thread else {"memory": "retrieval", "retrieval": "memory"}.get(candidate.source)
    return candidate.model_copy(update={"source": source or candidate.source})


def _is_profile(candidates: list[Candidate]) -> bool:
    return all(candidate.source == "memory" and not candidate.thread for candidate in candidates)


def _foreign(candidate: Candidate) -> Candidate:
    producer = candidate.producer and candidate.producer.translate(_CIPHER)
    return candidate.model_copy(update={"text": candidate.text.translate(_CIPHER), "producer": producer})
