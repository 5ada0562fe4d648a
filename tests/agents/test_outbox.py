"""When the source agent appends finished records to the ledger, and in which order."""

from types import SimpleNamespace

import pytest

from forebay.agents.intake_queue import IntakeQueue, Lane, Outbox, Waiting

PLACE = ("memory", 0)


def waiting(since=0.0, size=10):
    return Waiting(SimpleNamespace(value=bytes(size)), lambda: None, since)


def reserve(outbox, space, now=0.0, **fields):
    return outbox.reserve(Lane(space, PLACE), waiting(**fields), now)


def send(outbox, now=0.0):
    return [output for taken in outbox.take_ready(now) for output in taken.outputs]


def test_a_record_waits_only_for_earlier_records_of_its_own_lane():
    outbox = Outbox()
    slow, quick, other = (reserve(outbox, space) for space in "aab")
    outbox.finish(quick, ["a2"], 0)
    outbox.finish(other, ["b1"], 0)
    assert send(outbox) == ["b1"]
    outbox.finish(slow, ["a1"], 0)
    assert send(outbox) == ["a1", "a2"]
    assert send(outbox) == []


def test_a_backlog_shares_one_timer_and_a_fresh_record_sets_an_earlier_one():
    outbox = Outbox()
    backlog = [reserve(outbox, "importer", now=10) for _ in range(5)]
    assert [outbox.finish(taken, [n], 10 + n / 100) for n, taken in enumerate(backlog)] == [True] + [False] * 4
    fresh = reserve(outbox, "small", now=10.05, since=10.05)
    assert outbox.finish(fresh, ["fresh"], 10.06)
    assert (backlog[0].hold_seconds, fresh.hold_seconds) == (0.2, 0.003)


def test_sends_are_spaced_only_while_they_are_frequent():
    outbox, pauses = Outbox(), []
    for _ in range(12):
        pauses.append(outbox.pause(0))
        outbox.finish(reserve(outbox, "a"), [], 0)
        send(outbox)
    assert pauses == pytest.approx([0] * 11 + [0.03])
    assert outbox.pause(1) == 0


def test_unsent_records_are_bounded_by_their_size():
    outbox = Outbox()
    outbox.finish(reserve(outbox, "a", size=5_000_000), [], 0)
    assert outbox.is_full
    send(outbox)
    assert not outbox.is_full


def test_a_long_or_old_lane_is_not_live_traffic():
    queue = IntakeQueue()
    for space, count, since in [("small", 2, 10), ("long", 100, 10), ("old", 2, 5)]:
        for _ in range(count):
            queue.add(space, PLACE, waiting(since))
    assert [lane.space for lane in queue.lanes() if lane.is_live(10.01)] == ["small"]
