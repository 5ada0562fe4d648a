"""What holds of every bundle, over seeded random spaces."""

from itertools import product
from random import Random

import pytest

from forebay.core.admission.admit import admit, gate
from forebay.core.index import SpaceIndex
from forebay.core.layouts import layout_for
from forebay.core.layouts.base import Placed
from forebay.core.layouts.labels import escape
from forebay.core.tables.store import ROWS
from forebay.schemas.codes import ErrorCode, Reason
from support.core import DAY, SPACE, World, ids, random_candidate, reasons, sentence, toolkit, when

SCOPE = {"task": "t", "user": "ann"}
TOKENIZERS = ["o200k_base", "gpt2", "t5"]
MOST_LABEL_TOKENS = 40
POLICIES = ["", 'conflicts = "resolve"', "[packing.caps]\nmemory = 0.2\nfile = 0"]


def random_space(rng, policy=""):
    names = [f"c{number}" for number in range(rng.choice([3, 10, 40]))]
    world = World(policy)
    for id in names:
        world.send("put", **random_candidate(rng, id, names))
    world.send("revoke", id=rng.choice(names))
    return world


def check_laws(world, bundle, request):
    rows, view = world.rows, gate(world.index, request, [])
    items, counter = {item.id: item for item in bundle.items}, toolkit().counters.get(bundle.tokenizer)
    assert counter.count(bundle.text) == bundle.tokens == sum(bundle.shares.values()) <= bundle.budget
    assert len(items) == len(bundle.items) and bool(items) == bool(bundle.text)
    assert not items.keys() & reasons(bundle).keys() and all(count > 0 for count in bundle.dropped_counts.values())
    assert len(items) + len(reasons(bundle)) + sum(bundle.dropped_counts.values()) == len(rows)
    assert len(bundle.dropped) >= min(20, len(rows) - len(items))
    assert all(id in items for id, row in rows.items() if row.candidate.pin and view.is_current(view.find(id)))
    for id, item in items.items():
        candidate, successor = rows[id].candidate, view.successor(view.find(id))
        assert not (rows[id].revoked or candidate.expires_at or candidate.valid_from or candidate.kind == "audit")
        assert set(candidate.requires) <= items.keys()
        mates = [r.candidate for r in rows.values() if candidate.group and r.candidate.group == candidate.group]
        assert all(mate.id in items or mate.kind == "audit" for mate in mates)
        assert item.form == "full" or candidate.min_form != "full"
        assert (item.status == "historical") == bool(candidate.valid_until or successor is not None)
        assert successor is None or view.ids[successor] in items
        assert item.conflict <= any(id in conflict.ids for conflict in bundle.conflicts)
        if item.form == "excerpt":
            assert candidate.source != "memory" and item.status == "current" and "excerpt]" in bundle.text
        else:
            assert escape(candidate.forms.get(item.form, candidate.text)) in bundle.text
        if item.status == "historical" and candidate.min_form is None:
            assert all(item.tokens <= counter.count(text) for text in [candidate.text, *candidate.forms.values()])
    for source, share in world.policy.packing.caps.items():
        assert sum(i.tokens for i in bundle.items if i.source == source and not i.pinned) <= share * bundle.budget


def broken_pins(world, request):
    """The pins that lead, through requirements, groups and successors, to something that may not enter."""
    rows, view = world.rows, gate(world.index, request, [])

    def is_broken(pin):
        for id in (reached := [pin]):
            candidate, successor = rows[id].candidate, view.successor(view.find(id))
            if rows[id].revoked or candidate.expires_at or candidate.valid_from or candidate.kind == "audit":
                return True
            mates = [r.candidate for r in rows.values() if candidate.group and r.candidate.group == candidate.group]
            needs = {*candidate.requires, *(mate.id for mate in mates if mate.kind != "audit")}
            reached += (needs if successor is None else needs | {view.ids[successor]}).difference(reached)
        return False

    return [id for id, row in rows.items() if row.candidate.pin and view.is_current(view.find(id)) and is_broken(id)]


