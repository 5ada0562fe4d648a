"""Step 3: the probability that each candidate is needed, from its relevance and from what the producers said."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from forebay.core.admission.claims import Claims
from forebay.core.admission.task_context import read_task
from forebay.core.admission.view import View
from forebay.core.index import STANDING, TOOL, TURN, WEIGHED
from forebay.core.policy import Policy
from forebay.core.relevance import Query, Scores
from forebay.core.relevance.arrays import Mask
from forebay.core.row import confidence_of
from forebay.core.tokens import Counter

# An importance of 1 multiplies the odds by this, and one of 0 divides them by it.
MOST_LIFT = 5.0
_LABEL_TOKENS = 12
_STANDING_FACTS_TRIED = 256


@dataclass
class Need:
    """`of` maps a slot to the probability that the request needs that candidate. An absent slot counts as zero."""

    relevance: Scores = field(default_factory=Scores)
    of: dict[int, float] = field(default_factory=dict)
    # How many times the floor a slot needs, by its kind. An absent slot needs the floor itself.
    strictness: dict[int, float] = field(default_factory=dict)
    # What changed a probability after relevance, for explanations: (cause, probability after it).
    steps: dict[int, list[tuple[str, float]]] = field(default_factory=dict)
    standing: Sequence[int] = ()

    def set(self, slot: int, probability: float, cause: str) -> None:
        self.of[slot] = round(probability, 6)
        self.steps.setdefault(slot, []).append((cause, self.of[slot]))

    def lift(self, slot: int, probability: float, cause: str) -> None:
        if probability > self.of.get(slot, 0.0):
            self.set(slot, probability, cause)
            self.strictness.pop(slot, None)  # What lends it the probability has cleared its own floor.

    def above(self, floor: float, ids: list[str]) -> list[int]:
        slots = [
            slot
            for slot, probability in self.of.items()
            if probability >= floor and probability > 0 and probability >= floor * self.strictness.get(slot, 1)
        ]
        return best_first(slots, self.of, ids)


def best_first(slots: Iterable[int], need: Mapping[int, float], ids: list[str]) -> list[int]:
    """By probability, then by id. Two sorts by plain keys are quicker than one by pairs."""
    return sorted(sorted(slots, key=ids.__getitem__), key=need.__getitem__, reverse=True)


def standing_facts(view: View, claims: Claims, counter: Counter, policy: Policy, budget: int) -> list[int]:
    """The facts with an importance of 1 that fit in their share of the budget, newest first.

    The query plays no part, so they stay the same from one request to the next. The rest compete on relevance.
    """
    marked = view.index.relevance.most_important(view.visible & ~view.invalid)
    room, facts = budget * policy.packing.standing_share, []
    for slot in view.oldest_first(marked.tolist())[: -_STANDING_FACTS_TRIED - 1 : -1]:
        while (successor := view.successor(slot)) is not None:
            slot = successor  # What replaces a standing fact stands in its place.
        row = view.index.row(slot)
        is_fact = not (view.flags[slot] & (TOOL | TURN) or row.candidate.pin)
        if is_fact and slot not in facts and view.is_current(slot) and not claims.has_lost(slot):
            tokens = row.counts.get(counter.name, {}).get("full") or counter.count(row.candidate.text)
            if tokens + _LABEL_TOKENS <= room:
                room -= tokens + _LABEL_TOKENS
                facts.append(slot)
    return facts


def score(
    view: View, claims: Claims, query: Query, policy: Policy, also: list[int], standing: Sequence[int] = ()
) -> Need:
    """Estimate how likely each visible candidate is to be needed. `standing` comes from `standing_facts`."""
    task, state = read_task(view, query), np.array(view.working_state, np.intp)
    recalled = view.visible & ~view.invalid
    recalled[state] = False
    need = _relevance(view, task.query, recalled, bool(view.visible[state].any()), policy, also)
    floor = policy.relevance.floor
    if task.step and recalled.any():
        for slot, probability in _need(view.index.relevance.score(task.step, recalled, policy.relevance)).of.items():
            if probability >= policy.relevance.step_floor:
                need.lift(slot, probability, "latest_result")
    if view.index.superseding:
        # What replaces a pin is needed as the pin was.
        former_pins = {slot: 1.0 for slot in view.linked("pin") if view.successor(slot) is not None}
        _inherit(view, need, former_pins | {s: need.of[s] for s in need.above(floor, view.ids) if s not in former_pins})
    _add_recency(view, state[view.visible[state]].tolist(), need, policy)
    for slot in view.flagged(need.of, WEIGHED):
        # Nothing further below the floor can be lifted over it.
        if need.of[slot] >= floor / MOST_LIFT:
            _weigh(view, need, slot, policy)
    for slot in standing:
        need.set(slot, 1.0, "standing")
    need.standing = standing
    if view.index.claiming:
        _share_among_rivals(view, claims, need, floor)
    return need


def _relevance(view: View, query: Query, recalled: Mask, has_state: bool, policy: Policy, also: list[int]) -> Need:
    """Score relevance so that the task's own state and invalid rows cannot crowd the rest out of the shortlist.

    State repeats the query's words and enters by recency anyway. An invalid row is scored only to be listed as a miss.
    """
    rules, alone = policy.relevance, replace(query, context=())
    scores = view.index.relevance.score(alone if has_state else query, view.visible, rules, also)
    need, invalid = _need(scores), view.invalid[scores.slots] & scores.shortlisted
    # Many invalid rows make the request's words look common, so they can do harm even when none of them scores.
    is_crowded = 3 * invalid.sum() > len(need.of) or np.any(scores.probabilities[invalid] >= rules.floor / MOST_LIFT)
    if (has_state or is_crowded) and recalled.any():
        wanted = [slot for slot in also if recalled[slot]]
        again = _need(view.index.relevance.score(query, recalled, rules, wanted))
        apart = {slot: probability for slot, probability in need.of.items() if not recalled[slot]}
        explained = again.relevance if wanted == also else replace(scores, warnings=again.relevance.warnings)
        return Need(explained, apart | again.of, again.strictness)
    return need


def _need(scores: Scores) -> Need:
    slots = scores.slots[scores.shortlisted].tolist()
    of, strictness = (values[scores.shortlisted].tolist() for values in (scores.probabilities, scores.strictness))
    return Need(scores, dict(zip(slots, of, strict=True)), dict(zip(slots, strictness, strict=True)))


def _inherit(view: View, need: Need, starts: dict[int, float]) -> None:
    """Pass relevance on to the current successors. Starting from the best, each row is reached once."""
    reached: set[int] = set()
    for start, probability in starts.items():
        walk = [] if view.invalid[start] or start in reached else [start]
        for slot in walk:
            if view.successor(slot) is None:
                need.lift(slot, probability, "inherited")
                continue
            onward = [other for other in view.superseders(slot) if other not in reached]
            reached.update(onward)
            walk += onward


def _add_recency(view: View, state: list[int], need: Need, policy: Policy) -> None:
    rules = policy.task
    for newer, slot in enumerate(reversed(state)):
        need.strictness.pop(slot, None)
        if view.flags[slot] & STANDING:
            need.lift(slot, rules.recency, "standing")
        elif newer < rules.most_recent:
            recency = rules.recency / (1 + newer / rules.recency_halves_after)
            need.set(slot, 1 - (1 - recency) * (1 - need.of.get(slot, 0.0)), "recency")


def _weigh(view: View, need: Need, slot: int, policy: Policy) -> None:
    candidate = view.candidate(slot)
    if candidate.importance is not None:
        lifted = need.of[slot] * MOST_LIFT ** (2 * candidate.importance - 1)
        need.set(slot, lifted / (1 - need.of[slot] + lifted), "importance")
    if candidate.confidence is not None:
        confidence = confidence_of(candidate, view.at, policy.confidence_half_life_days)
        need.set(slot, need.of[slot] * confidence, "confidence")


def _share_among_rivals(view: View, claims: Claims, need: Need, floor: float) -> None:
    """If one side of a conflict is pinned or needed, so is the other."""
    heard: set[str] = set()
    pinned = dict.fromkeys(view.linked("pin"), 1.0)
    for slot in [*pinned, *need.above(floor, view.ids)]:
        if (dispute := claims.dispute(slot)) and dispute.key not in heard:
            heard.add(dispute.key)
            for party in dispute.parties:
                need.lift(party, pinned.get(slot) or need.of[slot], "conflict")
