"""Finds the forms in which the pins take the fewest tokens. Labels count too, so the shortest texts may not win."""

from collections.abc import Iterator, Sequence
from itertools import product

from forebay.core.admission.forms import LADDER, Forms
from forebay.core.layouts.base import Layout, Placed
from forebay.core.policy import Packing

_MOST_COMBINATIONS = 256


def shortest(forms: Forms, rules: Packing, slot: int) -> Placed:
    stored = forms.stored(slot)[-1]
    if stored.tokens > rules.excerpt_least and forms.may_excerpt(slot):
        return forms.excerpt(slot, rules.excerpt_least) or stored
    return stored


def squeeze(forms: Forms, layout: Layout, least: dict[int, Placed], limit: int) -> tuple[dict[int, Placed], int] | None:
    """The other choice of forms that renders smallest, and its count; None if the texts alone are too long."""
    choices = [
        list({item.form: item for item in [short, *forms.allowed(slot)] if item.tokens <= limit}.values())
        for slot, short in least.items()
    ]
    # Where two texts meet, a token may be saved.
    tried = (items for items in _combinations(choices) if sum(item.tokens - 1 for item in items) <= limit)
    counted = ((dict(zip(least, items, strict=True)), layout.render(items).tokens) for items in tried)
    return min(counted, key=lambda pair: pair[1], default=None)


def _combinations(choices: list[list[Placed]]) -> Iterator[Sequence[Placed]]:
    """All of them if they are few; otherwise one for each form, and one that avoids the forms that a label names."""
    count = 1
    for choice in choices:
        count = min(count * len(choice), _MOST_COMBINATIONS + 1)
    if count <= _MOST_COMBINATIONS:
        yield from product(*choices)
        return
    for liked in [*((form,) for form in LADDER), ("full", "structured", "anchor")]:
        yield [min(choice, key=lambda item: (item.form not in liked, item.tokens)) for choice in choices]
