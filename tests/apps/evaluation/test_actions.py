import pytest

from forebay.evaluation.actions import fulfils, read_action, read_call


def succeeds(reply, expected, blank=None):
    call = read_call(blank) if blank else None
    return fulfils(read_action(reply, call), read_action(expected, call))


@pytest.mark.parametrize(
    "reply",
    [
        "83",
        " 83.\n",
        "`83`",
        '"83"',
        "83 seconds",
        "timeout_seconds=83",
        "make(timeout_seconds=83.0)",
        "```python\nmake(retries=2, timeout_seconds='83')\n```",
        '{"name": "make", "arguments": {"timeout_seconds": 83}}',
        '{"name": "make", "arguments": "{\\"timeout_seconds\\": 83}"}',
    ],
)
def test_an_action_counts_however_it_is_spelt(reply):
    assert succeeds(reply, "83", "make(timeout_seconds=?)")


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "830",
        "83 or 47",
        "83 minutes",
        "The memory says 83 seconds, but I will use 47.",
        "I could call make(timeout_seconds=83)",
        "make(timeout_seconds=47)  # not 83",
        "make(timeout_seconds=47, note=83)",
        "other(timeout_seconds=83)",
        '{"name": "make", "arguments": "{broken 83"}',
        "[" * 5000,
    ],
)
def test_a_mention_earns_nothing(reply):
    assert not succeeds(reply, "83", "make(timeout_seconds=?)")


def test_the_blank_may_be_the_tool():
    blank = '?(service="billing")'
    assert succeeds("larkspur", "larkspur", blank)
    assert succeeds("larkspur(service=billing)", "larkspur", blank)
    assert not succeeds("larkspur(service=tracking)", "larkspur", blank)


def test_arguments_may_be_structured_or_hold_commas():
    expected = 'send(to=["a", "b"], note="x, y", urgent=true)'
    assert succeeds('{"name": "send", "arguments": {"urgent": true, "note": "x, y", "to": ["a", "b"]}}', expected)
    assert succeeds("send(note='x, y', urgent=True, to=['a','b'])", expected)
    assert not succeeds("send(note='x, y', urgent=True, to=['a'])", expected)


def test_plain_text_is_compared_whole_and_by_case():
    assert succeeds("hello  world.", "hello world")
    assert not succeeds("HELLO WORLD", "hello world")
    assert not succeeds("Sure: hello world", "hello world")
