"""Every release opens the ledger and the tables of every format whole. The fixtures are never written again."""

import json
from typing import get_args

import pytest

from faults.rig import Rig, Servers
from forebay.schemas.ledger import LEDGER_FORMAT, Body, decode_entry
from formats.stored import CROSSING, NEVER_SWEEP, SPACE, assert_whole, lines, load

pytestmark = pytest.mark.parametrize("format", range(1, LEDGER_FORMAT + 1))


def test_the_ledger_has_every_kind_of_record(format):
    kinds = {type(decode_entry(line["value"].encode()).body) for line in lines(format, "ledger") if line["value"]}
    assert kinds == set(get_args(Body)) if format == LEDGER_FORMAT else kinds


def test_it_opens_whole_and_is_rebuilt_the_same(format, kafka_server, redis_server, tmp_path):
    with Rig(Servers(kafka_server, redis_server), tmp_path, partitions=1, **NEVER_SWEEP) as rig:
        load(rig, format)
        rig.staff(1)
        assert_whole(rig.client)
        assert "built the tables" not in rig.logs()
        if format > 1:  # A task goes on from its stored manifest, with what its shared space gave it.
            step = rig.client.step("voyage", "crossing", {"messages": CROSSING}, 1000)
            assert step.bundle.continuity.step == 3 and "north of the harbour" in str(step.request)

        def tables():
            names = [f"7:{SPACE}:{name}" for name in ("rows", "heads", "marks", "fences", "reviews", "ended")]
            return {name: rig.redis.hgetall(f"{rig.prefix}:{{0}}:{name}") for name in [*names, "0::rows"]}

        before = tables()
        assert all(before.values())
        assert [json.loads(key) for key in before["0::rows"]] == [[SPACE, "standing"]]
        rig.redis.delete(*rig.redis.keys(f"{rig.prefix}:*"))
        assert_whole(rig.client)
        assert "built the tables" in rig.logs()
        assert tables() == before
