"""Faults of Redis. Each takes the rig and the running load."""

import shutil
from contextlib import nullcontext, suppress
from time import sleep

from redis import ResponseError

from support.servers import eventually


def kill(rig):
    rig.servers.redis.kill()
    sleep(1)
    rig.servers.redis.start()


def empty(rig):
    rig.redis.flushall()


def flush_scripts(rig):
    """Often enough that some flushes fall between a script's loading and its run."""
    for _ in range(400):
        rig.redis.script_flush()
        sleep(0.005)


def fill(rig):
    before = rig.redis.info("errorstats").get("errorstat_OOM")
    rig.redis.config_set("maxmemory", 1)
    try:
        sleep(4)
        assert rig.redis.info("errorstats").get("errorstat_OOM") != before, "Redis refused nothing"
    finally:
        rig.redis.config_set("maxmemory", 0)


def slow_down(rig):
    """First every command is late, and then for a while later than the worker waits."""
    proxy = rig.servers.redis_proxy
    try:
        for proxy.delay in (0.25, 11):
            sleep(4)
    finally:
        proxy.delay = 0


def lose_replies(rig):
    for _ in range(8):
        assert rig.servers.redis_proxy.lose_reply(b"HSET", b":receipts").wait(30), "no write came by"


def strike(harm, is_idle=False):
    def fault(rig, load):
        with load.idle() if is_idle else nullcontext():
            harm(rig)
            load.recover()

    return fault


def roll_back(is_restarted, is_idle):
    def fault(rig, load):
        snapshot = rig.folder / "snapshot.rdb"

        def save():
            with suppress(ResponseError):  # A worker's sweep may be saving.
                return rig.redis.save()

        eventually(save, "a snapshot")
        shutil.copy(rig.servers.redis.directory / "dump.rdb", snapshot)
        load.served()
        load.served()
        strike(lambda rig: (_restart_from if is_restarted else _reload)(rig, snapshot), is_idle)(rig, load)

    return fault


def _restart_from(rig, snapshot):
    server = rig.servers.redis
    server.kill()
    shutil.rmtree(server.directory / "appendonlydir")
    shutil.copy(snapshot, server.directory / "dump.rdb")
    server.extra += ["--appendonly", "no"]
    server.start()
    del server.extra[-2:]
    rig.redis.config_set("appendonly", "yes")


def _reload(rig, snapshot):
    """The process and its run id stay the same."""
    shutil.copy(snapshot, rig.servers.redis.directory / "dump.rdb")
    rig.redis.execute_command("DEBUG", "RELOAD", "NOSAVE")
