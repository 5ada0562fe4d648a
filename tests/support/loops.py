"""An agent's transcript that a test grows by hand, in any provider's format, with the calls that a caller makes."""

import json

from support.provider_rules import check_request

SYSTEM = "You maintain the shop's code. Answer briefly."
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


def tool(format, name, description="Run a command."):
    own = {"name": name, "description": description}
    if format == "anthropic":
        return {**own, "input_schema": SCHEMA}
    if format == "openai-responses":
        return {"type": "function", **own, "parameters": SCHEMA, "strict": False}
    return {"type": "function", "function": {**own, "parameters": SCHEMA}}


def log(number, lines=40):
    return "\n".join(f"worker {n} of batch {number} finished its share without trouble" for n in range(lines))


class Loop:
    """`format` may be `text`, for which the transcript is in Chat's."""

    def __init__(self, client, format="openai-chat", budget=3000, space="s", task="t"):
        self.client, self.format, self.budget, self.space, self.task = client, format, budget, space, task
        self.spoken = "openai-chat" if format == "text" else format
        self.messages, self.tools, self.bundles, self.query = [], [tool(self.spoken, "shell")], [], ""
        self.system, self.skips, self._calls, self._sent = SYSTEM, True, 0, []

    @property
    def body(self):
        if self.spoken == "openai-chat":
            return {"tools": self.tools, "messages": [{"role": "system", "content": self.system}, *self.messages]}
        if self.spoken == "anthropic":
            return {"system": self.system, "tools": self.tools, "messages": list(self.messages)}
        return {"instructions": self.system, "tools": self.tools, "input": list(self.messages)}

    def say(self, text, role="user"):
        self.query = text if role == "user" else self.query
        self.messages.append({"role": role, "content": text})
        return self

    def call(self, result, name="shell", thinking=None, **arguments):
        self._calls += 1
        id, given = f"call_{self._calls}", arguments or {"command": f"run {self._calls}"}
        if self.spoken == "anthropic":
            signed = [{"type": "thinking", "thinking": thinking, "signature": "c2ln"}] if thinking else []
            call = {
                "role": "assistant",
                "content": [*signed, {"type": "tool_use", "id": id, "name": name, "input": given}],
            }
            answer = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}
        elif self.spoken == "openai-responses":
            call = {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(given)}
            answer = {"type": "function_call_output", "call_id": id, "output": result}
        else:
            made = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
            call = {"role": "assistant", "content": None, "tool_calls": [made]}
            answer = {"role": "tool", "tool_call_id": id, "content": result}
        self.messages += [call, answer]
        return self

    def admit(self, **fields):
        """As a plain caller does. It publishes from where the transcript differs, or without `skips` all of it."""
        given = [json.dumps(message) for message in self.body.get("input") or self.body["messages"]]
        same = next((at for at, pair in enumerate(zip(given, self._sent, strict=False)) if pair[0] != pair[1]), None)
        skip, self._sent = min(len(given), len(self._sent)) if same is None else same, given
        self.client.publish_messages(self.space, self.task, self.body, skip=skip if self.skips else 0)
        asked = {"scope": {"task": self.task}, "format": self.format, "budget": self.budget, **fields}
        self.bundles.append(bundle := self.client.admit(self.space, self.query, **asked))
        if self.format != "text":
            check_request(bundle, types=False, alternates=False)
        assert bundle.tokens + bundle.margin <= bundle.budget
        return bundle

    def step(self, **options):
        step = self.client.step(self.space, self.task, self.body, self.budget, format=self.format, **options)
        self.bundles.append(step.bundle)
        assert step.bundle.tokens + step.bundle.margin <= self.budget
        return step

    def recall(self, **arguments):
        return self.client.recall(self.space, arguments, 600, scope={"task": self.task}, format=self.format)


def shown(bundle):
    """All that the model reads, as one string."""
    return bundle.text + json.dumps([bundle.tools, bundle.system, bundle.messages], ensure_ascii=False)


def units(bundle):
    """What a provider caches, in order. Anthropic caches by the block, and its cache marks move."""
    if bundle.format == "text":
        return list(bundle.text)
    messages = bundle.messages
    if bundle.format == "anthropic":
        blocks = ([{"type": "text", "text": c}] if isinstance(c := m["content"], str) else c for m in messages)
        messages = [{"role": m["role"], **block} for m, own in zip(messages, blocks, strict=True) for block in own]

    def bare(value):
        return json.dumps({key: inner for key, inner in value.items() if key != "cache_control"})

    return [[*map(bare, bundle.tools)], *map(bare, bundle.system or ()), *map(bare, messages)]


def extends(later, earlier):
    return units(later)[: len(units(earlier))] == units(earlier)
