"""A scripted reply as each provider's response, and as its stream of events.

A reply is a list of parts: a string is text, `Think` is signed reasoning, and `Use` calls a tool.
"""

import json
from dataclasses import dataclass, field
from hashlib import sha256
from uuid import uuid4


def new_id():
    return uuid4().hex[:20]


@dataclass
class Use:
    name: str
    arguments: dict = field(default_factory=dict)
    id: str = field(default_factory=lambda: f"call_{new_id()}")


@dataclass
class Think:
    text: str


def signature(text):
    return sha256(text.encode()).hexdigest()


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat(parts, body, prompt, cached):
    calls = [
        {"id": part.id, "type": "function", "function": {"name": part.name, "arguments": json.dumps(part.arguments)}}
        for part in parts
        if isinstance(part, Use)
    ]
    text = "".join(part for part in parts if isinstance(part, str))
    message = {"role": "assistant", "content": text or None, **({"tool_calls": calls} if calls else {})}
    usage = {"prompt_tokens": prompt, "completion_tokens": 10, "total_tokens": prompt + 10}
    usage["prompt_tokens_details"] = {"cached_tokens": cached}
    head, reason = {"id": new_id(), "created": 1, "model": body["model"]}, "tool_calls" if calls else "stop"
    choice = {"index": 0, "message": message, "finish_reason": reason}
    deltas = [{"role": "assistant"}, *({"content": half} for half in halves(text) if half)]
    for index, call in enumerate(calls):
        function = call["function"]
        deltas.append({"tool_calls": [{**call, "index": index, "function": {**function, "arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": half}}]}
            for half in halves(function["arguments"])
        ]
    chunk = {**head, "object": "chat.completion.chunk"}
    events = [{**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append({**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    if body.get("stream_options", {}).get("include_usage"):
        events.append({**chunk, "choices": [], "usage": usage})
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, events


def anthropic(parts, body, prompt, cached):
    usage = {"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "output_tokens": 10}
    head = {"id": new_id(), "type": "message", "role": "assistant", "model": body["model"], "stop_sequence": None}
    start = {**head, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    blocks, events = [], [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, part in enumerate(parts):
        if isinstance(part, Use):
            block = {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(json.dumps(part.arguments))]
        elif isinstance(part, Think):
            block = {"type": "thinking", "thinking": part.text, "signature": signature(part.text)}
            empty = {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(part.text)]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        else:
            block, empty = {"type": "text", "text": part}, {"text": ""}
            deltas = [{"type": "text_delta", "text": half} for half in halves(part)]
        blocks.append(block)
        events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    reason = "tool_use" if any(isinstance(part, Use) for part in parts) else "end_turn"
    events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 10}})
    return {**head, "content": blocks, "stop_reason": reason, "usage": usage}, [*events, {"type": "message_stop"}]


def responses(parts, body, prompt, cached):
    head = {"id": f"resp_{new_id()}", "object": "response", "created_at": 1, "model": body["model"]}
    head |= {"tools": body.get("tools", []), "tool_choice": "auto", "parallel_tool_calls": True}
    start = {**head, "status": "in_progress", "output": []}
    items, events = [], [{"type": f"response.{kind}", "response": start} for kind in ("created", "in_progress")]
    for index, part in enumerate(parts):
        id, inner = new_id(), []
        if isinstance(part, Use):
            item = {"type": "function_call", "id": id, "call_id": part.id, "name": part.name}
            item["arguments"], empty = json.dumps(part.arguments), {"arguments": ""}
            inner = [{"type": "response.function_call_arguments.delta", "delta": d} for d in halves(item["arguments"])]
        elif isinstance(part, Think):
            item, empty = {"type": "reasoning", "id": id, "summary": [], "encrypted_content": signature(part.text)}, {}
        else:
            text = {"type": "output_text", "text": part, "annotations": []}
            item = {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": [text]}
            empty = {"content": []}
            inner = [{"type": "response.content_part.added", "content_index": 0, "part": {**text, "text": ""}}]
            delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
            inner += [{**delta, "delta": half} for half in halves(part)]
        items.append(item)
        events.append({"type": "response.output_item.added", "output_index": index, "item": {**item, **empty}})
        events += [{**event, "output_index": index, "item_id": id} for event in inner]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    usage = {"input_tokens": prompt, "output_tokens": 10, "input_tokens_details": {"cached_tokens": cached}}
    response = {**head, "status": "completed", "output": items, "usage": usage}
    events.append({"type": "response.completed", "response": response})
    return response, [{**event, "sequence_number": number} for number, event in enumerate(events)]


WRITERS = {"openai-chat": chat, "openai-responses": responses, "anthropic": anthropic}
