"""The forms in which a candidate may enter, and what the model is told about it."""

from dataclasses import replace

from forebay.core.admission.claims import Claims
from forebay.core.admission.excerpt import OUTPUT_EDGES, Excerpter, spliced
from forebay.core.admission.pins import Pins
from forebay.core.admission.scoring import Need
from forebay.core.admission.view import View
from forebay.core.layouts.base import Place, Placed
from forebay.core.policy import Packing
from forebay.core.row import is_tool
from forebay.core.tokens import Counter
from forebay.schemas.bundle import Section
from forebay.schemas.candidate import Candidate
from forebay.schemas.fields import Form

# Richest first. A producer's own summary beats a stretch that Forebay picked.
LADDER: tuple[Form, ...] = ("full", "structured", "summary", "excerpt", "anchor")
RUNG = {form: rung for rung, form in enumerate(LADDER)}


class Forms:
    def __init__(
        self, view: View, claims: Claims, pins: Pins, need: Need, query: str, counter: Counter, rules: Packing
    ) -> None:
        self._view, self._claims, self._pins, self._need = view, claims, pins, need
        self._query, self._counter, self._rules = query, counter, rules
        self._stored: dict[int, list[Placed]] = {}
        self._excerpters: dict[int, Excerpter] = {}
        # Where the forms that are made from now on will stand.
        self.place: Place = "pin"

    def stored(self, slot: int) -> list[Placed]:
        """The producer's forms that are allowed, richest first, each shorter than the one before."""
        if (forms := self._stored.get(slot)) is None:
            forms = self._stored[slot] = self.allowed(slot)
            if len(forms) > 1:
                forms[:] = _ever_shorter(forms)
        return forms

    def may_excerpt(self, slot: int) -> bool:
        richest = self.stored(slot)[0]
        if richest.form != "full" or richest.tokens < self._rules.excerpt_from:
            return False
        candidate = richest.candidate
        may_cut = candidate.kind == "observation" or candidate.source in ("retrieval", "file", "tool")
        if not may_cut or candidate.source == "memory" or is_tool(candidate):
            return False
        return richest.status == "current" and self._lowest(slot, candidate) > RUNG["excerpt"]

    def may_cut(self, slot: int) -> bool:
        """Whether its producer and the request's pins allow it to be shortened to an excerpt."""
        return self._lowest(slot, self._view.candidate(slot)) > RUNG["excerpt"]

    def excerpt(self, slot: int, tokens: int) -> Placed | None:
        full = self.stored(slot)[0]
        tokens = min(max(tokens, self._rules.excerpt_least), full.tokens - 1)
        if slot not in self._excerpters:
            edges = OUTPUT_EDGES if full.candidate.kind == "observation" else 0
            self._excerpters[slot] = Excerpter(full.text, self._query, edges)
        chars = tokens * len(full.text) // full.tokens
        while spans := self._excerpters[slot].spans(chars):
            if (count := self._counter.count(text := spliced(full.text, spans))) <= tokens:
                return replace(full, form="excerpt", text=text, tokens=count, spans=spans)
            chars = min(chars * 9 // 10, chars * tokens // count)
        return None

    def allowed(self, slot: int) -> list[Placed]:
        """List every allowed form, including those with no fewer tokens, since their label may be cheaper."""
        view, counter = self._view, self._counter
        row = view.index.row(slot)
        candidate, counts = row.candidate, row.counts.get(counter.name, {})
        full = Placed(
            candidate,
            "full",
            candidate.text,
            counts["full"] if "full" in counts else counter.count(candidate.text),
            "current",
            candidate.claim is not None and self._claims.is_marked(slot),
            self._section(slot, candidate),
            slot in self._pins.slots,
            self._need.of.get(slot, 0.0),
            None,
            self.place,
        )
        full.is_standing = slot in self._need.standing
        if candidate.native:
            full.memo = view.index.memo(slot)
        if (candidate.valid_until or view.index.superseding) and view.is_historical(slot):
            successor = view.successor(slot)
            full.status, full.successor = "historical", None if successor is None else view.ids[successor]
        forms = [full]
        for form in LADDER[1 : self._lowest(slot, candidate) + 1] if candidate.forms else ():
            if form != "full" and form != "excerpt" and (text := candidate.forms.get(form, "")).strip():
                tokens = counts[form] if form in counts else counter.count(text)
                forms.append(replace(full, form=form, text=text, tokens=tokens))
        return [min(forms, key=lambda item: item.tokens)] if full.status == "historical" else forms

    def _lowest(self, slot: int, candidate: Candidate) -> int:
        whole = slot in self._pins.explicit and not self._view.is_historical(slot)
        return RUNG[candidate.min_form or ("full" if whole else "anchor")]

    def _section(self, slot: int, candidate: Candidate) -> Section:
        if candidate.pin and slot in self._pins.explicit and candidate.kind not in ("message", "observation"):
            return "pinned"
        if is_tool(candidate):
            return "tools"
        return "state" if candidate.source == "tool" else candidate.source


def _ever_shorter(forms: list[Placed]) -> list[Placed]:
    kept = forms[:1]
    for item in forms:
        if item.tokens < kept[-1].tokens:
            kept.append(item)
    return kept
