"""Reasoning and signatures on a Chat tool call must come back in a Chat request, since compatible APIs demand them."""

from forebay.client import connect

signature = {"google": {"thought_signature": "c2lnbmVk"}}
call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}, "extra_content": signature}
transcript = [
    {"role": "user", "content": "When is the next train?"},
    {"role": "assistant", "content": None, "reasoning_content": "I need the timetable.", "tool_calls": [call]},
    {"role": "tool", "tool_call_id": "c1", "content": "09:00"},
]
with connect() as client:
    client.publish_messages("acme", "trip", transcript)
    bundle = client.admit("acme", "When is the next train?", 4000, scope={"task": "trip"}, format="openai-chat")

turn = next(message for message in bundle.messages if message["role"] == "assistant")
kept = turn.get("reasoning_content"), turn["tool_calls"][0].get("extra_content")
assert kept == ("I need the timetable.", signature), f"kept {kept}; warnings {bundle.warnings}"
