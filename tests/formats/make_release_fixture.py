"""Records what a release stores and what it offers, for later releases to be tested against.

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
from formats.surface import describe
from support.commands import forebay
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

    settings = {"partitions": 1, "erasure_sweep_seconds": 1, "sweep_seconds": 3600, "encoder": Settings().encoder}
    with TemporaryDirectory() as path, own_servers(Path(path)) as servers, Rig(servers, Path(path), **settings) as rig:
        record(rig)
        rig.staff(1)
        write("rendered", publish_transcripts(rig.client))
        exports = [printed("export", "--space", SPACE, "--with-erasures", "--url", rig.address)]
        exports += [printed("export", "--space", s, "--url", rig.address) for s in ["library", *TRANSCRIPTS]]
        (target / "export.jsonl").write_text("".join(exports))
        eventually(lambda: not any(part.behind for part in rig.client.status().partitions), "the tables")
        rig.workers[0].stop()
        write("ledger", dump_ledger(rig))
        write("tables", dump_tables(rig))
        write("outputs", dump_outputs(rig))
    (target / "policy.toml").write_text(printed("policy"))
    printed("tune", EVERYDAY, "--output", target / "tuned.toml")
    write("surface", ({"name": name, **facts} for name, facts in describe().items()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
