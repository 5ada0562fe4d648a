"""A malformed tool call that the history answers with an error must reach the model with that answer."""

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from forebay.client import connect
from forebay.integrations.langchain import ForebayMiddleware

good = {"name": "list_files", "args": {}, "id": "c1"}
broken = {"name": "save", "args": '{"path": "notes', "id": "c2", "error": "not JSON"}
history = [
    HumanMessage("List the folder and save my notes."),
    AIMessage("", tool_calls=[good], invalid_tool_calls=[broken]),
    ToolMessage("a.txt", tool_call_id="c1"),
    ToolMessage("The arguments were not JSON. Try again.", tool_call_id="c2", status="error"),
]
with connect() as client:
    sent = ForebayMiddleware(client, "acme", budget=4000).admit(history)

# OpenAI-style chat models send both lists as the turn's calls, and the API wants an answer to each.
called = {call["id"] for m in sent if m.type == "ai" for call in (*m.tool_calls, *m.invalid_tool_calls)}
answered = {m.tool_call_id for m in sent if m.type == "tool"}
assert called == answered, f"called {sorted(called)}, answered {sorted(answered)}"
