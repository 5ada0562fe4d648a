"""The ways in which each candidate that cleared the floor could enter, in order of value for cost."""

from dataclasses import dataclass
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
from forebay.core.row import squashed
from forebay.core.scopes import TASK
from forebay.schemas.codes import Reason
from forebay.schemas.fields import Form

# Ranking charges each item about half a label, which is what it costs once labels are shared.
_OVERHEAD = 6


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
) -> tuple[list[Offer], dict[int, Reason]]:
    """The offers, best first, and the reason for each contender that can make none.

    What is too unlikely for its size makes none and is irrelevant, however much room there is.
    """
    offers: list[Offer] = []
    misses: dict[int, Reason] = {}
    led_groups: dict[str, int] = {}
    maker = _OfferMaker(view, forms, policy, need)
    likely = need.above(policy.relevance.floor, view.ids)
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


def _is_priced(item: Placed) -> bool:
    """A task's own state enters by recency, and one side of a conflict must not be priced out alone."""
    return not item.conflict and not (item.section == "state" and TASK in item.candidate.scope)


class _OfferMaker:
    """Prices and ranks the forms of a unit."""

    def __init__(self, view: View, forms: Forms, policy: Policy, need: Need) -> None:
        self._view, self._forms, self._policy, self._need = view, forms, policy, need

    def offers_of(self, unit: list[int], probability: float) -> list[Offer]:
        view, leader = self._view, unit[0]
        first = (own := self._forms.stored(leader))[0]
        if probability < self._bar(leader, own[-1].tokens):
            return []
        candidate = first.candidate
        is_turn = first.section == "state" and view.flags[leader] & (MESSAGE | OBSERVATION)
        text = squashed(candidate.text) if candidate.group is None and not is_turn else None
        may_cut = self._forms.may_excerpt(leader)
        if len(unit) > 1 or may_cut or candidate.forms or first.status == "historical":
            return self._at_each_form(unit, probability, text)
        order = (-self._value(probability, first.tokens, 1), candidate.id, 0)
        return [Offer(order, unit, "full", {leader: first}, first.tokens, text, None)]

    def _bar(self, slot: int, tokens: int) -> float:
        """The probability that the candidate needs to enter with this many tokens."""
        priced = tokens if _is_priced(self._forms.stored(slot)[0]) else 0
        return self._policy.relevance.least_chance(priced) * self._need.strictness.get(slot, 1)

    def _at_each_form(self, unit: list[int], probability: float, text: str | None) -> list[Offer]:
        forms, rules = self._forms, self._policy.packing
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
            if (probability * worth if form == "excerpt" else probability) < self._bar(unit[0], sum(sizes)):
                continue
            value = self._value(probability * worth, sum(sizes), len(members))
            # History ranks after all that is current, and an older step after a newer one.
            order = (float(len(unit)) if waits_for is not None else -value, candidate.id, rung)
            offers.append(Offer(order, members, form, stored, least, text, waits_for))
        return offers

    def _value(self, worth: float, tokens: int, items: int) -> float:
        return float(round(1e12 * worth / (tokens + _OVERHEAD * items) ** self._policy.relevance.cost_exponent))


def _at_or_below(forms: list[Placed], rung: int) -> Placed:
    return next((item for item in forms if RUNG[item.form] >= rung), forms[-1])