@pytest.mark.parametrize("seed", range(60))
def test_every_bundle_is_legal_exact_and_accounted_for(seed):
    """An error passes only where the test can name its cause, and every seed checks at least one real bundle."""
    rng = Random(seed)
    world = random_space(rng, POLICIES[seed // 3 % 3])
    reader = {"scope": SCOPE, "tokenizer": TOKENIZERS[seed % 3]}
    while broken := broken_pins(world, world.question("", 0, **reader).request):
        assert world.ask("heron", 100_000, **reader).error.code is ErrorCode.PIN_UNAVAILABLE
        world.send("revoke", id=broken[0])
    for budget in (0, rng.randint(10, 60), rng.randint(60, 300), 100_000):
        asked = {"query": sentence(rng), **reader}
        if (bundle := world.ask(budget=budget, **asked)).error:
            assert bundle.error.code is ErrorCode.PINS_EXCEED_BUDGET
            assert (bundle.text, bundle.items, bundle.status) == ("", (), "error")
            pinned = [item for item in world.ask(budget=100_000, **asked).items if item.pinned]
            assert budget < sum(item.tokens + MOST_LABEL_TOKENS for item in pinned)
        else:
            check_laws(world, bundle, world.question(budget=budget, **asked).request)
    assert bundle.status == "ok"


@pytest.mark.parametrize("seed", range(60))
def test_pins_enter_exactly_when_some_choice_of_their_forms_fits(seed):
    rng, world, choices = Random(seed), World(), []
    counter = toolkit().counters.get(TOKENIZERS[seed % 3])
    for id in "abcd"[: rng.randint(1, 4)]:
        forms = {form: sentence(rng, 4) for form in rng.sample(["structured", "summary", "anchor"], rng.randint(0, 2))}
        world.put(id, sentence(rng, 6), "state", pin=True, forms=forms, min_form="anchor")
        candidate = world.rows[id].candidate
        texts = {"full": candidate.text, **forms}.items()
        choices.append(
            [Placed(candidate, f, t, counter.count(t), "current", False, "pinned", True, 0) for f, t in texts]
        )
    layout = layout_for("text", counter, world.policy)
    least = min(layout.render(choice).tokens for choice in product(*choices))
    assert world.ask("q", least - 1, tokenizer=counter.name).error.code is ErrorCode.PINS_EXCEED_BUDGET
    for budget in range(least, least + 4):
        assert ids(world.ask("q", budget, tokenizer=counter.name)) == world.rows.keys()


@pytest.mark.parametrize("seed", range(60))
def test_a_relevant_item_that_fits_is_admitted_to_the_last_token(seed):
    rng, world = Random(seed), World()
    asked = {"query": "heron", "tokenizer": TOKENIZERS[seed % 3]}
    if seed % 2:
        world.put("pin", sentence(rng), "state", pin=True)
    world.put("small", "heron " + sentence(rng), score=1)
    whole = world.ask(**asked)
    world.put("large", "heron " * 500, score=1, importance=1)
    assert "small" in ids(whole) and world.ask(budget=whole.tokens, **asked).text == whole.text
    assert reasons(world.ask(budget=whole.tokens - 1, **asked))["small"] is Reason.OVER_BUDGET


@pytest.mark.parametrize("seed", range(40))
def test_hidden_candidates_change_nothing_but_the_position(seed):
    rng = Random(seed)
    world = random_space(rng, POLICIES[seed % 3])
    seen = world.rows
    asks = [{"query": sentence(rng), "budget": budget, "scope": SCOPE, "at": when(DAY)} for budget in (80, 2000)]
    asks.append(asks[1] | {"pin": ["hidden0"]})
    before = [world.ask(**asked) for asked in asks]
    for number in range(30):
        hidden = random_candidate(rng, f"hidden{number}", list(seen))
        hidden["scope"] = rng.choice([{"user": "bo"}, {"task": "t", "user": "Ann"}, {**SCOPE, "agent": "x"}])
        if number % 3 == 0:
            hidden["text"] = rng.choice(list(seen.values())).candidate.text
        world.send("put", **hidden)
    world.send("revoke", id="hidden1")
    for bundle, asked in zip(before, asks, strict=True):
        assert world.ask(**asked) == bundle.model_copy(update={"position": world.index.position})


@pytest.mark.parametrize("seed", range(30))
def test_neither_the_history_of_an_index_nor_its_slot_order_matters(seed):
    rng = Random(seed)
    world = random_space(rng, POLICIES[seed % 3])
    names = list(world.rows)
    for _ in range(20):
        world.send("erase", id=rng.choice(names), time=when(-9 * DAY))
        world.send("put", version=world.seconds, **random_candidate(rng, rng.choice(names), names))
    world.ask("heron", scope=SCOPE, candidates=[random_candidate(rng, id, names) for id in (names[0], "inline")])
    asks = [{"query": sentence(rng), "budget": budget, "scope": SCOPE} for budget in (80, 300, 5000)]
    before = [world.ask(**asked) for asked in asks]
    rows, position = list(world.store.scan(SPACE, ROWS).items()), world.index.position
    shuffled = SpaceIndex()
    shuffled.update(rng.sample(rows, len(rows)))
    shuffled.position = position
    assert [admit(shuffled, world.question(**asked)).bundle for asked in asks] == before
