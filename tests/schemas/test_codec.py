"""Bytes to records: errors that name the field, the limits, the lenient spellings, and fuzzing."""

import json
from datetime import UTC, datetime
from random import Random

import pytest

from forebay.core.answers import entry_of
from forebay.core.row import Row, candidate_data, decode_row, encode_row
from forebay.schemas.codec import check, decode, encode
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.events import Put
from forebay.schemas.ledger import LEDGER_FORMAT, Answer, UnreadableEntry, decode_entry, encode_entry
from forebay.schemas.limits import MIB
from forebay.schemas.request import Confirm, Request
from support.core import random_candidate

INLINE = {"id": "a", "source": "state", "text": "t"}
PUT = {"type": "put", "space": "s", **INLINE}
REQUEST = {"type": "request", "space": "s", "id": "r", "query": "q", "budget": 9}
ERASE = {"type": "erase", "space": "s"}


def read(record):
    return decode(json.dumps(record).encode())


def cause(record):
    with pytest.raises(InvalidRecord) as refusal:
        decode(record) if isinstance(record, bytes) else read(record)
    return refusal.value.message


def nested(levels):
    return json.loads('{"k":' * levels + "1" + "}" * levels)


def assert_survives(record):
    """Through the client's encoding, the ledger's and the table's."""
    assert check(record) == record or len(encode(record)) > 4 * MIB
    if isinstance(record, Confirm):
        return
    stamps = {"position": 0, "policy_hash": "", "code_version": "", "bundle_hash": "", "tokens": 0}
    entry = entry_of(record.space, "e", 0, Answer(request=record, **stamps) if isinstance(record, Request) else record)
    assert decode_entry(encode_entry(entry)) == entry
    for candidate in [record] if isinstance(record, Put) else getattr(record, "candidates", ()):
        kept = candidate_data(candidate.model_copy(update={"vector": None, "encoder": None}))
        assert candidate_data(decode_row(encode_row(Row(candidate))).candidate) == kept


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (PUT | {"scop": {}}, "`scop`: unknown field; did you mean `scope`?"),
        (PUT | {"int": 1}, "`int`: unknown field"),
        (PUT | {"tags[0]": 1}, "`tags[0]`: unknown field"),
        (PUT | {"scpe": None}, "`scpe`: unknown field"),
        (PUT | {"\x1b[2J": 1}, "`\\u001b[2J`: unknown field"),
        (PUT | {"text": None}, "`text`: Field required"),
        (PUT | {"source": "brain"}, "`source`: Input should be 'memory'"),
        (PUT | {"scope": {"user": []}}, "`scope.user`: the list is empty"),
        (PUT | {"scope": {"user": ["a", {}]}}, "`scope.user.1`: Input should be a valid string"),
        (PUT | {"scope": {"user": None}}, "`scope.user`: Input should be a valid string"),
        (PUT | {"scope": {"user": ""}}, "`scope.user`: String should have at least 1"),
        (PUT | {"scope": {str(n): "v" for n in range(33)}}, "`scope`: over the limit of 32"),
        (PUT | {"forms": {"tiny": "t"}}, "`forms.tiny`: Input should be 'structured'"),
        (PUT | {"requires": "b"}, "`requires`: expected a list"),
        (PUT | {"requires": ["b"] * 10_001}, "`requires`: over the limit of 10,000"),
        (PUT | {"id": "x" * 513}, "`id`: String should have at most 512"),
        (PUT | {"id": 1e20}, "`id`: a number with a fraction or an exponent"),
        (PUT | {"version": 2**63}, "`version`: Input should be less than"),
        (PUT | {"version": True}, "`version`: expected a number"),
        (PUT | {"confidence": 1.5}, "`confidence`: Input should be less than or equal to 1"),
        (PUT | {"claim": {"key": "k"}}, "`claim.value`: Field required"),
        (PUT | {"time": "03/04/2026"}, "`time`: not a time, or an ambiguous one"),
        (PUT | {"time": 20260304}, "`time`: this number is ambiguous"),
        (PUT | {"time": 10**30}, "`time`: this number is ambiguous"),
        (PUT | {"time": "0001-01-01T00:00:00+05:00"}, "`time`: this time is out of range"),
        (PUT | {"source": "memory", "pin": True}, "`pin` is refused on source `memory`"),
        (PUT | {"vector": [1]}, "`vector` and `encoder` go together"),
        (PUT | {"type": "putt"}, "`type`: must be one of put"),
        (REQUEST | {"budget": -1}, "`budget`: Input should be greater"),
        (REQUEST | {"window": 9}, "give either `budget`"),
        (REQUEST | {"budget": None, "window": 1, "reserve": 2}, "`reserve` is larger"),
        (REQUEST | {"candidates": [INLINE, INLINE]}, "two inline `candidates`"),
        (REQUEST | {"candidates": [INLINE | {"scop": 1}]}, "`candidates.0.scop`: unknown field"),
        (ERASE, "give exactly one of `id`"),
        (ERASE | {"scope": {}}, "`scope` is empty"),
        (b"[]", "a record must be a JSON object"),
        (b"{", "not JSON: Expecting"),
        (b'{"a":"\xff"}', "not UTF-8 at byte 6"),
        (b'{"a":NaN}', "not JSON: it holds NaN"),
        (b'{"a":1e999}', "not JSON: it holds NaN, Infinity or a number that is too large"),
        pytest.param(b'{"a":' + b"9" * 400 + b"}", "not JSON: it holds NaN, Infinity or a number", id="400 digits"),
        pytest.param(b'{"a":' + b"9" * 5000 + b"}", "not JSON: it holds NaN, Infinity or a number", id="5000 digits"),
        pytest.param(b"[" * 100_000, "nested deeper", id="deep"),
    ],
)
def test_an_error_names_its_one_cause(record, expected):
    assert cause(record).startswith(expected) and "; `" not in cause(record)


