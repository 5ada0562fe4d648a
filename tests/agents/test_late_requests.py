"""A request that is answered after its reader has gone on, as when a caller retries while a worker is replaced."""

from contextlib import closing

import pytest

from forebay.core.edits import decode_manifest
from forebay.schemas.codec import check, encode
from forebay.schemas.continuity import Manifest
from forebay.streams.redis_tables import RequestKeys, RequestOrder, Tables
from forebay.streams.topics import Outgoing
from support.loops import Loop, extends, log


def manifest(id):
    return Manifest(id=id, step=1, position=0, at=0, budget=100, policy="p", query=0, tokens=0, items=(), segments=())


def test_an_overtaken_request_does_not_disturb_the_task(live_client, space):
    loop = Loop(live_client, space=space).say("Fix the build.")
    reader = {key: value for key, value in loop.step().recall.items() if key != "budget"}
    late = {"type": "request", "space": space, "id": "late", "budget": 3000, "after": ["held"], "deadline_ms": 60_000}
    with live_client.bundles(space) as bundles:
        # It takes the client's partition, and is in Kafka before the steps that overtake it.
        live_client._backend._connection().sender.send(
            [Outgoing("requests", space.encode(), encode(check(late | reader)), None, [])]
        )
        for number in range(2):
            last = loop.call(log(number, 3)).step().bundle
        live_client.put(space, id="unrelated", source="memory", text="Tea is at five.", event_id="held")
        while (bundle := bundles.get(60)).request != "late":
            pass
    assert bundle.status == "ok"
    after = loop.call(log(2, 3)).step().bundle
    assert extends(after, last)
    assert (after.continuity.step, after.continuity.reused) == (last.continuity.step + 1, last.tokens)


@pytest.mark.parametrize(
    ("order", "kept"),
    [
        pytest.param(RequestOrder(1, 9, 100), "first", id="earlier in the same millisecond"),
        pytest.param(RequestOrder(1, 11, 50), "second", id="a clock that is behind"),
        pytest.param(RequestOrder(1, 0, 200), "second", id="a new topic"),
        pytest.param(RequestOrder(2, 9, 50), "second", id="another partition"),
    ],
)
def test_only_an_earlier_request_leaves_the_manifest_alone(settings, order, kept):
    with closing(Tables(settings)) as tables:
        partition = tables.partition(0)
        partition.remember("s", 0, "a", b"answer", "reader", manifest("first"), RequestOrder(1, 10, 100))
        partition.remember("s", 0, "b", b"answer", "reader", manifest("second"), order)
        stored = partition.read_changes("s", 0, 0, RequestKeys(reader="reader")).manifest
        assert decode_manifest(stored) == manifest(kept)
