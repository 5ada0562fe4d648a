"""The outputs and policy files of every release are read whole."""

import json
import tomllib
from pathlib import Path

import pytest

from forebay.client import connect
from forebay.core.relevance import RelevancePolicy
from forebay.schemas.bundle import Bundle
from forebay.schemas.outputs import Confirmation, DeadLetter, Verdict
from forebay.streams.toolkit import load_policy
from formats.stored import holds, lines

pytestmark = pytest.mark.parametrize("release", ["07641d6", "ad0a84e"])
OUTPUTS = {"bundles": Bundle, "receipts": Confirmation, "graduation": Verdict, "dead-letter": DeadLetter}


def test_its_outputs_are_read_whole(release):
    records = lines(release, "outputs")
    assert {record["topic"] for record in records} == OUTPUTS.keys()
    for record in records:
        output = OUTPUTS[record["topic"]].model_validate_json(record["value"])
        assert holds(output.model_dump(mode="json"), json.loads(record["value"]))


@pytest.mark.parametrize("name", ["policy.toml", "tuned.toml"])
def test_its_policy_files_keep_their_values_and_answer(release, name, caplog):
    file = Path(__file__).with_name(release) / name
    policy, written = load_policy(file), tomllib.loads(file.read_text())
    # It holds only the earlier scorer's defaults and weights, which give way to the present ones.
    del written["relevance"]
    assert holds(policy.model_dump(mode="json"), written)
    assert policy.relevance == RelevancePolicy() and "run `forebay tune` again" in caplog.text
    with connect(policies=[file]) as client:
        client.put("acme", id="db", source="memory", text="The event store runs on PostgreSQL.")
        assert [item.id for item in client.admit("acme", "What does the event store run on?", 512).items] == ["db"]
        assert not client.admit("acme", "Write a limerick about a walrus.", 512).items
