"""A row's bytes give back the candidate, whether or not it is validated again on the way."""

import pytest

from forebay.core.row import Row, decode_row, encode_row
from forebay.schemas.candidate import Candidate

TIME = "2026-03-01T09:00:00.25+02:00"
VALUES = {
    "kind": "Goal",
    "forms": {"summary": "short"},
    "min_form": "summary",
    "version": 2**62,
    "time": TIME,
    "utc_offset": -300,
    "scope": {"user": "ana", "agent": ["a", "b"]},
    "producer": 7,
    "authority": "user",
    "provenance": {"system": "crm"},
    "thread": "t",
    "valid_from": TIME,
    "valid_until": TIME,
    "supersedes": ["b"],
    "expires_at": TIME,
    "claim": {"key": "k", "value": 1},
    "confidence": 1,
    "importance": 0,
    "score": 0.5,
    "pin": True,
    "group": "g",
    "requires": ["b"],
    "derived_from": ["b"],
    "retain": True,
    "hold": True,
    "consent": False,
    "native": {"format": "openai-chat", "value": {"role": "user", "content": "x"}},
    "meta": {"list": [1, None]},
}
REQUIRED = {"id": "a", "source": "state", "text": "x"}


@pytest.mark.parametrize("field", sorted(Candidate.model_fields.keys() - REQUIRED.keys() - {"vector", "encoder"}))
def test_each_field_comes_back_with_its_value_and_type(field):
    candidate = Candidate(**REQUIRED, **{field: VALUES[field]})
    decoded = decode_row(encode_row(Row(candidate))).candidate
    assert decoded == candidate and repr(decoded) == repr(candidate)


@pytest.mark.parametrize("time", ["0001-01-01T00:00:00Z", "0999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59Z"])
def test_the_extreme_times_come_back(time):
    candidate = Candidate(**REQUIRED, time=time)
    assert decode_row(encode_row(Row(candidate))).candidate.time == candidate.time


def test_two_decoded_rows_share_nothing_that_can_change():
    first, second = (vars(decode_row(encode_row(Row(Candidate(**REQUIRED)))).candidate) for _ in range(2))
    changeable = [name for name, value in first.items() if isinstance(value, dict | list | set)]
    assert changeable and not [name for name in changeable if first[name] is second[name]]
