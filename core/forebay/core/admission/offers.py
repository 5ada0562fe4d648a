"""The ways in which each candidate that cleared the floor could enter, in order of value for cost."""

from dataclasses import dataclass
from math import inf
from operator import attrgetter

from forebay.core.admission.claims import Claims
from forebay.core.admission.forms import LADDER, RUNG, Forms
from forebay.core.admission.pins import Pins
from forebay.core.admission.scoring import Need
from forebay.core.admission.units import Units
from forebay.core.admission.view import View
from forebay.core.index import MESSAGE, OBSERVATION
from forebay.core.layouts.base import Placed
from forebay.core.policy import Policy
from forebay.core.relevance import RelevancePolicy
from forebay.core.row import squashed
from forebay.core.scopes import TASK
from forebay.schemas.codes import Reason
from forebay.schemas.fields import Form

# Ranking charges each item about half a label, which is what it costs once labels are shared.
_OVERHEAD = 6
# However short an item is, it takes a label and some of the model's attention, so it is priced as this many tokens.
_LEAST_PRICED = 96


@dataclass(slots=True)
class Offer:
    """One way to admit a candidate: `members` are its slot and those that must come with it, at one `form`."""

    rank: tuple[float, str, int]
    members: list[int]
    form: Form
    stored: dict[int, Placed]
    least: int
    # The text by which duplicates are found. It is None for turns and groups, where a repeat has its own meaning.
    text: str | None
    # The successor of a superseded candidate, which must have entered on its own merit first.
    waits_for: int | None


