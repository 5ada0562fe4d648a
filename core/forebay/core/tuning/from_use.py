"""Fits a policy to the feedback and recalls in a space's ledger, and tests it on the requests that came later.

Feedback can seldom name an item that was not shown. So the silence about such an item counts only as far as this
space's evidence names missing items at all.
"""

from bisect import bisect_right
from collections import Counter as Tally
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev

import numpy as np
from scipy.special import stdtrit

from forebay.core.admission.admit import Admission, Question, decide, gate, inline_rows
from forebay.core.admission.task_context import read_task
from forebay.core.admission.window import ContextWindow
from forebay.core.audit.replay import Archive, Replayer
from forebay.core.policy import Policy
from forebay.core.relevance.arrays import Mask
from forebay.core.relevance.model import score_matches
from forebay.core.scopes import canonical
from forebay.core.tokens import Counter
from forebay.core.tuning.fitting import Lesson, fit_policy, lessons_in, policy_values
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused
from forebay.schemas.events import Feedback
from forebay.schemas.ledger import Answer, Entry
from forebay.schemas.limits import LEAST_NAMED_REQUESTS, LEAST_NAMED_TESTS
from forebay.schemas.reports import Selected, Tuning

_LATEST_REQUESTS = 2000
_FITTED_SHARE = 0.7
_CONFIDENCE = 0.9


@dataclass
class Use:
    """An answered request, and what became of its bundle."""

    entry: Entry
    answer: Answer
    feedback: list[Feedback] = field(default_factory=list)
    recalls: list["Use"] = field(default_factory=list)

    def needed(self) -> set[str]:
        """What helped, or what was used if nobody said whether it helped, and what the model had to recall."""
        ids = {id for each in self.feedback for id in each.used}
        verdicts = [each.helpful for each in self.feedback if each.helpful is not None]
        if verdicts and verdicts[-1] is not True:  # The latest verdict stands.
            ids = set(verdicts[-1] or ())
        for recall in self.recalls:
            # A search returns several hits, and only the best is likely to be what the model was looking for.
            ids |= recall.needed() if recall.feedback else {item.id for item in recall.answer.items[:1]}
        return ids


def uses_in(archive: Archive) -> list[Use]:
    """The latest requests that there is evidence on, oldest first."""
    uses: list[Use] = []
    by_id: dict[str, list[Use]] = {}
    last_of_reader: dict[object, Use] = {}
    for entry, answer in archive.answers():
        request, use = answer.request, Use(entry, answer)
        by_id.setdefault(request.id, []).append(use)
        reader = canonical(request.scope), request.reader or (request.transcript and request.transcript.thread)
        if request.recall is None:
            uses.append(use)
            last_of_reader[reader] = use
        elif reader in last_of_reader and request.recall.page == 1 and _found_data(answer):
            last_of_reader[reader].recalls.append(use)
    for _, entry in archive.records:
        if isinstance(event := entry.body, Feedback) and _judges_items(event) and (named := by_id.get(event.request)):
            # An id may be used again, and feedback is about the last bundle before it.
            before = bisect_right(named, entry.appended, key=lambda use: use.entry.appended)
            named[max(before - 1, 0)].feedback.append(event)
    # That a model could recall and did not is evidence too. Without it, every bundle would seem to lack something.
    has_recalls = any(use.recalls for use in uses)
    uses = [use for use in uses if use.feedback or use.recalls or (has_recalls and use.answer.request.offer_recall)]
    uses = [use for use in uses if not (use.answer.erased or use.answer.error)][-_LATEST_REQUESTS:]
    return sorted(uses, key=lambda use: use.answer.position)


def _found_data(recall: Answer) -> bool:
    """Most recalls fetch one of the conversation's own turns, which no score chose to leave out."""
    transcript = recall.request.transcript
    is_turn = transcript and recall.items and recall.items[0].id.startswith(f"{transcript.thread}:")
    return bool(recall.items) and not is_turn and not recall.erased


def _judges_items(feedback: Feedback) -> bool:
    """The proxy reports only `usage`, which does not mean that no item was used."""
    return bool(feedback.used) or feedback.helpful is not None or feedback.usage is None


