"""Servers that copy the Chat API split their streams in ways that OpenAI's own does not."""

import pytest

from forebay.core.formats.chat import Chat

RECALL = {"id": "a", "type": "function", "function": {"name": "forebay_recall", "arguments": "{}"}}
OWN = {"id": "b", "type": "function", "function": {"name": "fore", "arguments": "{}"}, "extra_content": {"sign": "s"}}


def chunk(delta, reason=None):
    return {"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def call(index, **fragment):
    return chunk({"tool_calls": [{"index": index, **fragment}]})


@pytest.mark.parametrize(
    "chunks",
    [
        pytest.param([chunk({"tool_calls": [RECALL, OWN]}, "tool_calls")], id="all in one chunk, with no index"),
        pytest.param([call(0, **RECALL), call(0, **OWN), chunk({}, "stop")], id="one index for every call"),
        pytest.param(
            [
                call(0, id="a", type="function", function={"name": "forebay"}),
                call(1, **OWN),
                call(0, function={"name": "_recall", "arguments": "{"}),
                call(0, id="a", type="function", function={"name": "forebay_recall", "arguments": "}"}),
                chunk({}, "tool_calls"),
            ],
            id="interleaved, with a name in parts and then repeated",
        ),
    ],
)
def test_only_the_agents_own_call_is_shown(chunks):
    stream = Chat().stream(hides_recall=True)
    deltas = [event["choices"][0]["delta"] for each in chunks for event in stream.take(each)]
    assert [fragment for delta in deltas for fragment in delta.get("tool_calls", ())] == [{"index": 0, **OWN}]
    assert Chat().reply_in(stream.response)[0]["tool_calls"] == [RECALL, OWN]


def test_reasoning_is_put_together_for_the_next_call():
    stream, detail = Chat().stream(hides_recall=True), {"type": "reasoning.text", "index": 0, "format": "f"}
    for text in ("Let me ", "see."):
        stream.take(
            chunk({"role": "assistant", "reasoning_content": text, "reasoning_details": [{**detail, "text": text}]})
        )
    ending = stream.take(chunk({"content": "Wait.", "tool_calls": [RECALL]}, "tool_calls"))
    assert [event["choices"] for event in stream.before_ending(ending)] == [chunk({"content": "Wait."})["choices"]]
    [reply] = Chat().reply_in(stream.response)
    assert (reply["role"], reply["reasoning_content"]) == ("assistant", "Let me see.")
    assert reply["reasoning_details"] == [{**detail, "text": "Let me see."}]
