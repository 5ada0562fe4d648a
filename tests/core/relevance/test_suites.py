"""A slice of each public suite, through the whole of admission, guards the shipped weights against regression."""

import gzip
from pathlib import Path
from statistics import fmean

import orjson
import pytest

from forebay.client import connect
from forebay.schemas.codec import decode
from forebay.schemas.events import Put
from forebay.schemas.request import Request


@pytest.mark.parametrize(
    ("suite", "most_puts", "least"),
    [
        ("conversations", 419, 0.76),
        ("tools", 120, 0.92),
        ("documents", 160, 0.92),
        ("languages", 240, 0.975),
        ("restraint", 419, 0.92),
    ],
)
def test_a_slice_of_the_suite(shared_dir: Path, suite: str, most_puts: int, least: float) -> None:
    folder = shared_dir / "suites" / suite
    labels = orjson.loads((folder / "labels.json").read_bytes())
    records = [decode(line) for line in gzip.decompress((folder / "input.jsonl.gz").read_bytes()).splitlines()]
    records = [record for record in records if record.space == records[0].space]
    puts = [record for record in records if isinstance(record, Put)][:most_puts]
    held = {put.id for put in puts}
    requests = [each for each in records if isinstance(each, Request) and held.issuperset(labels[each.id])]
    requests = requests[:: len(requests) // 50 or 1]

    with connect() as client:
        for put in puts:
            client.publish(put)
        bundles = {request.id: {item.id for item in client.ask(request).items} for request in requests}
    marks = [fmean(name in ids for name in labels[key]) if labels[key] else not ids for key, ids in bundles.items()]
    assert len(marks) >= 15
    assert fmean(marks) >= least
