"""A task's context window while one request works on it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from forebay.core.admission.claims import Claims
from forebay.core.admission.forms import Forms
from forebay.core.admission.pins import Pins, find_pins
from forebay.core.admission.question import Question
from forebay.core.admission.scoring import Need
from forebay.core.admission.units import Units
from forebay.core.admission.view import View
from forebay.core.continuity.turn_forms import TurnForms
from forebay.core.formats import is_paused, read_native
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
from forebay.core.layouts.providers.toolbox import tool_in
from forebay.core.relevance import Query, Scores
from forebay.core.relevance.scores import ScoreDetails
from forebay.core.scopes import TASK, values
from forebay.core.sharing import shared_space_of
from forebay.schemas.codes import BreakCause, Reason
from forebay.schemas.continuity import Manifest

_FOCUS_CHARS = 2000
_OLD_TURNS_ASKED_ABOUT = 2


def no_need() -> Need:
    """The scores of a request for which nothing had to be scored."""
    return Need(
        Scores(
            np.zeros(0, np.intp), np.zeros(0), np.zeros(0, np.bool_), (), ScoreDetails([], np.zeros(0), np.zeros(0))
        ),
        {},
    )


class ContextWindow:
    """The window that is being built. `items` is what the model will see, by slot and in order.

    `previous` is the manifest that it extends, if any.
    """

    def __init__(self, view: View, question: Question) -> None:
        request, policy = question.request, question.policy
        self.view, self.request, self.policy, self.rules = view, request, policy, policy.window
        self.query = Query(request.query, question.embeddings.get(""), view.at)
        self.counter = question.counter
        self.claims = Claims(view, resolve=policy.conflicts == "resolve")
        self.units = Units(view, self.claims)
        self._unit_of = cache(self.units.gather)
        self.need = no_need()
        self.items: dict[int, Placed] = {}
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
            catalogue=lambda: [tool_in(view.candidate(slot)).name for slot in self.tools],
        )
        self.layout = layout_for(request.format, question.counter, policy, self.layout_options)
        self.limit = request.ceiling - self.layout.margin(request.ceiling)
        self.turn_forms = TurnForms(view, question.counter, self.layout)
        self.pins = self._pins()
        self.forms = self.forms_for(self.pins, self.need)
        self._counts = dict(question.previous.segments) if question.previous else {}

    @cached_property
    def turns(self) -> list[int]:
        """All the task's current turns, oldest first, whether or not they are shown."""
        return self.view.flagged(self.view.working_state, TURN)

    @cached_property
    def is_tool(self) -> NDArray[np.bool_]:
        """A mask by slot of the callable tools. A capability that comes from memory or a file counts as data."""
        return np.asarray(np.logical_and(self.view.flags & TOOL, self.view.index.is_from("tool", "state")))

    @cached_property
    def is_data(self) -> NDArray[np.bool_]:
        """A mask by slot of what enters only by relevance: all but the pins, the tools and the task's turns."""
        is_data: NDArray[np.bool_] = self.view.visible & ~self.is_tool & (self.view.flags & CONTINUATION == 0)
        is_data[[*self.turns, *self.pins.slots]] = False
        return is_data

    @cached_property
    def tools(self) -> list[int]:
        """The tools that may be offered. A caller that sends its own transcript can run only its own."""
        view, transcript = self.view, self.request.transcript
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
        return next((slot for slot in reversed(self.turns) if self.is_users(slot)), None)

    @cached_property
    def newest_exchange(self) -> list[int]:
        """The newest results with their calls, until the conversation moves on. Also a call that awaits its result."""
        view, later = self.view, list[int]()
        for slot in reversed(self.turns):
            candidate = view.candidate(slot)
            if view.flags[slot] & OBSERVATION or candidate.group is not None:
                places = view.index.column("place") // PIECES
                # Words that came in one message with a result do not move the conversation on.
                has_moved_on = any(not places[other] or places[other] != places[slot] for other in later)
                unit = Reason.OVER_BUDGET if has_moved_on else self.units.gather(slot)
                return [] if isinstance(unit, Reason) else unit
            if view.flags[slot] & MESSAGE and len(later := [*later, slot]) > 2:
                break
        return []

    @cached_property
    def present(self) -> set[int]:
        """The newest exchange and the user's latest turn, with all that they need. It is never removed."""
        asked = [] if self.question_turn is None else self.units.gather(self.question_turn)
        return {*self.newest_exchange, *([] if isinstance(asked, Reason) else asked)}

    @cached_property
    def focus(self) -> str:
        """What the agent is doing now: its latest calls, the query, and the user's latest turn."""
        calls = [slot for slot in self.newest_exchange if not self.view.flags[slot] & OBSERVATION]
        asked = [] if self.question_turn is None else [self.view.candidate(self.question_turn).text]
        texts = [*(self.view.candidate(slot).text for slot in calls), self.request.query, *asked]
        return "\n".join(text[:_FOCUS_CHARS] for text in texts)

    @cached_property
    def is_paused(self) -> bool:
        """Whether the provider is in the middle of an answer, to which nothing may be added."""
        last = self.turns[-1] if self.turns and self.request.format != "text" else None
        exchange = [slot for slot in self.turns[-64:] if slot in self.newest_exchange or slot == last]
        messages = [message for slot in exchange if (message := read_native(self.view.candidate(slot)))]
        return last is not None and not self.is_users(last) and is_paused(messages)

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
        return Forms(self.view, self.claims, pins, need, self.request.query, self.counter, self.policy.packing)

    def placed(self, slot: int, place: Place, score: float = 1.0) -> Placed:
        """The candidate in its richest form, entering at this step."""
        return replace(self.forms.stored(slot)[0], place=place, step=self.step, score=score)

    def insert(self, items: Mapping[int, Placed], before: int | None) -> None:
        """Put these before a slot that is shown, or else at the end."""
        if before is None:
            self.items.update(items)
            return
        entries = list(self.items.items())
        at = list(self.items).index(before)
        self.items = dict([*entries[:at], *items.items(), *entries[at:]])

    def remove(self, slots: Iterable[int], reason: Reason | None = None) -> None:
        for slot in slots:
            if self.items.pop(slot, None) is not None and reason:
                self.misses[slot] = reason

    def remove_incomplete(self) -> list[int]:
        """Remove whatever lacks a member of its group or something that it requires, and tell what that was."""
        removed: list[int] = []
        while broken := self._incomplete():
            self.remove(broken, Reason.REQUIREMENT_MISSING)
            removed += broken
        return removed

    def mark_the_present(self) -> None:
        for slot in (slot for slot in self.present if slot in self.items):
            item = self.items[slot]
            is_newest = item.place == "turn" and slot in self.newest_exchange
            self.items[slot] = replace(item, pinned=True, section="observation" if is_newest else item.section)

    def in_place(self, place: Place) -> list[int]:
        return [slot for slot, item in self.items.items() if item.place == place]

    def cost(self, slots: Iterable[int]) -> int:
        return sum(self.layout.cost(self.items[slot]) for slot in slots if slot in self.items)

    def render(self) -> Rendered:
        rendered = self.layout.lay_out(list(self.items.values()), self._counts)
        self._counts.update((segment.digest, segment.tokens) for segment in rendered.segments)
        return rendered

    def _incomplete(self) -> list[int]:
        broken, checked = [], set[int]()
        for slot in self.items:
            if slot not in checked and slot not in self.pins.slots:
                unit = self._unit_of(slot)
                if isinstance(unit, Reason) or not all(map(self.items.__contains__, unit)):
                    broken.append(slot)
                else:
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
        own = view.visible & ~view.invalid & (view.index.column("thread") == hash(transcript.thread))
        firsts = own & (view.flags & LEADING == 0) & (view.index.column("place") % PIECES == 0)
        return int(np.count_nonzero(firsts)) == transcript.turns
