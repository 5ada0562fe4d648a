"""Step 4: choose candidates and their forms, greedily by value for cost.

The guarantee: the rendered count never passes the limit, and the pins enter whenever their shortest allowed forms
do. Beyond the pins the choice is greedy, so it is legal and need not be the most valuable one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from forebay.core.admission.basket import Basket
from forebay.core.admission.forms import LADDER, RUNG, Forms
from forebay.core.admission.offers import Offer
from forebay.core.admission.pins import Pins
from forebay.core.admission.squeeze import shortest, squeeze
from forebay.core.admission.view import View
from forebay.core.layouts.base import Layout, Placed, Rendered
from forebay.core.policy import Packing
from forebay.core.row import squashed, time_of
from forebay.core.tokens import UNCOUNTABLE
from forebay.schemas.codes import ErrorCode, Reason
from forebay.schemas.errors import Refused
from forebay.schemas.fields import Form

_EXCERPTS_TRIED = 16
_LONE_OFFERS_TRIED = 8


@dataclass
class Packed:
    items: dict[int, Placed] = field(default_factory=dict)
    misses: dict[int, Reason] = field(default_factory=dict)
    rendered: Rendered = field(default_factory=Rendered)


class Packer:
    def __init__(
        self,
        view: View,
        forms: Forms,
        layout: Layout,
        rules: Packing,
        budget: int,
        limit: int,
        spent: Mapping[str, int] | None = None,
    ) -> None:
        """It fills `limit` tokens. The caps are shares of `budget`, of which each source has `spent` some already."""
        self._view, self._forms, self._layout, self._rules = view, forms, layout, rules
        self._budget, self._limit = budget, limit
        caps = {str(source): int(share * budget) for source, share in rules.caps.items()}
        self._caps = {source: max(cap - (spent or {}).get(source, 0), 0) for source, cap in caps.items()}

    def pack(self, pins: Pins, offers: list[Offer], or_shortest: bool = False) -> Packed:
        """Plan with the layout's costs, then let the exact count correct the plan, in either direction.

        If the pins cannot fit, it raises Refused, or with `or_shortest` gives them in their shortest forms.
        """
        least = {slot: shortest(self._forms, self._rules, slot) for slot in self._view.oldest_first(pins.slots)}
        allowance, attempt, offers = self._limit, 0, _newest_first(offers)
        while True:
            basket, misses = self._fill(least, offers, allowance)
            rendered = self._layout.render(list(basket.items.values()))
            if rendered.tokens <= self._limit:
                packed = self._top_up(basket, offers, Packed(dict(basket.items), misses, rendered))
                return packed if len(packed.items) > len(least) else self._add_one(offers, packed)
            if basket.items == least:
                least, tokens = squeeze(self._forms, self._layout, least, self._limit) or (least, rendered.tokens)
                if tokens > self._limit and or_shortest:
                    return Packed(least, {}, self._layout.render(list(least.values())))
                if tokens > self._limit:
                    raise too_many_pins(min(tokens, rendered.tokens), self._budget, self._limit)
            # Each further attempt gives up twice as much, so that a poor plan cannot take long to correct.
            excess = min(rendered.tokens - self._limit, max(basket.spent // 2, 1))
            allowance, attempt = min(allowance, basket.spent) - max(excess, 2**attempt), attempt + 1

    def _fill(self, least: dict[int, Placed], offers: list[Offer], allowance: int) -> tuple[Basket, dict[int, Reason]]:
        basket = Basket(self._layout, allowance, self._caps)
        for slot, item in least.items():
            basket.set(slot, item)
        self._enrich(basket, list(least), grow_excerpts=True)
        return basket, self._take(basket, offers)

    def _top_up(self, basket: Basket, offers: list[Offer], packed: Packed) -> Packed:
        """Fill the room that is left when the exact count is lower than the estimate."""
        spare = self._limit - packed.rendered.tokens
        if spare <= basket.room:
            return packed
        basket.allowance = basket.spent + spare
        self._enrich(basket, [slot for slot, item in basket.items.items() if item.pinned])
        misses = self._take(basket, offers)
        if basket.items == packed.items:
            return packed
        rendered = self._layout.render(list(basket.items.values()))
        return Packed(basket.items, misses, rendered) if rendered.tokens <= self._limit else packed

    def _add_one(self, offers: list[Offer], packed: Packed) -> Packed:
        """Try single offers against the exact count when none fitted by the estimate, which can be a little high."""
        spare = self._limit - packed.rendered.tokens
        hopeful = [o for o in offers if o.least <= spare and packed.misses.get(o.members[0]) is Reason.OVER_BUDGET]
        for offer in sorted(hopeful, key=lambda offer: offer.least)[:_LONE_OFFERS_TRIED]:
            basket = Basket(self._layout, UNCOUNTABLE, self._caps)
            for slot, item in packed.items.items():
                basket.set(slot, item)
            if basket.offer(self._choose(basket, offer, room=0)) is None:
                rendered = self._layout.render(list(basket.items.values()))
                if rendered.tokens <= self._limit:
                    return Packed(basket.items, packed.misses, rendered)
        return packed

    def _take(self, basket: Basket, offers: list[Offer]) -> dict[int, Reason]:
        misses: dict[int, Reason] = {}
        by_standing = sorted(basket.items.values(), key=_standing)
        texts: dict[str | None, int] = {squashed(item.candidate.text): _standing(item) for item in by_standing}
        excerpts, held = 0, basket.items
        for offer in offers:
            leader = offer.members[0]
            if offer.waits_for is not None and offer.waits_for not in held:
                misses[leader] = Reason.SUPERSEDED
            elif leader not in held and offer.text in texts and texts[offer.text] >= _standing(offer.stored[leader]):
                misses[leader] = Reason.REDUNDANT
            elif offer.least > basket.room and held.keys().isdisjoint(offer.members):
                misses.setdefault(leader, Reason.OVER_BUDGET)
            elif offer.form != "excerpt" or (excerpts := excerpts + 1) <= _EXCERPTS_TRIED:
                choice = self._choose(basket, offer, basket.room)
                if refusal := basket.offer(choice):
                    misses[leader] = refusal
                else:
                    for slot, item in choice.items():
                        text = (slot == leader and offer.text) or squashed(item.candidate.text)
                        texts[text] = max(_standing(item), texts[text]) if text in texts else _standing(item)
        shortened = [slot for slot, item in held.items() if item.form != "full"]
        self._enrich(basket, sorted(shortened, key=lambda slot: (-held[slot].score, self._view.ids[slot])))
        return {slot: reason for slot, reason in misses.items() if slot not in basket.items}

    def _choose(self, basket: Basket, offer: Offer, room: int) -> dict[int, Placed]:
        """Pick the form of each of the offer's members. An item that is already in never gets a shorter form."""
        rung, held = RUNG[offer.form], basket.items
        if offer.form != "excerpt" and held.keys().isdisjoint(offer.members):
            return offer.stored
        choice = {
            slot: offer.stored[slot] for slot in offer.members if slot not in held or RUNG[held[slot].form] > rung
        }
        if offer.form == "excerpt":
            cut = [slot for slot in choice if self._forms.may_excerpt(slot)]
            free = room - sum(item.tokens for slot, item in choice.items() if slot not in cut)
            for slot in cut:
                share = int(free * self._rules.excerpt_share) // len(cut)
                choice[slot] = self._forms.excerpt(slot, share) or choice[slot]
        return {slot: item for slot, item in choice.items() if slot not in held or item.tokens > held[slot].tokens}

    def _enrich(self, basket: Basket, slots: list[int], grow_excerpts: bool = False) -> None:
        """Step each item up to the richest form that fits."""
        for slot in slots:
            rung = RUNG[basket.items[slot].form]
            for item in self._forms.stored(slot) if rung else ():
                if RUNG[item.form] >= rung or basket.offer({slot: item}) is None:
                    break
        cut = [s for s in slots if grow_excerpts and basket.items[s].form in LADDER[3:] and self._forms.may_excerpt(s)]
        share = int(basket.room * self._rules.excerpt_share) // max(len(cut), 1)
        for slot in cut if share > 0 else ():
            if longer := self._forms.excerpt(slot, basket.items[slot].tokens + share):
                basket.offer({slot: longer})


