"""An erasure withholds the past bundles and dead letters that it touches, and no others."""

import json
import re
from random import Random

import pytest

from forebay.core.letters import dead_letter
from forebay.core.withholding import Screen
from forebay.schemas.bundle import Problem
from support.core import SPACE, WORDS, World, random_event, when
from support.loops import Loop

ANA, BO = {"user": "ana"}, {"user": "bo"}


def withheld(client, space, count):
    with client.bundles(space, from_start=True) as past:
        bundles = [past.get(30) for _ in range(count)]
    assert all(bool(bundle.text) != any("withheld" in each for each in bundle.warnings) for bundle in bundles)
    return {bundle.request for bundle in bundles if not bundle.text}


def test_only_bundles_that_held_erased_content_are_withheld(client, space):
    def put(id, **fields):
        client.put(space, **{"id": id, "source": "memory", "text": f"The text of {id}.", **fields})

    asked = []

    def ask(name, scope, *pins, inline=None):
        candidates = [{"source": "file", "text": "Given inline.", "pin": True, **inline}] if inline else []
        assert client.admit(space, "", 500, id=name, scope=scope, pin=pins, candidates=candidates).text
        asked.append(name)

    put("public")
    put("ana's", scope=ANA)
    put("bo's", scope=BO)
    put("digest", derived_from=["ana's"])
    put("handed over", scope={"user": ["ana", "bo"]})
    ask("her own", ANA, "ana's", "public")
    ask("derived from hers", BO, "digest")
    ask("her version of an id that moved", BO, "handed over")
    ask("her inline", ANA, inline={"id": "note"})
    ask("her inline over a stored id", ANA, inline={"id": "public"})
    ask("inline from hers", BO, inline={"id": "note", "derived_from": ["ana's"]})
    hers = set(asked)
    put("handed over", scope=BO, version=2)
    ask("the later version", BO, "handed over")
    ask("public for her", ANA, "public")
    ask("his, replaced since", BO, "bo's")
    ask("his inline", BO, inline={"id": "note"})
    put("bo's", scope=BO, text="Newer.")

    client.wait(space, [client.erase(space, scope={"user": "nobody"})])
    assert withheld(client, space, len(asked)) == set()
    client.wait(space, [client.erase(space, scope=ANA)])
    assert withheld(client, space, len(asked)) == hers
    put("ana's", scope=ANA)
    ask("hers, put again", ANA, "ana's")
    client.wait(space, [client.erase(space, id="unknown")])
    assert withheld(client, space, len(asked)) == hers


def test_a_shared_spaces_erasure_withholds_only_the_bundles_that_showed_it(client, space):
    book = f"{space}-book"
    for id in ("kept", "gone"):
        client.put(book, id=id, source="file", text=f"The page {id}.")
    client.wait(book)
    client.grant(space, [book])
    for id in ("kept", "gone"):
        client.admit(space, "", 500, id=id, pin=[f"@{book}/{id}"])
    client.wait(book, [client.erase(book, id="gone")])
    assert withheld(client, space, 2) == {"gone"}


def test_only_the_erased_persons_steps_are_withheld(client, space):
    asked = {}
    for user in ("ana", "bo"):
        loop = Loop(client, space=space, task=user).say(f"I am {user}.")
        asked[user] = [loop.call(f"Result {n}.").step(scope={"user": user}).bundle for n in range(3)]
    client.wait(space, [client.erase(space, scope=ANA)])
    seen = {}
    with client.bundles(space, from_start=True) as past:
        while asked["bo"][-1].request not in seen:
            bundle = past.get(30)
            seen[bundle.request] = bundle
    assert [seen[step.request].messages for step in asked["ana"]] == [None] * 3
    assert [seen[step.request].messages for step in asked["bo"]] == [step.messages for step in asked["bo"]]
    [listed] = client.requests(space, request=asked["bo"][-1].request).items
    assert listed.admitted == len(asked["bo"][-1].items)
    assert {client.why(space, step.request).reproduction for step in asked["bo"]} == {"identical"}


