"""The JSON Schema and the AsyncAPI description are current, and true of real records."""

import json
import runpy
from functools import reduce
from pathlib import Path
from random import Random

import orjson
import pytest
from jsonschema import Draft7Validator, Draft202012Validator

from forebay.core.letters import dead_letter
from forebay.schemas.codec import check, encode, encode_output
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.outputs import Confirmation
from support.core import World, random_candidate, random_event

FOLDER = Path(__file__).parents[2] / "schemas"
WIRE = runpy.run_path(str(FOLDER.parent / "scripts" / "wire_schemas.py"))
TYPES = WIRE["TYPES"]
SCHEMA = json.loads((FOLDER / "forebay.schema.json").read_text())
API = json.loads((FOLDER / "asyncapi.json").read_text())
PUT = {"type": "put", "space": "s", "id": "a", "source": "memory", "text": "t"}
ASK = {"space": "s", "id": "r", "query": "q"}


def test_the_files_are_current():
    made = WIRE["documents"]()
    kept = {path.name: path.read_text() for path in FOLDER.glob("*.json")}
    assert made.keys() == kept.keys()
    assert [name for name in made if made[name] != kept[name]] == [], "run: python scripts/reference.py"


def real_records():
    rng, world = Random(0), World()
    for second in range(60):
        world.send(**random_event(rng, second))
    yield from (encode(entry.body) for _, entry in world.everything if entry.body.type in TYPES)
    yield from (encode(check(PUT | random_candidate(rng, "a", "bc"))) for _ in range(20))
    yield encode(check({"type": "request", **ASK, "window": 9, "candidates": [random_candidate(rng, "a", "bc")]}))
    yield encode(check({"type": "watch", **ASK, "budget": 0}))
    for kind, fields in {"unwatch": {"id": "r"}, "feedback": {"request": "r"}, "confirm": {"after": ["e"]}}.items():
        yield encode(check({"type": kind, "space": "s", **fields}))
    yield encode(check({"type": "grant", "space": "s", "shared": ["handbook"]}))
    failed = world.ask("heron", pin=["nobody"])
    yield from map(encode_output, [failed, world.ask("heron basalt quince", scope={"user": "ann"})])
    yield encode_output(Confirmation(space="s", outcomes={"e1": world.outcome("e1")}))
    yield from map(encode_output, world.ledger.memory_changes.kept("s"))
    yield encode_output(dead_letter(b"\xff", None, None, "e", failed.error, world.now))


@pytest.mark.parametrize("format", ["text", "openai-chat", "openai-responses", "anthropic"])
def test_a_bundle_is_encoded_as_pydantic_would(format):
    rng, world = Random(0), World()
    for second in range(60):
        world.send(**random_event(rng, second))
    world.put("other", "The weir was rebuilt.")
    for side in "ab":
        world.put(f"claim-{side}", f"The heron is {side}.", claim={"key": "heron", "value": side})
    for fields in ({}, {"scope": {"user": "ann", "task": "t"}}, {"pin": ["nobody"]}):
        bundle = world.ask("heron basalt quince", format=format, **fields)
        assert bundle.error or (bundle.conflicts and bundle.dropped)
        assert encode_output(bundle) == orjson.dumps(bundle.model_dump(mode="json", exclude_none=True))


def test_real_records_of_every_type_are_valid():
    Draft202012Validator.check_schema(SCHEMA)
    records = [json.loads(raw) for raw in real_records()]
    assert {record["type"] for record in records} == TYPES.keys()
    for record in records:
        Draft202012Validator(SCHEMA).validate(record)
        payload = API["components"]["messages"][record["type"]]["payload"]
        Draft7Validator({**payload, "components": API["components"]}).validate(record)


@pytest.mark.parametrize(
    "record",
    [
        PUT | {"scop": {}},
        PUT | {"pin": True},
        PUT | {"id": ""},
        PUT | {"confidence": 2},
        PUT | {"scope": {"user": []}},
        PUT | {"forms": {"tiny": "t"}},
        {"type": "request", **ASK},
        {"type": "request", **ASK, "budget": -1},
        {"type": "erase", "space": "s", "all": False},
        {"type": "erase", "space": "s", "id": "a", "all": True},
        {"space": "s", "id": "a"},
    ],
)
def test_the_schema_refuses_what_the_codec_does(record):
    assert not Draft202012Validator(SCHEMA).is_valid(record)
    with pytest.raises(InvalidRecord):
        check(record)


def test_every_reference_resolves_and_every_type_has_a_topic():
    references = []
    json.loads(json.dumps(API), object_hook=lambda node: references.append(node.get("$ref")))
    assert all(reduce(dict.get, ref.split("/")[1:], API) for ref in references if ref)
    assert {kind for channel in API["channels"].values() for kind in channel["messages"]} == TYPES.keys()
