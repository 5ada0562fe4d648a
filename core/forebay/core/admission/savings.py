"""Clears old results before the window is full, when that costs less than reading them again at every step.

Prices are in input tokens. A break has the provider write all that follows it to its cache again, and a result that
the agent needs after all costs one more call. The steps so far stand for the steps to come.
"""

import re
from collections.abc import Iterator
from math import log
from typing import NamedTuple

from forebay.core.admission.trimming import Trimmer
from forebay.core.admission.window import ContextWindow
from forebay.core.edits import common_prefix
from forebay.core.formats import Call, Message, calls_in, governing, parse_object, read_native, results_in, strings_in
from forebay.core.layouts.base import Rendered
from forebay.schemas.codes import BreakCause
from forebay.schemas.continuity import CacheTerms, Manifest

# These were chosen on recorded coding sessions.
_STEPS_TO_COME = 0.7
# A break must be expected to repay its cost this many times, because the task may end at any step.
_CAUTION = 2
# The recalls to expect for a result whose file has just been used, and the idle steps after which that is halved.
_RECALLS, _RECALLS_HALVE_AFTER = 2, 10
_LEAST_IDLE_STEPS, _LEAST_TOKENS, _BULKY_CHARS = 5, 75, 600
_RECALL_CALL, _RECALL_PAGE, _MARKER_TOKENS = 500, 1000, 25
_LEAST_GAIN, _NAMES_SHARE = 0.05, 0.02
# Weighing reads the whole window, so with a warm cache it is done only each time the task has grown by this factor.
_WEIGHED_EVERY = 1.05
_FILE = re.compile(r"([\w./-]*/)?([\w.-]*[\w-]\.[A-Za-z]\w{0,5})\b")
_ARGUMENT_CHARS = 300


class _Clearable(NamedTuple):
    segment: int
    slot: int
    # What clearing it is expected to save from this step on, if it would have to be written again anyway.
    worth: float


def clear_if_it_pays(window: ContextWindow, previous: Manifest | None, rendered: Rendered) -> Rendered:
    """Only a model that can recall has its results cleared while they still fit."""
    terms = window.request.cache
    if not (terms and previous and window.rules.clear_early and window.layout_options.offers_recall):
        return rendered
    has_lapsed = window.view.at - previous.at > terms.seconds * 1_000_000
    cached = 0 if has_lapsed else common_prefix(previous.segments, rendered.counts)
    is_due = int(log(window.step, _WEIGHED_EVERY)) > int(log(previous.step, _WEIGHED_EVERY))
    if window.is_paused or (cached == len(previous.segments) and not is_due):
        return rendered
    clearable = list(_clearable(window, rendered, terms))

    def gain(start: int) -> float:
        rewritten = sum(segment.tokens for segment in rendered.segments[start:cached])
        saved = sum(each.worth for each in clearable if each.segment >= start)
        return saved - _CAUTION * max(terms.write - terms.read, 0) * rewritten

    # The provider still has the tools and instructions, and all up to the cache mark after the last cleared turn.
    turns = [at for at, segment in enumerate(rendered.segments) if segment.items and segment.items[0].place == "turn"]
    marked = [at + 1 for at in turns if not rendered.segments[at].items[0].keeps_media]
    start = max([*turns[:1], *marked[-1:]], key=gain, default=0)
    chosen = [each.slot for each in clearable if each.segment >= start]
    if not chosen or gain(start) <= (_LEAST_GAIN * rendered.tokens if start < cached else 0):
        return rendered
    trim = Trimmer(window)
    for slot in chosen:
        trim.clear(slot)
    trim.list_names(chosen, int(-trim.size * _NAMES_SHARE))
    window.causes.add(BreakCause.SAVING)
    return window.render()


def _clearable(window: ContextWindow, rendered: Rendered, terms: CacheTerms) -> Iterator[_Clearable]:
    """The old results and bulky calls that are expected to cost more in the window than out of it."""
    segments = [(at, each) for at, each in enumerate(rendered.segments) if each.items and each.items[0].place == "turn"]
    messages = [read_native(each.items[0].candidate) or Message("user", ()) for _, each in segments]
    steps, files, last_use = list[int](), dict[str, set[str]](), dict[str, int]()
    for before, message in zip([None, *messages], messages, strict=False):
        window.check()
        is_new_answer = message.role == "assistant" and not (before and before.role == "assistant")
        steps.append((steps[-1] if steps else 0) + is_new_answer)
        for call in calls_in(message.parts):
            files[call.id] = _files_in(call)
            last_use |= dict.fromkeys(files[call.id], steps[-1])

    now, kept = max(steps, default=0), governing(messages, window.rules.protect)
    a_token = terms.write + terms.read * _STEPS_TO_COME * max(now, window.step)
    a_miss = terms.read * rendered.tokens + _RECALL_CALL + terms.write * _RECALL_PAGE
    for place, ((at, segment), message) in enumerate(zip(segments, messages, strict=True)):
        item, calls = segment.items[0], calls_in(message.parts)
        slot, arguments = window.view.index.slots[item.candidate.id], sum(len(call.arguments) for call in calls)
        ids = [each.id for each in (*results_in(message.parts), *(calls if arguments > _BULKY_CHARS else ()))]
        idle = now - max(steps[place], *(last_use[file] for id in ids for file in files.get(id, ())), 0)
        is_old = idle >= _LEAST_IDLE_STEPS and segment.tokens >= _LEAST_TOKENS
        if ids and is_old and item.keeps_media and not item.pinned and place not in kept:
            tokens = segment.tokens - _MARKER_TOKENS * (4 if calls else 1)
            if (worth := tokens * a_token - _RECALLS * 0.5 ** (idle / _RECALLS_HALVE_AFTER) * a_miss) > 0:
                yield _Clearable(at, slot, worth)


def _files_in(call: Call) -> set[str]:
    """The names of the files that a call is about. Within code or a patch, only a path counts."""
    texts = strings_in(parse_object(call.arguments) or call.arguments)
    found = ((text, each) for text in texts for each in _FILE.finditer(text[:_ARGUMENT_CHARS]))
    return {each[2] for text, each in found if each[1] or "\n" not in text}
