"""A preforking server in miniature: `prefork.py SPACE [ADDRESS]`. It exits with 0 if every process got its own answers.

The parent uses a client, holds a watch open and keeps a thread busy. Then it forks workers that use the same client.
"""

import asyncio
import faulthandler
import os
import signal
import sys
import threading

import pytest

from forebay.client import Unavailable, connect_async

WORKERS, CALLS, HANG_SECONDS = 3, 15, 100
QUERY = "What does the event store run on?"


def remember(space):
    client.put(space, id="db", source="memory", text=f"The event store runs on {space}.", score=1)


def recall(space):
    bundle = client.admit(space, QUERY, 200)
    assert bundle.space == space and f"runs on {space}." in bundle.text, f"{space} got {bundle.space}"


def keep_busy():
    while not has_forked.is_set():
        recall(base)


def work(space):
    signal.alarm(HANG_SECONDS)
    remember(space)
    for _ in range(CALLS):
        recall(space)
    recall(base)
    assert asyncio.run(asynchronous.admit(space, QUERY, 200)).space == space
    with pytest.raises(Unavailable, match="before a fork"):
        watch.get(1)
    watch.close()
    client.close()


base, *address = sys.argv[1:]
faulthandler.register(signal.SIGALRM, chain=True)
asynchronous = connect_async(*address, encoder_threads=2)
client, has_forked = asynchronous.blocking, threading.Event()
remember(base)
asyncio.run(asynchronous.admit(base, QUERY, 200))
watch = client.watch(base, QUERY, 200)
assert watch.get(60).items
(busy := threading.Thread(target=keep_busy)).start()
children = []
for number in range(WORKERS):
    if (pid := os.fork()) == 0:
        work(f"{base}-{number}")
        sys.exit()  # The usual way out, so that exit handlers and destructors run.
    children.append(pid)
has_forked.set()
busy.join()
assert [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children] == [0] * WORKERS

# Nothing that the workers closed was the parent's.
recall(base)
client.put(base, id="more", source="memory", text="The event store also runs on a replica.", score=1)
assert watch.get(60).watch.entered == ("more",)
watch.close()
client.close()