def test_a_cause_quotes_no_value():
    fields = Put.model_fields.keys() - {"type"}
    assert not any(
        "SECRET" in cause(PUT | {name: [["SECRET"]]}) + cause(PUT | {name: "SECRET", "x": 1}) for name in fields
    )


@pytest.mark.parametrize("text", ["a" * MIB, "é" * MIB, "\x01" * (MIB // 2)], ids=["1 MiB", "2 MiB", "escaped"])
def test_text_up_to_the_limit_survives(text):
    assert_survives(decode(json.dumps(PUT | {"text": text}, ensure_ascii=False).encode()))


def test_sizes_are_refused_just_past_their_limits_and_the_record_is_still_named():
    assert cause(PUT | {"text": "a" * (2 * MIB + 1)}).startswith("`text`: over the limit of 2,097,152 bytes")
    assert_survives(read(REQUEST | {"meta": {"k": "a" * (4 * MIB - 100)}}))
    for meta in [b'"' + b"a" * 5 * MIB + b'"', b"[" * 5000 + b"]" * 5000]:
        with pytest.raises(InvalidRecord, match="limit of") as refusal:
            decode(json.dumps(REQUEST).encode()[:-1] + b',"meta":' + meta + b"}")
        assert refusal.value.readable == {"type": "request", "space": "s", "id": "r"}


@pytest.mark.parametrize("kind", ["put", "request", "watch"])
def test_sixty_four_levels_survive_and_one_more_is_refused(kind):
    def at_depth(levels):
        inline = [INLINE | {"meta": nested(levels - 3)}]
        return PUT | {"meta": nested(levels - 1)} if kind == "put" else REQUEST | {"type": kind, "candidates": inline}

    assert_survives(read(at_depth(64)))
    assert cause(at_depth(65)).endswith("`: nested deeper than the limit of 64 levels")


@pytest.mark.parametrize(
    "time", ["2026-03-01", "2026-03-01 00:00", "2026-03-01t01:00:00+01:00", 1772323200, 1772323200000, "1772323200.0"]
)
def test_times_as_people_write_them(time):
    assert read(PUT | {"time": time}).time == datetime(2026, 3, 1, tzinfo=UTC)


def test_letter_case_numeric_ids_nulls_and_a_byte_order_mark():
    loose = {"type": " PUT", "source": "State", "id": 7, "kind": "GOAL", "scope": {"user": 1}, "forms": None}
    assert decode(b"\xef\xbb\xbf" + json.dumps(PUT | loose).encode()) == read(
        PUT | {"id": "7", "kind": "goal", "scope": {"user": "1"}}
    )
    assert read(REQUEST | {"candidates": [INLINE | {"forms": None}]}) == read(REQUEST | {"candidates": [INLINE]})


def test_a_lone_surrogate_becomes_the_replacement_character():
    record = PUT | {"id": "\udc00", "text": "a\ud83d 😀", "meta": {"\ud800": ["\udfff"]}}
    assert read(record) == check(record) == read(PUT | {"id": "�", "text": "a� 😀", "meta": {"�": ["�"]}})


def test_python_data_that_json_cannot_hold_is_refused():
    loop = {}
    loop["again"] = loop
    for fields in [{"meta": loop}, {"meta": {"k": object()}}, {"confidence": float("nan")}, {"text": b"bytes"}]:
        with pytest.raises(InvalidRecord):
            check(PUT | fields)


def test_a_newer_ledger_format_is_refused_with_what_to_do():
    with pytest.raises(UnreadableEntry, match="upgrade Forebay"):
        decode_entry(b'{"format":%d,"body":{"type":"novel"}}' % (LEDGER_FORMAT + 1))


ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2**63,
    2**64 - 1,
    10**40,
    1e308,
    -0.0,
    0.5,
    "",
    "1",
    "\ud800",
    "nan",
    "9999-12-31T23:59:59",
]


def odd_value(rng):
    value = rng.choice(ODD_VALUES)
    return rng.choice([value] * 4 + [[], {}, [value], {"key": "k", "value": value}, {"task": value}, {"task": [value]}])


@pytest.mark.parametrize("seed", range(4))
def test_fuzzed_records_are_refused_or_survive(seed):
    rng, accepted = Random(seed), 0
    for _ in range(1500):
        candidate = json.loads(json.dumps(random_candidate(rng, "a", "bc"), default=str))
        record = rng.choice([PUT | candidate, REQUEST | {"candidates": [candidate]}, ERASE | {"id": "a"}])
        rng.choice([record, candidate])[rng.choice(list(type(read(record)).model_fields))] = odd_value(rng)
        raw = bytearray(json.dumps(record).encode())
        for _ in range(rng.choice([0, 0, 1, 3])):
            at = rng.randrange(len(raw))
            raw[at : at + rng.randint(0, 3)] = rng.choice([b"", b'"', b"\\u", b"[", b"}", b"9e9", rng.randbytes(1)])
        try:
            decoded = decode(bytes(raw))
        except InvalidRecord as refusal:
            assert 0 < len(refusal.message.encode()) < 2000
        else:
            assert_survives(decoded)
            accepted += 1
    assert accepted > 100


@pytest.mark.parametrize("text", ["t", "\ud800"])
def test_an_integer_above_64_bits_is_kept_exactly(text):
    meta = {"wei": [123456789012345678901, -(2**70)]}
    for record in (check(PUT | {"id": 2**64, "text": text, "meta": meta}), decode(encode(check(PUT | {"meta": meta})))):
        assert record.meta == meta and b"[123456789012345678901,-1180591620717411303424]" in encode(record)