def make_offers(
    view: View,
    claims: Claims,
    units: Units,
    forms: Forms,
    pins: Pins,
    need: Need,
    policy: Policy,
    budget: int,
    room: int | None = None,
) -> tuple[list[Offer], dict[int, Reason]]:
    """The offers, best first, and the reason for each contender that can make none.

    `room` is what is still free, by default the budget less the pins. What is not worth its share of it is irrelevant.
    """
    offers: list[Offer] = []
    misses: dict[int, Reason] = {}
    led_groups: dict[str, int] = {}
    if room is None:
        # A long pin can be cut down to an excerpt, so the pins are never taken to leave less than a quarter.
        room = max(budget - sum(forms.stored(slot)[-1].tokens for slot in pins.explicit), budget // 4)
    maker = _OfferMaker(view, forms, policy, room)
    likely = need.above(least_chance(0, room, policy.relevance), view.ids)
    contenders = [slot for slot in likely if slot not in pins.slots and not view.invalid[slot]]
    for slot, candidate in zip(contenders, [view.index.row(slot).candidate for slot in contenders], strict=True):
        if candidate.claim and claims.has_lost(slot):
            misses[slot] = Reason.CONFLICT_LOST
            continue
        group = candidate.group
        if group is not None and led_groups.setdefault(group, slot) != slot:
            misses[slot] = misses.get(led_groups[group], Reason.OVER_BUDGET)
            continue
        unit = units.gather(slot, pins.slots, budget)
        if isinstance(unit, Reason):
            misses[slot] = unit
        elif ways := maker.offers_of(unit, need.of[slot]):
            offers += ways
            misses[slot] = Reason.OVER_BUDGET
        elif group is not None:
            del led_groups[group]
    offers.sort(key=attrgetter("rank"))
    return _with_first(offers, need), misses


def _with_first(offers: list[Offer], need: Need) -> list[Offer]:
    """Put the standing facts and then the most likely item first, so that many small ones cannot crowd them out."""
    best = {offer.members[0]: offer for offer in reversed(offers) if offer.waits_for is None}
    first = [best.pop(slot) for slot in need.standing if slot in best]
    first += sorted(best.values(), key=lambda offer: (-need.of[offer.members[0]], offer.rank))[:1]
    moved = set(map(id, first))
    return first + [offer for offer in offers if id(offer) not in moved]


def least_chance(tokens: int, room: int, policy: RelevancePolicy) -> float:
    """The probability at which an item is worth its tokens: a short fact needs a smaller chance than a page."""
    return max(policy.floor, policy.price * min(max(tokens, _LEAST_PRICED) / max(room, 1), 1))


def _is_priced(item: Placed) -> bool:
    """A task's own state enters by recency, and one side of a conflict must not be priced out alone."""
    return not item.conflict and not (item.section == "state" and TASK in item.candidate.scope)


class _OfferMaker:
    """Prices and ranks the forms of a unit. It copies the policy's numbers, which are slow to read from a model."""

    def __init__(self, view: View, forms: Forms, policy: Policy, room: int) -> None:
        self._view, self._forms, self._policy, self._room = view, forms, policy, room
        self._price, self._cost_exponent = policy.relevance.price, policy.relevance.cost_exponent
        self._excerpt_from = policy.packing.excerpt_from

    def offers_of(self, unit: list[int], probability: float) -> list[Offer]:
        view, leader = self._view, unit[0]
        first = (own := self._forms.stored(leader))[0]
        # The most tokens that this probability pays for. Dividing once is quicker than pricing each form.
        affords = probability * max(self._room, 1) / self._price if probability < self._price else inf
        if own[-1].tokens > affords and _is_priced(first):
            return []
        candidate = first.candidate
        is_turn = first.section == "state" and view.flags[leader] & (MESSAGE | OBSERVATION)
        text = squashed(candidate.text) if candidate.group is None and not is_turn else None
        may_cut = first.tokens >= self._excerpt_from and self._may_cut(first, unit, probability)
        if len(unit) > 1 or may_cut or candidate.forms or first.status == "historical":
            return self._at_each_form(unit, probability, text)
        order = (-self._value(probability, first.tokens, 1), candidate.id, 0)
        return [Offer(order, unit, "full", {leader: first}, first.tokens, text, None)]

    def _may_cut(self, item: Placed, unit: list[int], probability: float) -> bool:
        """An excerpt is worth only a part of the text, and is priced as the whole."""
        worth = probability * self._policy.packing.worth.excerpt
        is_too_dear = _is_priced(item) and worth < least_chance(item.tokens, self._room, self._policy.relevance)
        return not is_too_dear and self._forms.may_excerpt(unit[0])

    def _at_each_form(self, unit: list[int], probability: float, text: str | None) -> list[Offer]:
        forms, rules, relevance = self._forms, self._policy.packing, self._policy.relevance
        first = forms.stored(unit[0])[0]
        candidate, is_history = first.candidate, first.status == "historical"
        waits_for = self._view.successor(unit[0]) if candidate.group is None else None
        # The successor is in before its history's turn comes, and with it all that it needs.
        members = unit[:1] if waits_for is not None and not candidate.requires else unit
        cut = {slot for slot in members if forms.may_excerpt(slot)}
        rungs = {RUNG[item.form] for slot in members for item in forms.stored(slot)}
        rungs |= {RUNG["excerpt"]} if cut else set()
        offers = []
        for rung in sorted(rungs)[-1:] if is_history and candidate.group is None else sorted(rungs):
            form = LADDER[rung]
            stored = {slot: _at_or_below(forms.stored(slot), rung) for slot in members}
            sizes = [item.tokens for item in stored.values()]
            least = sum(sizes)
            if form == "excerpt":  # It ranks as the whole text would, so it is only ever a fallback.
                least = sum(rules.excerpt_least if slot in cut else item.tokens for slot, item in stored.items())
                sizes = [forms.stored(slot)[0].tokens for slot in members]
            worth = rules.historical_worth if is_history else getattr(rules.worth, form, 1.0)
            bar = least_chance(sum(sizes), self._room, relevance) if _is_priced(first) else relevance.floor
            if (probability * worth if form == "excerpt" else probability) < bar:
                continue
            value = self._value(probability * worth, sum(sizes), len(members))
            # History ranks after all that is current, and an older step after a newer one.
            order = (float(len(unit)) if waits_for is not None else -value, candidate.id, rung)
            offers.append(Offer(order, members, form, stored, least, text, waits_for))
        return offers

    def _value(self, worth: float, tokens: int, items: int) -> float:
        return float(round(1e12 * worth / (tokens + _OVERHEAD * items) ** self._cost_exponent))


def _at_or_below(forms: list[Placed], rung: int) -> Placed:
    return next((item for item in forms if RUNG[item.form] >= rung), forms[-1])
