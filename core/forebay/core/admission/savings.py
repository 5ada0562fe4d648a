"""Clears old results before the window is full, when that costs less than reading them again at every step.

Prices are in input tokens. A break has the provider write all that follows it to its cache again. The steps so far
stand for the steps to come.
"""

from math import log

from forebay.core.admission.compaction import governing_turns
from forebay.core.admission.trimming import Trimmer, after_cleared_part, has_cache_lapsed
from forebay.core.admission.usefulness import WORTH_ITS_PRICE, Usefulness
from forebay.core.admission.window import ContextWindow
from forebay.core.edits import common_prefix
from forebay.core.layouts.base import Rendered
from forebay.schemas.codes import BreakCause
from forebay.schemas.continuity import Manifest

# These were chosen on recorded coding sessions.
_STEPS_TO_COME = 0.7
# A break must be expected to repay its cost this many times, because the task may end at any step.
_CAUTION = 2
_LEAST_GAIN, _MOST_SAVED = 0.05, 0.85
# Weighing reads the whole window, so with a warm cache it is done only each time the task has grown by this factor.
_WEIGHED_EVERY = 1.1


def clear_if_it_pays(window: ContextWindow, previous: Manifest | None, rendered: Rendered) -> Rendered:
    """Only a model that can recall has its results cleared while they still fit."""
    terms = window.request.cache
    if not (terms and previous and window.rules.clear_early and window.layout_options.offers_recall):
        return rendered
    cached = 0 if has_cache_lapsed(window) else common_prefix(previous.segments, rendered.counts)
    is_due = int(log(window.step, _WEIGHED_EVERY)) > int(log(previous.step, _WEIGHED_EVERY))
    if window.is_paused or window.was_compacted or (cached == len(previous.segments) and not is_due):
        return rendered
    turns, slots = window.in_place("turn"), window.view.index.slots
    segment_of = {slots[item.candidate.id]: at for at, each in enumerate(rendered.segments) for item in each.items}
    old = {slot: item for slot in turns if (item := window.items[slot]).candidate.group and slot not in window.present}
    a_token = terms.write + terms.read * _STEPS_TO_COME * window.step

    def cost(start: int) -> float:
        """That of a break at this turn, with the least gain that is worth one."""
        rewritten = sum(each.tokens for each in rendered.segments[segment_of.get(turns[start], 0) : cached])
        return _CAUTION * max(terms.write - terms.read, 0) * rewritten + _LEAST_GAIN * rendered.tokens

    def may_pay(start: int) -> bool:
        """A plan reads all the text, so it is made only if clearing most of it would pay."""
        tokens = sum(old[slot].tokens for slot in turns[start:] if slot in old)
        return start < len(turns) and tokens * _MOST_SAVED * a_token > cost(start)

    # The provider still has the tools and instructions, and all up to the cache mark after the last cleared turn.
    if not (starts := list(filter(may_pay, sorted({0, after_cleared_part(window)})))):
        return rendered
    usefulness = Usefulness(window, old.keys() - {*turns[: starts[0]], *window.pins.slots, *governing_turns(window)})
    plans = [(usefulness.plan(WORTH_ITS_PRICE, {*turns[:at], *usefulness.just_read()}), cost(at)) for at in starts]
    plan, price = max(plans, key=lambda pair: pair[0].saved * a_token - pair[1])
    if plan.saved * a_token <= price:
        return rendered
    Trimmer(window).carry_out(plan)
    window.causes.add(BreakCause.SAVING)
    return window.render()
