"""What a reader is shown while Redis changes its primary. The fault campaign does the same under load."""

import re
from contextlib import closing, suppress

import pytest

from forebay.core.tables.store import TABLES_FORMAT
from forebay.schemas.errors import SetupError, Unavailable
from forebay.stack import RedisServer, free_port
from forebay.streams.broker import Admin
from forebay.streams.connections import open_redis
from forebay.streams.ledger import Ledger
from forebay.streams.redis_tables import PartitionState, Tables
from forebay.streams.settings import Settings
from forebay.streams.table_writer import TableWriter
from support.clusters import PRIMARY, redis_with_sentinels
from support.pages import read
from support.servers import eventually


def move_to(tables, cursor):
    partition = tables.partition(0)
    return partition.write(partition.read()[0], PartitionState("", 1, cursor, True, True, 0), vouch=True)


def state_in(tables):
    with suppress(Unavailable):
        return tables.partition(0).read()[0]


def test_a_primary_that_was_demoted_is_not_read_even_when_it_is_promoted_again(tmp_path):
    with RedisServer(tmp_path) as server, closing(Tables(Settings(redis_url=f"redis://{server.address}"))) as tables:
        move_to(tables, 1)
        assert state_in(tables).is_ready
        for primary in (("127.0.0.1", free_port()), ("NO", "ONE")):
            tables.redis.replicaof(*primary)
            assert (state_in(tables).cursor, state_in(tables).is_ready) == (1, False)


def test_a_script_that_is_flushed_between_its_loading_and_its_run_is_loaded_again(tmp_path, monkeypatch):
    with RedisServer(tmp_path) as server, closing(Tables(Settings(redis_url=f"redis://{server.address}"))) as tables:
        move_to(tables, 1)
        tables.redis.script_flush()
        load, flushes = tables.redis.script_load, [tables.redis.script_flush] * 2

        def load_and_lose(script):
            return (load(script), flushes and flushes.pop()())[0]

        monkeypatch.setattr(tables.redis, "script_load", load_and_lose)
        assert tables.partition(0).read()[0].cursor == 1 and not flushes


def test_nobody_reads_the_old_primary_once_the_new_one_is_written(tmp_path):
    with redis_with_sentinels(tmp_path, sentinels=1) as redis:
        [new], [sentinel] = redis.pairs().values(), redis.sentinels.values()
        # Forebay has just the rights that the manual names, and the first Sentinel in its address is down.
        page = read("docs/reference/servers.md")
        for node in redis.nodes.values():
            node.execute_command(*re.search(r"ACL SETUSER forebay on [^`]+", page)[0].split())
        sentinel.execute_command(*re.search(r"ACL SETUSER finder on [^`]+", page)[0].split())
        login = {"redis_username": "forebay", "redis_password": "PASSWORD", "redis_sentinel_username": "finder"}
        address = {"redis_url": f"redis://127.0.0.1:{free_port()},{redis.address}/2", **redis.settings, **login}
        with pytest.raises(Unavailable, match="FOREBAY_REDIS_SENTINEL"):
            Tables(Settings(**address, redis_sentinel_password="wrong")).partition(0).read()
        reader, writer = (Tables(Settings(**address, redis_sentinel_password="SECRET")) for _ in range(2))
        eventually(lambda: state_in(reader), "the primary")
        move_to(reader, 1)
        eventually(lambda: "db2" in redis.nodes[new].info("keyspace"), "the replica")

        sentinel.execute_command("SENTINEL", "FAILOVER", PRIMARY)

        def has_moved():
            state_in(reader)
            writer.redis.connection_pool.disconnect()
            return (state := state_in(writer)) and not state.is_ready

        eventually(has_moved, "the new primary")
        move_to(writer, 2)
        assert state_in(reader).cursor == 2
        assert not any(node.acl_log() for node in redis.nodes.values())


def test_catching_up_stops_older_releases_and_has_the_files_rewritten(settings):
    with Admin(settings) as admin, closing(Tables(settings)) as tables:
        admin.create_missing()
        partition = tables.partition(0)
        writer = TableWriter(Ledger(admin), partition, lambda _: None)
        writer.advance([])
        tables.redis.zadd(partition.erasures, {"space": 0})
        tables.redis.hset(partition.meta, mapping={"run": "another", "format": 2})
        writer.advance([])
        assert tables.redis.hmget(partition.meta, "format", "files_hold_erased") == [b"%d" % TABLES_FORMAT, b"1"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"redis_url": "redis://127.0.0.1:1,127.0.0.1:2"}, "several Redis addresses need"),
        ({"redis_cluster": True, "redis_sentinel": PRIMARY}, "not both"),
        ({"redis_url": "redis://127.0.0.1:1,127.0.0.1:x", "redis_sentinel": PRIMARY}, "must read redis://"),
        ({"redis_url": "http://127.0.0.1:1", "redis_sentinel": PRIMARY}, "must read redis://"),
    ],
)
def test_an_address_that_cannot_work_is_refused(given, words):
    with pytest.raises(SetupError, match=words):
        open_redis(Settings(**given))
