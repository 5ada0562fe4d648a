"""An agent's growing transcript, and what each of its steps must look like. Nothing here comes from the product."""

from faults.model import CANARY

BUDGET = 1500
TOOLS = [{"type": "function", "function": {"name": "shell", "parameters": {"type": "object"}}}]


class Conversation:
    """`restarts` counts the steps that did not follow the last one, which only a Redis that lost writes excuses."""

    def __init__(self, space, random):
        self.space, self.random = space, random
        self.messages = [{"role": "system", "content": f"You tend the {CANARY}."}, {"role": "user", "content": "Go."}]
        self.steps, self.restarts = 0, 0
        self._last = None

    def grow(self):
        id = f"call_{len(self.messages)}"
        call = {"id": id, "type": "function", "function": {"name": "shell", "arguments": "{}"}}
        lines = (f"{CANARY} bed {self.random.randrange(1000)} was watered" for _ in range(self.random.randint(5, 25)))
        self.messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        self.messages.append({"role": "tool", "tool_call_id": id, "content": "\n".join(lines)})
        return {"tools": TOOLS, "messages": list(self.messages)}

    def fault_in(self, bundle, was_retried):
        """An attempt that timed out may have been answered all the same, so a retry may skip a step's number."""
        last, self._last, report = self._last, bundle, bundle["continuity"]
        self.steps += 1
        name, messages = f"{self.space} step {self.steps}", bundle["messages"]
        if bundle["tools"] != TOOLS or messages[:2] != self.messages[:2] or messages[-2:] != self.messages[-2:]:
            return f"{name}: lacks its tool, its opening or its newest result"
        if bundle["tokens"] > BUDGET:
            return f"{name}: is over its budget"
        advance = report["step"] - (last["continuity"]["step"] if last else 0)
        if advance > 1 and not was_retried:
            return f"{name}: was taken {advance} times"
        if last is None or advance < 1:
            self.restarts += last is not None
            return None
        if messages == last["messages"] + self.messages[-2:]:
            is_told = advance > 1 or (report["reused"], report["cause"]) == (last["tokens"], None)
            return None if is_told else f"{name}: extends the last bundle, but reports {report}"
        is_compacted = bundle["tokens"] < last["tokens"] and (advance > 1 or report["cause"] == "overflow")
        return None if is_compacted else f"{name}: does not extend the last bundle, and reports {report}"
