"""An excerpt of a page with inline images must keep its few readable lines, and not spend the budget on base64."""

import base64
import random

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from forebay.client import connect
from forebay.integrations.langchain import ForebayMiddleware

lines = ["The shop opens at nine.", "Delivery takes two days.", "Returns are free for a month."]
pictures = [base64.b64encode(random.Random(n).randbytes(20_000)).decode() for n in range(3)]
page = "\n".join(f"![](data:image/png;base64,{picture})\n{line}" for picture, line in zip(pictures, lines, strict=True))
history = [
    HumanMessage("Summarise that page."),
    AIMessage("", tool_calls=[{"name": "fetch_page", "args": {}, "id": "c1"}]),
    ToolMessage(page, tool_call_id="c1"),
]
with connect() as client:
    shown = ForebayMiddleware(client, "acme", budget=8000).admit(history)[-1].text

kept = [line for line in lines if line in shown]
assert kept == lines, f"{len(kept)} of 3 sentences in {len(shown)} characters: {shown[:70]!r}"
