"""The context window while one request works on it, and what is kept of it for its reader's next step.

The "present" is the user's latest turn and the newest tool calls with their results. "Data" is whatever enters by
relevance. A break is a change to what the reader has seen. A request with no task has no turns and no last step.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from forebay.core.admission.claims import Claims
from forebay.core.admission.forms import Forms
from forebay.core.admission.pins import Pins, find_pins
from forebay.core.admission.scoring import Need
from forebay.core.admission.task_context import question_in
from forebay.core.admission.turn_forms import TurnForms
from forebay.core.admission.units import Units
from forebay.core.admission.view import View
from forebay.core.edits import common_prefix
from forebay.core.formats import FORMATS, is_paused, read_native
from forebay.core.index import (
    CONTINUATION,
    LEADING,
    MESSAGE,
    OBSERVATION,
    PIECES,
    STATES_NEED,
    TOOL,
    TURN,
)
from forebay.core.layouts import layout_for
from forebay.core.layouts.base import Place, Placed, Rendered
from forebay.core.layouts.providers.layout import LayoutOptions
from forebay.core.policy import Policy
from forebay.core.relevance import Query
from forebay.core.scopes import TASK, values
from forebay.core.sharing import shared_space_of
from forebay.core.tokens import Counter
from forebay.schemas.bundle import Bundle
from forebay.schemas.codes import BreakCause, Reason
from forebay.schemas.continuity import Manifest, Shown
from forebay.schemas.ledger import Embedding
from forebay.schemas.request import Request

_FOCUS_CHARS = 2000
_OLD_TURNS_ASKED_ABOUT = 2
_BYTES_AN_ITEM, _COPIES_OF_A_ROW = 4000, 2


@dataclass(frozen=True)
class Question:
    """The inputs of an admission, other than the space's rows.

    The request's `at` and the times of its inline candidates are filled in. `previous` is the manifest of the last
    bundle that the same reader got. `check` is called during long work, and may raise to abandon it.
    """

    request: Request
    embeddings: Mapping[str, Embedding]
    policy: Policy
    counter: Counter
    previous: Manifest | None = None
    check: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class LiveWindow:
    """A reader's window as its last step left it. It only saves time: the manifest alone gives the same next step.

    The index drops it when any row in it changes. `unsettled` are the items that the next step must restore again.
    """

    manifest: Manifest
    bundle: Bundle
    rendered: Rendered
    items: dict[int, Placed]
    places: dict[Place, list[int]]
    shown: dict[int, Shown]
    offsets: dict[str, int]
    unsettled: set[int]
    pins: Pins
    slots: NDArray[np.intp]
    invalid: NDArray[np.intp]
    clock: int
    # An image or a file takes far more bytes than its tokens suggest.
    row_bytes: int

    @property
    def nbytes(self) -> int:
        return _BYTES_AN_ITEM * len(self.items) + _COPIES_OF_A_ROW * self.row_bytes


class ContextWindow:
    """The window that is being built. `items` is what the model will see, by slot and in order.

    Change it only through `put`, `insert`, `remove` and `reorder`, so that a step need look only at what it `touched`.
    `previous` is the manifest that it extends, if any, and `shown` has that manifest's entries by slot.
    """

    def __init__(self, view: View, question: Question) -> None:
        request, policy = question.request, question.policy
        self.view, self.request, self.policy, self.rules = view, request, policy, policy.window
        self.query = Query(request.query, question.embeddings.get(""), view.at)
        self.counter, self.check = question.counter, question.check
        writer = FORMATS.get(request.format)
        self.provider_rules = writer.rules_for(request.model or "") if writer else None
        self.claims = Claims(view, resolve=policy.conflicts == "resolve")
        self.units = Units(view, self.claims)
        self._units: dict[int, list[int] | Reason] = {}
        self.need = Need()
        self.items: dict[int, Placed] = {}
        self.touched: set[int] = set()
        self.shown: dict[int, Shown] = {}
        self.live: LiveWindow | None = None
        self.was_compacted = False
        self.misses: dict[int, Reason] = {}
        self.causes: set[BreakCause] = set()
        self.cleared: list[str] = []
        self.warnings: list[str] = []
        self.previous: Manifest | None = None
        self.step = question.previous.step + 1 if question.previous else 1
        self.layout_options = LayoutOptions(
            is_step=request.transcript is not None,
            own_tools=frozenset(request.transcript.tools if request.transcript else ()),
            is_whole=self._is_transcript_whole(),
            catalogue=[view.candidate(slot) for slot in self.tools] if writer else [],
            check=question.check,
        )
        self.layout = layout_for(request.format, question.counter, policy, self.layout_options)
        self.limit = request.ceiling - self.layout.margin(request.ceiling)
        self.turn_forms = TurnForms(view, question.counter, self.layout)
        self.pins = self._pins()
        self.forms = self.forms_for(self.pins, self.need)
        self._counts = dict(question.previous.segments) if question.previous else {}
        self._places: dict[Place, list[int]] = {}
        self._rendered: Rendered | None = None
        # The items that may lack something that must come with them. None stands for all.
        self._doubtful: set[int] | None = set()

    @cached_property
    def turn_slots(self) -> NDArray[np.intp]:
        """All the task's current turns, oldest first, whether or not they are shown."""
        slots = self.view.state_slots
        return slots.compress(self.view.flags[slots] & TURN != 0)

    @cached_property
    def turns(self) -> list[int]:
        return list(self.turn_slots.tolist())

    @cached_property
    def is_turn(self) -> NDArray[np.bool_]:
        mask = np.zeros(len(self.view.visible), np.bool_)
        mask[self.turn_slots] = True
        return mask

    @cached_property
    def is_tool(self) -> NDArray[np.bool_]:
        """A mask by slot of the callable tools. A capability that comes from memory or a file counts as data."""
        mask: NDArray[np.bool_] = self.view.visible & (self.view.flags & TOOL != 0)
        slots = np.flatnonzero(mask)
        mask[slots] = self.view.index.is_from(slots, "tool", "state")
        return mask

    @cached_property
    def is_data(self) -> NDArray[np.bool_]:
        """A mask by slot of what enters only by relevance: all but the pins, the tools and the task's turns."""
        if not self.view.has_task:
            return self.view.visible
        is_data: NDArray[np.bool_] = self.view.visible & ~(self.is_tool | self.is_turn)
        is_data &= self.view.flags & CONTINUATION == 0
        is_data[list(self.pins.slots)] = False
        return is_data

    @cached_property
    def tools(self) -> list[int]:
        """The tools that may be offered. A caller that sends its own transcript can run only its own."""
        view, transcript = self.view, self.request.transcript
        if not view.has_task:
            return []
        own = [slot for id in transcript.tools if (slot := view.find(id)) is not None] if transcript else []
        others = view.visible & self.is_tool & (transcript is None or transcript.catalogue)
        if transcript:  # A tool that the caller no longer brings is not one of the space's.
            others[[*own, *self.brought_tools]] = False
        slots = [*own, *view.oldest_first(np.flatnonzero(others).tolist())]
        return [slot for slot in slots if view.flags[slot] & TOOL and view.is_current(slot)]

    @cached_property
    def brought_tools(self) -> set[int]:
        """The tools that were published with the task, as opposed to the space's catalogues."""
        return {slot for task in values(self.request.scope, TASK) for slot in self.view.index.linked("task tool", task)}

    @cached_property
    def question_turn(self) -> int | None:
        """The user's latest turn."""
        asked = self.turn_slots[self.view.flags[self.turn_slots] & (MESSAGE | STATES_NEED) == MESSAGE | STATES_NEED]
        return int(asked[-1]) if len(asked) else None

    @cached_property
    def newest_exchange(self) -> list[int]:
        """The newest results with their calls, until the conversation moves on. Also a call that awaits its result."""
        view, later = self.view, list[int]()
        for slot in reversed(self.turns):
            candidate = view.candidate(slot)
            if view.flags[slot] & OBSERVATION or candidate.group is not None:
                place, *places = (view.index.column("place")[[slot, *later]] // PIECES).tolist()
                # Words that came in one message with a result do not move the conversation on.
                has_moved_on = any(not other or other != place for other in places)
                unit = Reason.OVER_BUDGET if has_moved_on else self.unit_of(slot)
                return [] if isinstance(unit, Reason) else unit
            if view.flags[slot] & MESSAGE and len(later := [*later, slot]) > 2:
                break
        return []

    @cached_property
    def present(self) -> set[int]:
        """The newest exchange and the user's latest turn, with all that they need. It is never removed."""
        asked = [] if self.question_turn is None else self.unit_of(self.question_turn)
        return {*self.newest_exchange, *([] if isinstance(asked, Reason) else asked)}

    @cached_property
    def asked(self) -> str:
        """The query or, without one, the question in the user's latest turn."""
        if self.request.query or self.question_turn is None:
            return self.request.query
        return question_in(self.view.candidate(self.question_turn).text)

    @cached_property
    def focus(self) -> str:
        """What the agent is doing now: its latest calls, the query, and the user's latest turn."""
        calls = [slot for slot in self.newest_exchange if not self.view.flags[slot] & OBSERVATION]
        asked = [] if self.question_turn is None else [self.view.candidate(self.question_turn).text]
        texts = [*(self.view.candidate(slot).text for slot in calls), self.asked, *asked]
        return "\n".join(text[:_FOCUS_CHARS] for text in texts)

    @cached_property
    def is_paused(self) -> bool:
        """Whether the provider is in the middle of an answer, to which nothing may be added."""
        last = self.turns[-1] if self.turns and self.request.format != "text" else None
        exchange = [slot for slot in self.turns[-64:] if slot in self.newest_exchange or slot == last]
        messages = [message for slot in exchange if (message := read_native(self.view.candidate(slot)))]
        return last is not None and not self.is_users(last) and is_paused(messages)

    def unit_of(self, slot: int) -> list[int] | Reason:
        if slot not in self._units:
            self._units[slot] = self.units.gather(slot)
        return self._units[slot]

    def trailing_turns(self) -> Iterator[str]:
        """The ids of the turns that come after the last one that is shown, newest first."""
        for slot in reversed(self.turns):
            if (item := self.items.get(slot)) and item.place == "turn":
                return
            yield self.view.ids[slot]

    def is_users(self, slot: int) -> bool:
        return bool(self.view.flags[slot] & MESSAGE and self.view.flags[slot] & STATES_NEED)

    def is_new(self, slot: int) -> bool:
        """Whether it was stored, or became valid, after the last bundle. An inline candidate always is."""
        offset, previous = self.view.index.column("offset").item(slot), self.previous
        valid_from = self.view.index.column("valid_from").item(slot)
        return previous is None or not 0 <= offset < self.position_for(slot, previous) or valid_from > previous.at

    def position_for(self, slot: int, manifest: Manifest) -> int:
        """Return the position that the row's space had in that manifest. A shared space has its own offsets."""
        shared = shared_space_of(self.view.index, self.view.ids[slot])
        return manifest.position if shared is None else manifest.shared_positions.get(shared, 0)

    def asked_about(self, turns: list[int]) -> dict[int, float]:
        """The few of these old turns that the query is most likely about, with their probabilities."""
        if not turns or not self.query.text:
            return {}
        among = np.zeros(len(self.view.visible), np.bool_)
        among[turns] = True
        scores = self.view.index.relevance.score(self.query, among, self.policy.relevance)
        ranked = sorted(zip(scores.slots.tolist(), scores.probabilities.tolist(), strict=True), key=lambda p: -p[1])
        return {slot: chance for slot, chance in ranked[:_OLD_TURNS_ASKED_ABOUT] if chance >= self.rules.recall_floor}

    def forms_for(self, pins: Pins, need: Need) -> Forms:
        return Forms(self.view, self.claims, pins, need, self.asked, self.counter, self.policy.packing)

    def placed(self, slot: int, place: Place, score: float = 1.0) -> Placed:
        """The candidate in its richest form, entering at this step."""
        return replace(self.forms.stored(slot)[0], place=place, step=self.step, score=score)

    def resume(self, live: LiveWindow) -> None:
        """Start from the items of the last step."""
        self.live, self._rendered = live, live.rendered
        self.items, self.shown = live.items.copy(), live.shown
        self._places = {place: slots.copy() for place, slots in live.places.items()}

    def start_afresh(self) -> None:
        self.items, self.touched, self._places, self.previous = {}, set(), {}, None

    def put(self, slot: int, item: Placed) -> None:
        """Replace an item where it stands, or else append it."""
        self.check()
        if (old := self.items.get(slot)) is None and item.place in self._places:
            self._places[item.place].append(slot)
        elif old is not None and old.place != item.place:
            self._places = {}
        self.items[slot] = item
        self.touched.add(slot)
        if self._doubtful is not None:
            self._doubtful.add(slot)

    def insert(self, items: Mapping[int, Placed], before: int | None) -> None:
        """Put these before a slot that is shown, or else at the end."""
        later = list(self.items)[list(self.items).index(before) :] if items and before is not None else []
        for slot, item in items.items():
            self.put(slot, item)
        for slot in (slot for slot in later if slot not in items):
            self.items[slot] = self.items.pop(slot)
        for place in {item.place for item in items.values()} if later else ():
            self._places.pop(place, None)

    def reorder(self, slots: Iterable[int]) -> None:
        self.items, self._places = {slot: self.items[slot] for slot in slots}, {}

    def remove(self, slots: Iterable[int], reason: Reason | None = None) -> None:
        for slot in slots:
            if (item := self.items.pop(slot, None)) is not None:
                self.touched.discard(slot)
                self._places.pop(item.place, None)
                self._doubtful = None
                self.misses.update({slot: reason} if reason else {})

    def remove_incomplete(self) -> list[int]:
        """Remove whatever lacks something that must come with it, and tell what that was."""
        removed: list[int] = []
        while broken := self._incomplete(self.items if self._doubtful is None else self._doubtful):
            self.remove(broken, Reason.REQUIREMENT_MISSING)
            removed += broken
        self._doubtful = set()
        return removed

    def mark_the_present(self) -> None:
        for slot in (slot for slot in self.present if slot in self.items):
            item = self.items[slot]
            is_newest = item.place == "turn" and slot in self.newest_exchange
            self.put(slot, replace(item, pinned=True, section="observation" if is_newest else item.section))

    def in_place(self, place: Place) -> list[int]:
        """The slots in this place, in order. Do not change the list, nor add items while you go through it."""
        if place not in self._places:
            self._places[place] = [slot for slot, item in self.items.items() if item.place == place]
        return self._places[place]

    @contextmanager
    def without_recall_tool(self) -> Iterator[None]:
        """For packing some items apart from the window, whose count has that tool."""
        offers_recall, self.layout_options.offers_recall = self.layout_options.offers_recall, False
        try:
            yield
        finally:
            self.layout_options.offers_recall = offers_recall

    def cost(self, slots: Iterable[int]) -> int:
        return sum(self.layout.cost(self.items[slot]) for slot in slots if slot in self.items)

    def render(self) -> Rendered:
        """Lay out what has changed since the last time."""
        last = self._rendered
        rendered = self._rendered = self.layout.lay_out(list(self.items.values()), self._counts, last)
        self._counts.update(rendered.counts[common_prefix(last.counts, rendered.counts) if last else 0 :])
        return rendered

    def _incomplete(self, slots: Iterable[int]) -> list[int]:
        broken, checked = [], set[int]()
        for slot in slots:
            if slot not in checked and slot not in self.pins.slots:
                unit = self.unit_of(slot)
                if isinstance(unit, Reason) or not all(map(self.items.__contains__, unit)):
                    broken.append(slot)
                elif (rival := self.claims.stronger(slot)) is not None and rival not in self.items:
                    broken += [slot] if self.items[slot].place == "data" else []
                elif not self.view.index.claiming:
                    checked.update(unit)
        return broken

    def _pins(self) -> Pins:
        pins = find_pins(self.view, self.units, self.request.pin)
        if self.request.transcript:  # Such a caller cannot run another's tool, pinned or not.
            pins.slots -= {slot for slot in pins.slots if self.view.flags[slot] & TOOL} - set(self.tools)
        return pins

    def _is_transcript_whole(self) -> bool:
        if (transcript := self.request.transcript) is None:
            return False
        view = self.view
        own = np.flatnonzero(view.visible & (view.index.column("thread") == hash(transcript.thread)))
        firsts = ~view.invalid[own] & (view.flags[own] & LEADING == 0) & (view.index.column("place")[own] % PIECES == 0)
        return int(np.count_nonzero(firsts)) == transcript.turns
