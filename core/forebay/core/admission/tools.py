"""Chooses the tools that a task is offered: all if they fit their share of the budget, or else a stable subset.

A request with no task has no later step to keep tools stable for, so there they compete as any other data does.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from math import log
from statistics import fmean

import numpy as np

from forebay.core.admission.window import ContextWindow
from forebay.core.formats import FORMATS, Tool, calls_in, read_native
from forebay.core.index import LEADING, STATES_NEED
from forebay.core.layouts.providers.toolbox import can_offer, tool_in
from forebay.core.relevance import Query
from forebay.core.relevance.terms import count_terms, split_identifier
from forebay.core.row import time_of
from forebay.core.scopes import TASK
from forebay.schemas.codes import BreakCause, Reason
from forebay.schemas.continuity import RECALL_TOOL

_TURNS_CONSULTED = 6
_DESCRIPTION_CHARS = 300
_CONTEXT_CHARS = 20_000
# Of a catalogue larger than this, only what a search finds is weighed.
_MOST_WEIGHED = 1000
# A server is of use if it suits the task at least this well beside the one that suits it best.
_SUITED = 0.5
# A server this small beside the tools' share costs less than a missing tool does.
_SMALL_SERVER = 0.15
_EXTRAS_BESIDE_A_SERVER = 4
# A tool of an unsuited server needs this probability, and this share of its words in the latest question.
_SURELY_NEEDED, _NAMED = 0.5, 0.45


class Toolset:
    def __init__(self, window: ContextWindow) -> None:
        self._window, self._view = window, window.view
        share = min(window.rules.tool_share, window.policy.packing.caps.get("tool", 1.0))
        # A provider's own words about tools may take most of a small budget.
        preamble = FORMATS[window.request.format].tools_preamble if window.request.format in FORMATS else 0
        self.share = min(int(share * window.limit), max(int(window.rules.high_water * window.limit) - preamble, 0))
        self._read: dict[int, Tool] = {}

    def update(self, new_turns: list[int]) -> None:
        """Keep the offered tools, and add one only if it is needed. New turns show what the model called or found."""
        window, offered = self._window, set(self._window.in_place("tool"))
        if not (available := set(window.tools)) and not offered:
            return
        if gone := offered - available - window.pins.slots:
            window.remove(gone)
            window.causes.add(BreakCause.TOOLS)
        needed = set(self._asked_for(new_turns)) if available - offered else set()
        has_news = any(map(window.is_users, new_turns)) or any(map(window.is_new, available - offered))
        if (
            window.previous is None
            or needed - offered
            or (has_news and available - offered)
            or self._may_offer_more(offered - gone)
        ):
            self._offer(self._wanted(needed, offered - gone, brought_whole=self._has_all_it_brought()))
        self._arrange()

    def narrow(self) -> None:
        """Cut the tools down to their share. The agent's own tools may exceed it only until the window is full."""
        window = self._window
        if window.cost(set(window.in_place("tool")) - window.pins.slots) > self.share:
            wanted = self._wanted(set(self._asked_for(window.in_place("turn"))), set(), brought_whole=False)
            self._offer(wanted)
            self._arrange()

    def _may_offer_more(self, offered: set[int]) -> bool:
        """Whether more tools could now be offered, because the caller brought one back or all of them fit."""
        window = self._window
        if len(offered) >= len(window.tools) or len(window.tools) > _MOST_WEIGHED:
            return False
        if self._has_all_it_brought() and any(self._is_brought(slot) and slot not in offered for slot in window.tools):
            return True
        # The stored counts are a little low, and save measuring a catalogue that is far too large.
        counts = (
            self._view.index.row(slot).counts.get(window.counter.name, {}).get("full", 0) for slot in window.tools
        )
        return sum(counts) <= self.share

    def _has_all_it_brought(self) -> bool:
        """Whether the agent still keeps all its own tools, which it does until the first compaction."""
        return self._window.previous is None or not self._window.previous.is_compacted

    def _wanted(self, needed: set[int], kept: set[int], brought_whole: bool) -> dict[int, float]:
        """The tools to offer, with their scores."""
        window = self._window
        usable = [slot for slot in window.tools[: _MOST_WEIGHED + 1] if self._is_usable(slot)]
        if len(window.tools) <= _MOST_WEIGHED and self._total(usable) <= self.share:
            return dict.fromkeys(usable, 1.0)
        brought = [slot for slot in window.tools if self._is_brought(slot) and self._is_usable(slot)]
        if brought_whole and len(brought) == len(usable):
            return dict.fromkeys(usable, 1.0)
        chances = self._chances()
        if len(window.tools) > _MOST_WEIGHED:
            usable = [
                s for s in window.tools if (s in chances or s in kept | needed or s in brought) and self._is_usable(s)
            ]
        musts, extras = self._ranked(usable, chances)
        first = [
            *(slot for slot in usable if slot in needed or slot in window.pins.slots),
            *(brought if brought_whole else []),
        ]
        if kept and set(self._fitting(first, musts)) <= kept:
            return {slot: window.items[slot].score for slot in kept}
        chosen = self._fitting(first, [*musts, *(slot for slot in usable if slot in kept), *extras])
        return {slot: 1.0 if slot in first else chances.get(slot, 0.0) for slot in chosen}

    def _ranked(self, usable: list[int], chances: dict[int, float]) -> tuple[list[int], list[int]]:
        """The tools that the task cannot do without, and those that are worth any room that is left. Best first."""
        window, tools = self._window, {slot: self._tool(slot) for slot in usable}
        suits = coverage(tools, self._context())
        latest = [self._view.candidate(slot).text for slot in self._asking_turns()[-1:]]
        asked = coverage(tools, "\n".join([window.request.query, *latest])[:_CONTEXT_CHARS])
        servers: dict[object, list[int]] = {}
        for slot in sorted(usable, key=lambda slot: -(chances.get(slot, 0.0) + suits[slot])):
            servers.setdefault(self._server_of(slot), []).append(slot)
        # Tools of one server lend each other relevance.
        fit = {name: fmean(suits[slot] for slot in slots) for name, slots in servers.items()}
        best, is_small = max(fit.values(), default=0), self.share * _SMALL_SERVER
        musts = [slot for slot in usable if _is_general(tools[slot], window.rules.general_tools)]
        extras, room = [], self.share - self._total(musts)
        has_whole_server = False
        for name in sorted(servers, key=lambda name: (not self._is_brought(servers[name][0]), -fit[name])):
            slots, cost = servers[name], self._total(slot for slot in servers[name] if slot not in musts)
            is_suited = fit[name] >= best * _SUITED or self._is_brought(slots[0])
            if cost <= room and (is_suited or cost <= is_small):
                musts, room, has_whole_server = musts + slots, room - cost, True
            else:
                floor = window.policy.task.new_tool_floor if is_suited else _SURELY_NEEDED
                musts += [s for s in slots if chances.get(s, 0.0) >= floor and (is_suited or asked[s] >= _NAMED)]
                extras += slots if is_suited else []
        # An agent that has one server whole has its means to act, and is better served by room for its turns.
        return musts, extras[:_EXTRAS_BESIDE_A_SERVER] if has_whole_server else extras

    def _server_of(self, slot: int) -> object:
        """Identify the tool's server by its producer or, without one, by the catalogue that it was published in."""
        candidate = self._view.candidate(slot)
        is_published = candidate.native is not None and candidate.native.digest is not None
        return candidate.producer or (is_published and candidate.id.rpartition(":")[2]), TASK in candidate.scope

    def _chances(self) -> dict[int, float]:
        """The probability that the query, or one of the user's recent turns, needs each tool."""
        window, view = self._window, self._view
        among = np.zeros(len(view.visible), np.bool_)
        among[window.tools] = True
        rows = [view.index.row(slot) for slot in self._asking_turns()]
        queries = [Query(row.candidate.text, row.embedding, time_of(row.candidate)) for row in rows]
        chances: dict[int, float] = {}
        for query in {query.text: query for query in [*queries, window.query] if query.text}.values():
            scores = view.index.relevance.score(query, among, window.policy.relevance)
            for slot, chance in zip(scores.slots.tolist(), scores.probabilities.tolist(), strict=True):
                chances[slot] = max(chance, chances.get(slot, 0.0))
        return chances

    def _asking_turns(self) -> list[int]:
        asking = self._view.flagged(self._view.working_state, STATES_NEED)
        return list(dict.fromkeys([*asking[:1], *asking[-_TURNS_CONSULTED:]]))

    def _context(self) -> str:
        window, view = self._window, self._view
        slots = [*view.oldest_first(view.flagged(window.pins.slots, LEADING)), *self._asking_turns()]
        return "\n".join(
            text[:_CONTEXT_CHARS] for text in [window.query.text, *(view.candidate(s).text for s in slots)]
        )

    def _asked_for(self, turns: list[int]) -> Iterator[int]:
        """The tools that these turns call, and those that a recall among them found."""
        window, view = self._window, self._view
        candidates = [view.candidate(slot) for slot in turns]
        found = {id for candidate in candidates for id in candidate.derived_from}
        messages = (read_native(candidate) for candidate in candidates if candidate.group is not None)
        called = {call.name for message in messages if message for call in calls_in(message.parts)} - {RECALL_TOOL}
        offered = [slot for slot in window.in_place("tool") if called and self._names(slot) & called]
        missing = called - {name for slot in offered for name in self._names(slot)}
        yield from offered
        yield from (
            slot for slot in window.tools if view.ids[slot] in found or (missing and self._names(slot) & missing)
        )

    def _offer(self, wanted: dict[int, float]) -> None:
        window = self._window
        before = set(window.in_place("tool"))
        window.remove(before - wanted.keys() - window.pins.slots, Reason.OVER_BUDGET)
        for slot in (slot for slot in window.tools if slot in wanted and slot not in window.items):
            unit = window.units.gather(slot, most=window.request.ceiling + 1)
            if not isinstance(unit, Reason):
                others = {other: window.placed(other, "data") for other in unit[1:] if other not in window.items}
                others = {s: replace(item, place="tool") if s in window.tools else item for s, item in others.items()}
                window.insert({slot: window.placed(slot, "tool", wanted[slot]), **others}, None)
        if before != set(window.in_place("tool")):
            window.causes.add(BreakCause.TOOLS)

    def _arrange(self) -> None:
        """Put the tools in the order in which they were published or brought. Text output is only appended to."""
        window = self._window
        if window.previous and (window.request.format == "text" or not window.request.transcript):
            return
        first = window.in_place("pin") if window.request.format == "text" else []
        order = [*first, *(slot for slot in window.tools if slot in window.items)]
        if order != list(islice(window.items, len(order))):
            window.reorder([*order, *window.items])

    def _fitting(self, first: list[int], then: list[int]) -> list[int]:
        chosen, room = dict.fromkeys(first), self.share - self._total(set(first) - self._window.pins.slots)
        for slot in then:
            if slot not in chosen and (cost := self._total([slot])) <= room:
                chosen[slot], room = None, room - cost
        return list(chosen)

    def _is_usable(self, slot: int) -> bool:
        writer, window = FORMATS.get(self._window.request.format), self._window
        if window.claims.has_lost(slot) or (
            writer and not can_offer(self._view.candidate(slot), self._tool(slot), writer)
        ):
            window.misses[slot] = Reason.CONFLICT_LOST if window.claims.has_lost(slot) else Reason.REQUIREMENT_MISSING
            return False
        return True

    def _is_brought(self, slot: int) -> bool:
        return slot in self._window.brought_tools

    def _names(self, slot: int) -> set[str]:
        name, writer = self._tool(slot).name, FORMATS.get(self._window.request.format)
        return {name, writer.tool_name(name)} if writer else {name}

    def _tool(self, slot: int) -> Tool:
        if slot not in self._read:
            self._read[slot] = tool_in(self._view.candidate(slot))
        return self._read[slot]

    def _total(self, slots: Iterable[int]) -> int:
        """What these tools cost, with all that must come along."""
        window = self._window
        units = ([slot] if isinstance(unit := window.units.gather(slot), Reason) else unit for slot in slots)
        return sum(window.layout.cost(window.forms.stored(slot)[0]) for slot in set().union(*units))


def _terms_in(text: str) -> set[str]:
    return set(count_terms(split_identifier(text)))


def _is_general(tool: Tool, words: Iterable[str]) -> bool:
    """Whether the tool suits any task although it matches no query, like a shell or one that the provider runs."""
    own = split_identifier(tool.name).lower().split()
    return tool.raw is not None or tool.is_deferred or any(word in own for word in words)


def coverage(tools: Mapping[int, Tool], text: str) -> dict[int, float]:
    """For each tool, the share of its name's and description's words that the text has. Rarer words count for more."""
    spoken = _terms_in(text)
    names = {slot: _terms_in(tool.name) for slot, tool in tools.items()}
    terms = {slot: names[slot] | _terms_in(tool.description[:_DESCRIPTION_CHARS]) for slot, tool in tools.items()}
    uses = Counter(term for own in terms.values() for term in own)
    shares = {}
    for slot, own in terms.items():
        weights = {term: log(1 + len(tools) / uses[term]) * (3 if term in names[slot] else 1) for term in sorted(own)}
        found = sum(weight for term, weight in weights.items() if term in spoken)
        shares[slot] = round(found / (sum(weights.values()) or 1), 6)
    return shares