@dataclass(frozen=True)
class _Evidence:
    """Of one request, by slot: what was named as needed, what was shown, and whether feedback judged that."""

    named: set[int]
    shown: set[int]
    is_judged: bool
    # By slot, the hash of the id of each candidate that was measured or named.
    hashes: dict[int, str] = field(default_factory=dict)

    def label(self, slot: int, prior: float, rate: float) -> tuple[float, float]:
        """The probability that the candidate was needed, and how much that counts in the fit.

        `prior` is the starting policy's, and `rate` is how often a needed item that was not shown gets named.
        """
        if slot in self.named:
            return 1, 1
        return (0 if self.is_judged else prior, 1) if slot in self.shown else (0, rate)

    def chance(self, slot: int, prior: float, rate: float) -> float:
        """The same probability, allowing for the needed items that nobody could name."""
        needed, known = self.label(slot, prior, rate)
        return needed if known == 1 else prior * (1 - rate) / (1 - prior * rate)


def tune_space(archive: Archive, counter_for: Callable[[str | None], Counter], start: Policy | None) -> Tuning:
    """The policy that is returned is the very one that was tested, so it has not seen the later requests."""
    uses, replayer = uses_in(archive), Replayer(archive, counter_for)
    start, split = start or _latest_policy(archive), round(len(uses) * _FITTED_SHARE)
    earlier = [_measure(window, evidence) for window, _, evidence in _revisit(replayer, uses[:split], start)]
    tally = Tally(seen.hashes[slot] for seen, _, _ in earlier for slot in seen.named)
    expected = sum(p for seen, _, priors in earlier for slot, p in priors.items() if slot not in seen.shown)
    found = sum(len((seen.named - seen.shown).intersection(priors)) for seen, _, priors in earlier)
    rate = min(found / expected, 1) if expected else 0
    lessons = [_labelled(lesson, seen, priors, rate, tally) for seen, own, priors in earlier for lesson in own]
    values = policy_values(start, fit_policy(lessons, start.relevance))
    values["relevance"]["uses"] = dict(sorted(tally.items()))
    fitted = Policy.model_validate(values)

    later, before, after = [], [], []
    for window, question, evidence in _revisit(replayer, uses[split:], start):
        old, new = (decide(window.view, replace(question, policy=policy)) for policy in (start, fitted))
        later.append(evidence)
        # Neither policy may vouch for an item that nobody saw, so it gets the lower of their two probabilities.
        priors = {s: p if s in evidence.shown else min(p, new.need.of.get(s, 0)) for s, p in old.need.of.items()}
        before.append(_marks(window, old, evidence, priors, rate))
        after.append(_marks(window, new, evidence, priors, rate))
    named = [each for each in (*(seen for seen, _, _ in earlier), *later) if each.named]
    tuning = Tuning(
        space=archive.space,
        result="too_little_evidence",
        fitted=len(earlier),
        tested=len(later),
        named=len(named),
        named_unshown=sum(not each.named <= each.shown for each in named),
    )
    if len(named) < LEAST_NAMED_REQUESTS or sum(bool(each.named) for each in later) < LEAST_NAMED_TESTS:
        return tuning
    gains = [new.worth - old.worth for old, new in zip(before, after, strict=True)]
    gain, margin = fmean(gains), float(stdtrit(len(gains) - 1, _CONFIDENCE)) * stdev(gains) / len(gains) ** 0.5
    was, now = _means(before), _means(after)
    figures = {"before": was, "after": now, "gain": round(gain, 4), "margin": round(margin, 4)}
    # The gain is partly an estimate, so something that was observed must have improved too.
    is_better = gain > margin and (now.recall > was.recall or now.waste < was.waste)
    verdict = {"result": "better", "policy": values} if is_better else {"result": "no_better"}
    return tuning.model_copy(update=figures | verdict)


def _latest_policy(archive: Archive) -> Policy:
    """The ledger has every value, and a file should have only those that are not the defaults."""
    answers = ((e.appended, e.body.policy_hash) for _, e in archive.records if isinstance(e.body, Answer))
    if (latest := max(answers, default=(0, ""))[1]) and latest not in archive.policies:
        raise Refused(ErrorCode.UNKNOWN_POLICY, f"the ledger has no policy with the hash {latest}; name one")
    stored = Policy.model_validate(archive.policies.get(latest, {}))
    return Policy.model_validate(stored.model_dump(mode="json", exclude_defaults=True))


