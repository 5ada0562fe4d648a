"""When a long test log is shortened, the model must still see the failure at its end."""

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from forebay.client import connect
from forebay.integrations.langchain import ForebayMiddleware

log = "\n".join(f"tests/test_part{n}.py::test_case_{n} PASSED" for n in range(1000))
log += "\nFAILED tests/test_pay.py::test_refund - KeyError: 'currency'\n1 failed, 1000 passed"

blind = []
with connect() as client:
    for question in ("Run the tests.", "Do the tests pass?", "Is the branch ready to merge?"):
        history = [
            HumanMessage(question),
            AIMessage("", tool_calls=[{"name": "shell", "args": {"command": "pytest -v"}, "id": "c1"}]),
            ToolMessage(log, tool_call_id="c1"),
        ]
        shown = ForebayMiddleware(client, "acme", budget=8000).admit(history)[-1].text
        if "1 failed" not in shown:
            blind.append(f"{question!r}: {shown.count('PASSED')} PASSED lines and no failure")
assert not blind, blind