def too_many_pins(tokens: int, budget: int, limit: int) -> Refused:
    need = "more tokens than can be counted" if tokens >= UNCOUNTABLE else f"{tokens:,} tokens"
    margin = f", less a margin of {budget - limit:,}" if limit < budget else ""
    return Refused(
        ErrorCode.PINS_EXCEED_BUDGET,
        f"the pins need {need} in their shortest allowed forms, and the budget is {budget:,}{margin}; "
        "raise the budget, or give the pins shorter forms and a `min_form`",
    )


def _newest_first(offers: list[Offer]) -> list[Offer]:
    """The same offers, except that those of equal texts swap places so that the newest is tried first."""
    forms_of_texts = [(offer.text, offer.form) for offer in offers]
    if len(set(forms_of_texts)) == len(offers):
        return offers
    places: dict[tuple[str | None, Form], list[int]] = {}
    for place, offer in enumerate(offers):
        if offer.text is not None and offer.waits_for is None:
            places.setdefault(forms_of_texts[place], []).append(place)
    ordered = list(offers)
    for copies in (copies for copies in places.values() if len(copies) > 1):
        by_age = sorted(copies, key=lambda place: -time_of(offers[place].stored[offers[place].members[0]].candidate))
        for place, newer in zip(copies, by_age, strict=True):
            ordered[place] = offers[newer]
    return ordered


def _standing(item: Placed) -> int:
    """Rank an item among copies of its text. A copy makes another redundant only if its rank is at least as high.

    So a historical copy never replaces a current one, and an unmarked copy never replaces one marked as in conflict.
    """
    return (item.status == "current") + item.conflict
