"""A late step of a long task is explained without making each earlier step whole."""

from forebay.client import Client
from forebay.client.transports.local import LocalBackend
from forebay.core import answers
from forebay.core.answers import StoredSteps
from forebay.schemas.ledger import Answer
from forebay.streams.settings import Settings


def test_one_step_made_whole_is_what_applying_every_edit_gives(monkeypatch):
    client, messages = Client(backend := LocalBackend(Settings(encoder="none"))), []
    for number in range(40):
        messages += [{"role": role, "content": f"Turn {number}. " * 12} for role in ("assistant", "user")]
        last = client.step("s", "t", {"messages": messages[1:]}, 3000, format="openai-chat").bundle
    (archive,) = backend._source.archives("s")
    stored = [entry.body for _, entry in archive.records if isinstance(entry.body, Answer)]
    assert any(answer.kept for answer in stored) and any(answer.continuity.cause for answer in stored)
    steps = StoredSteps(stored)
    assert [steps.whole(answer) for answer in stored] == [whole for _, whole in archive.answers()]
    assert StoredSteps(stored[2:]).whole(stored[3]) == stored[3]

    applied, apply = [], answers.apply_to_manifest
    monkeypatch.setattr(answers, "apply_to_manifest", lambda *pair: applied.append(pair) or apply(*pair))
    assert client.why("s", last.request).reproduction == "identical"
    assert [each.result for each in client.replay("s", last.request)] == ["identical"]
    assert len(applied) <= 2
