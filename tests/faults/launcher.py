"""Runs the real worker with crash points, and if asked a mutation, wrapped around the product's functions.

A point is armed by a file of its name in FAULTS_FOLDER, which holds an action. One worker claims it by renaming it.
While the file `hold-tables` is there, no table role looks at Redis.
"""

import asyncio
import os
import signal
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from forebay.agents import faust_app
from forebay.agents.role import Role
from forebay.agents.source import SourceRole
from forebay.cli.main import main
from forebay.core.sharing import IndexPart
from forebay.streams import redis_scripts
from forebay.streams.index_cache import IndexCache
from forebay.streams.redis_stores import not_ready
from forebay.streams.redis_tables import Partition
from forebay.streams.table_writer import TableWriter
from forebay.streams.toolkit import Toolkit

FOLDER = Path(os.environ["FAULTS_FOLDER"])


def reach(point, message="injected"):
    claimed = FOLDER / f"{point}.{os.getpid()}"
    try:
        (FOLDER / point).rename(claimed)
    except FileNotFoundError:
        return
    match claimed.read_text():
        case "kill":
            claimed.write_bytes(message if isinstance(message, bytes) else b"")
            os.kill(os.getpid(), signal.SIGKILL)
        case "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(0.2)  # Another thread may take the signal, and this one must not run on meanwhile.
        case "hang":
            time.sleep(3600)
        case "raise":
            raise RuntimeError(message)


def add_points():
    send, write, commit = Role.send, Partition.write, faust_app._Consumer.force_commit
    prepare, resolve_request = Toolkit.prepare, Toolkit.resolve_request
    advance = TableWriter.advance

    async def sending(self, records):
        records = list(records)
        if self.name == "table" or not records:
            return await send(self, records)
        reach(f"{self.name}-before-write", records[0].value)
        # Of all that the source role sends, the loss of such a put is sure to show in the checker's model.
        if put := next((record.value for record in records if b" lasting <" in (record.value or b"")), None):
            reach(f"{self.name}-before-put", put)
        await send(self, records)
        return reach(f"{self.name}-after-write")

    def writing(self, expected, new, commands=(), vouch=False):
        commands = list(commands)
        rows = (values for name, key, values in commands if name == "HSET" and key.endswith(":rows"))
        # A second write is sure to show only in a row that is replaced next. A sweep withdraws the others again.
        row = next((row for values in rows for row in values[1::2] if b" draft <" in row), None)
        if row:
            reach("table-before-write", row)
        state = write(self, expected, new, commands, vouch)
        if row:
            reach("table-after-write")
        return state

    def advancing(self, records):
        if (FOLDER / "hold-tables").exists():
            raise not_ready()
        advance(self, records)

    async def committing(self, *args, **kwargs):
        if self._open and self._open[0][0].is_acked:
            reach(f"{self.app.conf.id.rpartition('.')[2]}-before-commit")
        return await commit(self, *args, **kwargs)

    def preparing(self, event, *args):
        reach("one-record", repr(event))
        return prepare(self, event, *args)

    def resolving(self, request, *args):
        reach("one-request", repr(request))
        return resolve_request(self, request, *args)

    Role.send, Partition.write, faust_app._Consumer.force_commit = sending, writing, committing
    Toolkit.prepare, Toolkit.resolve_request = preparing, resolving
    TableWriter.advance = advancing


def remove_fence():
    fence = "if not is_at(ARGV[1], ARGV[2]) then return 0 end"
    assert fence in redis_scripts.WRITE
    redis_scripts.WRITE = redis_scripts.WRITE.replace(fence, "")


def ignore_run_id():
    check = "meta[6] == run_id()"
    assert check in redis_scripts.LOOK
    for name in ("READ", "LOOK"):
        setattr(redis_scripts, name, getattr(redis_scripts, name).replace(check, "meta[6]"))


def ack_first():
    handle, commit, committing = SourceRole.handle, faust_app._Consumer.force_commit, asyncio.Lock()

    async def committing_alone(self, *args, **kwargs):
        """Otherwise the periodic commit could take the batch's offsets, and still be under way at the kill."""
        async with committing if self.app.conf.id.endswith(".source") else nullcontext():
            return await commit(self, *args, **kwargs)

    async def handling(self, batch):
        copy = faust_app.Batch(batch.partitions)
        batch.ack()
        await self.app.consumer.force_commit()
        while self.app.consumer._finished:  # A commit may time out on a busy machine.
            await self.app.consumer.force_commit()
        await handle(self, copy)

    SourceRole.handle, faust_app._Consumer.force_commit = handling, committing_alone


def keep_shared_rows():
    """An index takes a shared space's new rows, but not its erasures."""
    update = IndexPart.update
    IndexPart.update = lambda self, changes: update(self, ((id, r) for id, r in changes if r or not self._is_shared))


def keep_grants():
    """A cached index goes on with its shared spaces after the grant was withdrawn."""
    follow = IndexCache._follow

    def following(self, cached, *args):
        changes = follow(self, cached, *args)
        return replace(changes, shared=changes.shared or tuple(cached.index.shared))

    IndexCache._follow = following


MUTANTS = {
    "no-fence": remove_fence,
    "early-ack": ack_first,
    "stale-shared": keep_shared_rows,
    "kept-grant": keep_grants,
    "no-run-id": ignore_run_id,
}

if __name__ == "__main__":
    add_points()
    if mutant := os.environ.get("FAULTS_MUTANT"):
        MUTANTS[mutant]()
    main()