def _revisit(replayer: Replayer, uses: list[Use], start: Policy) -> Iterator[tuple[ContextWindow, Question, _Evidence]]:
    """Yield each request under its own scope, of the store as it then stood. A step starts from an empty window."""
    for use in uses:
        try:
            question = replace(replayer.reach(use.entry, use.answer), policy=start, previous=None)
            with replayer.index.with_inline_rows(inline_rows(question)) as displaced:
                window = ContextWindow(gate(replayer.index, question.request, displaced), question)
                needed, find, chosen = use.needed(), window.view.find, _chosen_by_score(window)
                slots = {slot for id in needed if (slot := find(id)) is not None}
                # If all that it needed has been erased since, it would pass for a request that needed nothing.
                if slots or not needed:
                    shown = {slot for item in use.answer.items if (slot := find(item.id)) is not None}
                    named = {slot for slot in slots if chosen[slot]}
                    yield window, question, _Evidence(named, shown, bool(use.feedback))
        except Refused:  # Its policy or a pin is gone.
            continue


def _chosen_by_score(window: ContextWindow) -> Mask:
    """By slot, whether it is the score that decides if the candidate enters. Raises Refused if a pin is gone."""
    chosen = window.is_data & ~window.view.invalid
    chosen[list(window.pins.slots)] = False
    return chosen


def _measure(window: ContextWindow, evidence: _Evidence) -> tuple[_Evidence, list[Lesson], dict[int, float]]:
    """The request's lessons, not yet labelled, and the starting policy's probability for each slot in them."""
    view, policy = window.view, window.policy.relevance
    among = window.is_data & ~view.invalid
    among[view.working_state] = False
    lessons, priors = [], {}
    if among.any():
        matches = view.index.relevance.matches(read_task(view, window.query).query, among, policy)
        priors = dict(
            zip(matches.slots.tolist(), score_matches(matches, policy, ()).probabilities.tolist(), strict=True)
        )
        lessons = list(lessons_in(matches, np.ones(len(priors)), is_answerable=False))
    hashes = {slot: str(view.index.relevance.tie_breaks[slot]) for slot in (*priors, *evidence.named)}
    return replace(evidence, hashes=hashes), lessons, priors


def _labelled(lesson: Lesson, evidence: _Evidence, priors: dict[int, float], rate: float, tally: Tally[str]) -> Lesson:
    slots = lesson.slots.tolist()
    # The count leaves out this request, or it would give the answer away.
    uses = np.log1p([tally[evidence.hashes[slot]] - (slot in evidence.named) for slot in slots])
    lesson = replace(lesson, candidates=lesson.candidates | {"needed_before": uses})
    needed, known = np.array([evidence.label(slot, priors[slot], rate) for slot in slots], np.float64).T
    # An item that the search did not find may well be of this kind.
    is_answerable = not evidence.named.isdisjoint(slots) or not evidence.named <= priors.keys()
    return replace(lesson, needed=lesson.needed * needed, known=known, is_answerable=is_answerable)


@dataclass(frozen=True)
class _Marks:
    recall: float | None
    waste: int
    worth: float


def _marks(
    window: ContextWindow, admission: Admission, evidence: _Evidence, priors: dict[int, float], rate: float
) -> _Marks:
    """A bundle is worth the needed items in it, less the probability that the policy asks of each for its size."""
    slots, chosen, price = window.view.index.slots, _chosen_by_score(window), window.policy.relevance.least_chance
    tokens = {slots[item.id]: item.tokens for item in admission.bundle.items if chosen[slots[item.id]]}
    worth = sum(
        evidence.chance(slot, priors.get(slot, 0), rate) - price(size) * admission.need.strictness.get(slot, 1)
        for slot, size in tokens.items()
    )
    recall = len(evidence.named & tokens.keys()) / len(evidence.named) if evidence.named else None
    return _Marks(recall, sum(size for slot, size in tokens.items() if slot not in evidence.named), worth)


def _means(marks: list[_Marks]) -> Selected:
    recall = fmean(each.recall for each in marks if each.recall is not None)
    return Selected(recall=round(recall, 3), waste=round(fmean(each.waste for each in marks), 1))
