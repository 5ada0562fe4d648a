"""Answers `forebay_recall`: a page of one text by its handle, or what a query finds, within the scope."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from math import log

import numpy as np

from forebay.core.admission.excerpt import Excerpter, focus_terms, spliced
from forebay.core.admission.scoring import score
from forebay.core.admission.tools import coverage
from forebay.core.admission.turn_forms import whole_text
from forebay.core.admission.view import View
from forebay.core.admission.window import ContextWindow, Question
from forebay.core.index import TOOL
from forebay.core.layouts.base import Placed, Rendered
from forebay.core.layouts.labels import escape, label
from forebay.core.layouts.markers import cut_marker, handle_of, sources_line
from forebay.core.layouts.providers.toolbox import tool_in
from forebay.core.layouts.text import apportion
from forebay.schemas.bundle import Section
from forebay.schemas.codes import ErrorCode
from forebay.schemas.continuity import RECALL_TOOL, Recall
from forebay.schemas.errors import Refused

_HITS_A_PAGE = 4
_LAST_PAGE = 1_000_000
_CHARS_A_TOKEN = 4
_LEAST_TOOL_COVERAGE = 0.15
_NOTHING = "Nothing was found."


def look_up(view: View, question: Question, recall: Recall) -> Rendered:
    """Raises Refused if the handle names nothing that the request sees, or the budget cannot hold a page."""
    window = ContextWindow(view, question)
    if recall.handle:
        slot = _find(window, recall.handle)
        return _page_of_one(window, slot, recall.page)
    shown = {item.id for item in question.previous.items if item.form == "full"} if question.previous else set()
    hits = [slot for slot in _search(window) if view.ids[slot] not in shown]
    page = hits[(recall.page - 1) * _HITS_A_PAGE : recall.page * _HITS_A_PAGE]
    more = recall.page + 1 if len(hits) > recall.page * _HITS_A_PAGE else None
    for shrink in (1, 0.7, 0.4, 0.2, 0.05):
        chars = int(shrink * question.request.ceiling * _CHARS_A_TOKEN / max(len(page), 1))
        if (
            rendered := _rendered(window, [_hit(window, slot, chars) for slot in page], more)
        ).tokens <= question.request.ceiling:
            return rendered
    raise _too_small(window)


def _find(window: ContextWindow, handle: str) -> int:
    view, wanted = window.view, handle.strip(" []'\"…").removeprefix("handle").strip().lower()
    is_hex = len(wanted) == 8 and all(char in "0123456789abcdef" for char in wanted)
    hashes = view.index.relevance.tie_breaks[: len(view.ids)]
    matches = (hashes >> 32) & 0xFFFFFFFF == (int(wanted, 16) if is_hex else -1)
    slots = view.oldest_first(np.flatnonzero(matches & view.visible & ~view.invalid).tolist())
    if not slots:  # Unknown, hidden and withdrawn read alike.
        raise Refused(ErrorCode.NOT_FOUND, "no text that you may see has this handle")
    return next((slot for slot in slots if slot in window.turns), slots[-1])


def _page_of_one(window: ContextWindow, slot: int, page: int) -> Rendered:
    text = whole_text(window.view, slot)
    query = window.request.query
    # Finding a page means counting all before it, so the later ones are found only for a query.
    pages = dict(enumerate(islice(_pages(window, slot, text), None if query else page), 1))
    if page not in pages:
        raise Refused(ErrorCode.NOT_FOUND, f"this text has no page {page}")
    start, end = pages[page]
    item = _with_text(window, slot, text[start:end], is_whole=end - start == len(text))
    shares = _query_shares({number: text[slice(*span)] for number, span in pages.items()}, query)
    best = min(shares, key=lambda number: (-shares[number], number != page, number), default=page)
    return _rendered(window, [item], page + 1 if end < len(text) else None, None if best == page else best)


def _pages(window: ContextWindow, slot: int, text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each page of the text. Pages break at the end of a line where possible."""
    frame = _rendered(window, [_with_text(window, slot, "", False)], _LAST_PAGE, _LAST_PAGE)
    room = window.request.ceiling - frame.tokens - 4
    start = 0
    while start < len(text) or not (start or text):
        size = room * _CHARS_A_TOKEN
        while size > 0 and (count := window.counter.count(escape(text[start : start + size], True))) > room:
            size = min(size - 1, size * room // count)
        if size <= 0:
            raise _too_small(window)
        end = min(start + size, len(text))
        if end < len(text) and (
            gap := max(text.rfind("\n", start + size // 2, end), -1) + 1 or text.rfind(" ", start + size // 2, end) + 1
        ):
            end = gap
        yield start, end
        start = end or 1


def _search(window: ContextWindow) -> list[int]:
    """Rank what the query finds: turns by their words, tools by their descriptions, and the rest by relevance."""
    view, query = window.view, window.request.query
    found = _turns_with(window, query)
    tools = coverage({slot: tool_in(view.candidate(slot)) for slot in window.tools}, query)
    found |= {slot: min(2 * share, 1) for slot, share in tools.items() if share >= _LEAST_TOOL_COVERAGE}
    rest = view.narrowed(window.is_data & ~view.invalid)
    if rest.visible.any():
        need = score(rest, window.claims, window.query, window.policy, [])
        usable = (slot for slot in need.above(window.policy.relevance.floor, view.ids) if rest.visible[slot])
        found |= {slot: need.of[slot] for slot in usable if view.is_current(slot) and not window.claims.has_lost(slot)}
    age = {slot: number for number, slot in enumerate(window.turns)}
    return sorted(found, key=lambda slot: (-found[slot], -age.get(slot, 0), view.ids[slot]))


def _turns_with(window: ContextWindow, query: str) -> dict[int, float]:
    view = window.view
    # A recall's own call holds the query, and its result is a copy.
    own = [slot for slot in window.turns if f"{RECALL_TOOL}(" not in view.candidate(slot).text]
    return _query_shares({slot: whole_text(view, slot) for slot in own if not view.candidate(slot).derived_from}, query)


def _query_shares(texts: dict[int, str], query: str) -> dict[int, float]:
    """The share of the query's terms that each text holds, with rarer ones counting more. The phrase adds one."""
    texts, phrase = {key: text.lower() for key, text in texts.items()}, query.strip().lower()
    holders = {term: [key for key, text in texts.items() if term in text] for term in focus_terms(query)}
    weights = {term: log(1 + len(texts) / max(len(keys), 1)) for term, keys in holders.items()}
    shares = {key: 1.0 for key, text in texts.items() if phrase and phrase in text}
    for term, keys in holders.items():
        for key in keys:
            shares[key] = shares.get(key, 0.0) + weights[term] / sum(weights.values())
    least = max(shares.values(), default=0) / 4
    return {key: round(share, 6) for key, share in shares.items() if share >= least}


def _hit(window: ContextWindow, slot: int, chars: int) -> Placed:
    text, id = whole_text(window.view, slot), window.view.ids[slot]
    if window.view.flags[slot] & TOOL:
        tool = tool_in(window.view.candidate(slot))
        text = f"The tool {tool.name} is offered from now on. {tool.description}"
    if len(text) <= chars:
        return _with_text(window, slot, text, is_whole=True)
    spans = Excerpter(text, window.request.query, edges=0).spans(chars)
    return _with_text(window, slot, spliced(text, spans, cut_marker(id)), is_whole=False)


def _with_text(window: ContextWindow, slot: int, text: str, is_whole: bool) -> Placed:
    item = replace(window.forms.allowed(slot)[0], text=text, tokens=window.counter.count(text))
    return replace(item, form="full" if is_whole else "excerpt")


def _rendered(
    window: ContextWindow, items: list[Placed], next_page: int | None, best_page: int | None = None
) -> Rendered:
    blocks = [f"{label(item)} handle {handle_of(item.candidate.id)}\n{escape(item.text, True)}" for item in items]
    ending = [f"[There is more on page {next_page}.]"] if next_page else []
    ending += [f"[The query best matches page {best_page}.]"] if best_page else []
    ending += [sources_line([item.candidate.id for item in items])] if items else [_NOTHING]
    text = "\n".join(["\n\n".join(blocks), *ending]).lstrip("\n")
    weights: dict[Section, int] = {} if items else {"state": 1}
    for item in items:
        weights[item.section] = weights.get(item.section, 0) + item.tokens + 1
    tokens = window.counter.count(text)
    return Rendered(items, tokens, apportion(tokens, weights), text)


def _too_small(window: ContextWindow) -> Refused:
    return Refused(ErrorCode.PINS_EXCEED_BUDGET, f"a budget of {window.request.ceiling:,} cannot hold a page; raise it")
