"""Calls that mypy checks, and that nothing runs. An ignore that is not needed is an error, so each marks a refusal."""

from typing import assert_type

from forebay.client import Bundle, connect, connect_async


def blocking() -> None:
    client = connect(encoder="none")
    assert_type(client.put("s", id="a", source="memory", text="x", scope={"user": ["ann", "bo"]}), str)
    assert_type(client.admit(space="s", query="q", window=8000, reserve=1000, format="anthropic"), Bundle)
    connect(encodr="none")  # type: ignore[call-arg]
    client.put("s", id="a", source="memory", text="x", scpoe={})  # type: ignore[call-arg]
    client.put("s", id="a", source="memory")  # type: ignore[call-arg]
    client.put("s", id="a", source="memroy", text="x")  # type: ignore[arg-type]
    client.review("s", "a", "maybe")  # type: ignore[arg-type]


async def asynchronous() -> None:
    client = connect_async()
    assert_type(await client.put("s", id="a", source="state", text="x", forms={"summary": "y"}), str)
    assert_type(await client.admit(space="s", query="q", budget=100, pin=["a"]), Bundle)
    await client.put("s", id="a", source="memory", text="x", scpoe={})  # type: ignore[call-arg]
    await client.admit("s", "q", 100, deadline_ms="soon")  # type: ignore[arg-type]
    await client.end_task("s")  # type: ignore[call-arg]
