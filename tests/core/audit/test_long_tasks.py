"""A late step of a long task is explained without making each earlier step whole."""

from forebay.client import Client
from forebay.client.transports.local import LocalBackend
from forebay.core import answers
from forebay.core.answers import StoredSteps, whole_answers
from forebay.schemas.ledger import Answer
from forebay.streams.settings import Settings


def test_one_step_made_whole_is_the_bundle_that_its_caller_got(monkeypatch):
    client, messages, bundles = Client(backend := LocalBackend(Settings(encoder="none"))), [], []
    for number in range(40):
        messages += [{"role": role, "content": f"Turn {number}. " * 12} for role in ("assistant", "user")]
        last = client.step("s", "t", {"messages": messages[1:]}, 3000, format="openai-chat").bundle
        bundles.append(last)
    (archive,) = backend._source.archives("s")
    stored = [entry.body for _, entry in archive.records if isinstance(entry.body, Answer)]
    assert any(answer.kept for answer in stored) and any(answer.continuity.cause for answer in stored)
    steps = StoredSteps(stored)
    wholes = list(map(steps.whole, stored))
    assert [whole.items for whole in wholes] == [bundle.items for bundle in bundles]
    assert [whole.previous for whole in wholes[1:]] == [whole.manifest for whole in wholes[:-1]]
    assert wholes == list(whole_answers(stored)) == list(whole_answers(stored[::-1]))[::-1]
    assert StoredSteps(stored[2:]).whole(stored[3]) == stored[3]

    applied, apply = [], answers.apply_to_manifest
    monkeypatch.setattr(answers, "apply_to_manifest", lambda *pair: applied.append(pair) or apply(*pair))
    assert client.why("s", last.request).reproduction == "identical"
    assert [each.result for each in client.replay("s", last.request)] == ["identical"]
    assert len(applied) <= 2
