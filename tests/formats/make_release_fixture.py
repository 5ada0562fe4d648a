"""Records what a release stores, for later releases to be tested against.

Run it with that release's Python and test helpers, and name the folder to write:

    PYTHONPATH=RELEASE/tests:tests RELEASE/.venv/bin/python tests/formats/make_release_fixture.py tests/formats/COMMIT
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from faults.checker import read_topic
from faults.rig import Rig, own_servers
from forebay.streams.settings import Settings
from forebay.tuning.suite import EVERYDAY
from formats.make_fixture import SPACE, dump_ledger, dump_tables, record
from support.commands import forebay, put
from support.loops import Loop, log
from support.servers import eventually
from support.transcripts import MCP_RESULT, THANKS, TRANSCRIPTS

OUTPUT_TOPICS = ("bundles", "receipts", "graduation", "dead-letter")
DOCUMENT = "# Tickets\n\nA ticket is valid for a day.\n\n# Luggage\n\nA bicycle needs its own ticket.\n"


def publish_transcripts(client):
    """Each provider's transcript goes into a space and a task of that provider's name. Yields each one's bundle."""
    client.publish_messages("library", None, DOCUMENT, name="rules.md")
    client.publish_messages("library", None, MCP_RESULT, producer="maps")
    client.wait("library")
    for format, transcript in TRANSCRIPTS.items():
        ids = [event["id"] for event in _published(client, format, transcript)]
        bundle = client.admit(format, THANKS, 20_000, id="step", scope={"task": format}, format=format, pin=ids)
        yield bundle.model_dump(mode="json", include={"format", "system", "messages", "tools"}) | {"ids": ids}


def _published(client, format, transcript):
    client.publish_messages(format, format, transcript)
    return client.export(format)


def take_steps(client):
    """Two agents work until their budgets force a compaction. Yields what each last sent, and its steps' figures."""
    client.put("shop", id="branch", source="memory", text="The shop's releases are cut from the branch named stable.")
    for format in ("openai-chat", "anthropic"):
        loop = Loop(client, format, 900, "shop", format).say("Which branch are the shop's releases cut from? Build it.")
        steps = []
        for number in range(7):
            steps.append(client.step("shop", format, loop.body, loop.budget, format=format, offer_recall=True).bundle)
            if number < 6:
                loop.call(log(number, lines=10))
        assert any(step.continuity.cleared for step in steps)
        figures = [{"id": s.request, "tokens": s.tokens, "items": [item.id for item in s.items]} for s in steps]
        yield {"format": format, "body": loop.body, "budget": loop.budget, "steps": figures}


def dump_outputs(rig):
    for topic in OUTPUT_TOPICS:
        for found in read_topic(rig.servers.kafka.address, rig.topic(topic)):
            yield {"topic": topic, "key": found.key and found.key.decode(), "value": found.value.decode()}


def printed(*arguments):
    result = forebay(*arguments)
    assert result.status == 0, result.err
    return result.out


def main(target):
    target.mkdir()

    def write(name, lines):
        (target / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))

    settings = {"partitions": 1, "erasure_sweep_seconds": 1, "sweep_seconds": 3600}
    with TemporaryDirectory() as path, own_servers(Path(path)) as servers, Rig(servers, Path(path), **settings) as rig:
        record(rig)
        rig.add_worker(encoder=Settings().encoder)
        rig.staff(1)
        write("rendered", publish_transcripts(rig.client))
        write("steps", take_steps(rig.client))
        exports = [printed("export", "--space", SPACE, "--with-erasures", "--url", rig.address)]
        exports += [printed("export", "--space", s, "--url", rig.address) for s in ["library", "shop", *TRANSCRIPTS]]
        (target / "export.jsonl").write_text("".join(exports))
        eventually(lambda: not any(part.behind for part in rig.client.status().partitions), "the tables")
        rig.workers[0].stop()
        write("ledger", dump_ledger(rig))
        write("tables", dump_tables(rig))
        write("outputs", dump_outputs(rig))
        rig.send_raw("memory", [(None, json.dumps(put("late", "note", "Sent while the workers were down.")).encode())])
        printed("backup", target / "backup.jsonl.gz", "--url", rig.address)
    (target / "policy.toml").write_text(printed("policy"))
    printed("tune", EVERYDAY, "--output", target / "tuned.toml")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
