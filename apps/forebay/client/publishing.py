"""Publishes a transcript, catalogue or document so that the space follows its edits."""

from collections.abc import Mapping
from typing import Any

from forebay.client.publisher import Publisher
from forebay.ingest.convert import convert
from forebay.ingest.drafts import ContentOwner


def publish_messages(
    client: Publisher,
    space: str,
    task: str | None,
    data: Any,
    *,
    scope: Mapping[str, Any] | None = None,
    producer: str | None = None,
    format: str | None = None,
    name: str | None = None,
    skip: int = 0,
    block_tokens: int | None = None,
    force: bool = False,
) -> list[str]:
    origin = ContentOwner(space, task, scope, producer, name, block_tokens)
    puts, messages = convert(data, origin, format, skip)
    sent = client._published.of(space, origin.key)
    with sent.lock:
        # The last message tells where the transcript ends. If that may be sooner than it was, it must count anew.
        is_shorter = sent.ends is not None and any(now < was for now, was in zip(messages.ends, sent.ends, strict=True))
        is_appending = 0 < skip < len(messages) - messages.apart
        has_new_start = sent.ends is not None and messages.ends[0] != sent.ends[0]
        is_regrown = (
            sent.ends is not None and messages.ends != sent.ends and messages.id(len(messages) - 1) in sent.events
        )
        last: set[str] = set()
        if len(messages) and (is_shorter or has_new_start or is_regrown or (sent.ends is None and not is_appending)):
            last = {piece.id for piece in messages.pieces(len(messages) - 1)}
            puts += [] if last & {put.id for put in puts} else origin.puts(messages.drafts([len(messages) - 1]))
        if is_shorter:
            client.wait(space)  # No order holds between the source topics, and the new end must come after the old.
        ready = [sent.to_send(put, force or put.id in last) for put in puts]
        receipts = client._publish(ready)
        sent.note(puts, ready)
        sent.ends = messages.ends if len(messages) else sent.ends
    client._published.keep(space, origin.key, sent)
    return receipts