def test_another_users_dead_letter_can_still_be_read(client, space):
    client.put(space, id="note", source="memory", scope={"user": "al"}, text="Al's note")
    for scope in (ANA, BO):
        client.wait(space, [client.put(space, id="note", source="memory", scope=scope, text="A refused note")])
    for user, expected in (("nobody", [None, None]), ("al", [None, None]), ("ana", [True, None])):
        client.wait(space, [client.erase(space, scope={"user": user})])
        letters = sorted(client.dead_letters(space), key=lambda letter: letter.time)
        assert [letter.withheld for letter in letters] == expected
    assert letters[0].text is None and "A refused note" in letters[1].text


@pytest.mark.parametrize("seed", range(15))
def test_in_a_random_history_a_bundle_is_withheld_just_when_its_text_was_erased(seed):
    rng, world, bundles = Random(seed), World(), []
    for _ in range(80):
        world.send(**random_event(rng, world.seconds))
        scope = {"user": rng.choice(["ann", "bo"]), "task": f"t{world.seconds // 25}"}
        bundles.append(world.answer(" ".join(WORDS[:3]), scope=scope, continuity="off"))
    for _ in range(2):
        records = world.archive.records
        stored = "".join(entry.body.text for _, entry in records if entry.body.type == "put")
        screen = Screen(lambda _: world.tables.latest_erasure().position, lambda _, records=records: records, list)
        for bundle in bundles:
            is_stored = all(text in stored for text in re.findall(r"<text \d+>", bundle.text))
            assert screen.bundle(bundle).text == (bundle.text if is_stored else "")
        world.sweep()


def record(**fields):
    return json.dumps({"type": "put", "space": SPACE, "id": "x", "source": "memory", "text": "Words.", **fields})


@pytest.mark.parametrize(
    ("erasure", "raw", "is_withheld"),
    [
        ({"scope": ANA}, record(scope={"user": ["ana", "bo"]}), True),
        ({"scope": ANA}, record(scope=BO, text="ana"), False),
        ({"scope": ANA}, record(derived_from=["hers"]), True),
        ({"scope": ANA}, record(id="hers"), True),
        ({"scope": ANA}, record(scpoe=ANA), True),
        ({"scope": ANA}, record(scpoe=BO, text="A banana."), False),
        ({"scope": ANA}, record(scope=BO, txet="Ask ana."), False),
        ({"scope": ANA}, record(scope=ANA)[:-2], True),
        ({"scope": ANA}, record(scope=BO)[:-2], False),
        ({"scope": ANA}, record(derived_from="hers", source=None), True),
        ({"scope": ANA}, '{"customer": "users/ana", "body": "From a topic of their own."}', True),
        ({"scope": ANA}, json.dumps({"type": "request", "space": SPACE, "id": "r", "budget": 9, "scope": ANA}), True),
        ({"scope": {"user": "Zoë"}}, record(scpoe={"user": "Zoë"})[:-1], True),
        ({"scope": {"user": "ana", "app": "shop"}}, record(scope=ANA), False),
        ({"id": "hers"}, record(id="hers", scope=BO), True),
        ({"id": "text"}, record(source=None), False),
        ({"all": True}, record(scope=BO)[:-2], True),
    ],
)
@pytest.mark.parametrize("space", [SPACE, None])
def test_a_dead_letter_is_withheld_if_it_names_what_was_erased(erasure, raw, is_withheld, space):
    world = World()
    world.put("hers", "heron", scope=ANA)
    problem = Problem(code="invalid_record", message="")
    letter = dead_letter(raw.encode(), None, space, "e", problem, world.now)
    world.send("erase", **erasure)
    for _ in range(2):
        screen = Screen(
            lambda _: world.tables.latest_erasure().position, lambda _: world.archive.records, lambda: [SPACE]
        )
        assert bool(screen.letter(letter).withheld) == is_withheld
        world.sweep()


@pytest.mark.parametrize(("sent", "is_withheld"), [(0, True), (50, False)])
def test_a_letter_that_follows_an_erasure_goes_by_its_records_time(sent, is_withheld):
    world = World()
    world.send("erase", scope=ANA)
    raw = record(scpoe=ANA, time=when(sent).isoformat()).encode()
    world.seconds = 60
    letter = dead_letter(raw, None, SPACE, "e", Problem(code="invalid_record", message=""), world.now)
    assert bool(Screen(lambda _: 1, lambda _: world.archive.records, list).letter(letter).withheld) == is_withheld
