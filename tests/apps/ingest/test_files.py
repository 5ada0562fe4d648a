import gzip
import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from forebay.ingest import files
from forebay.ingest.files import read_records, read_text, read_values
from forebay.schemas.errors import InvalidRecord, SetupError

TEXT = 'Zürich 東京 🙂 \u2028\x85 "}" \\ ]'
RECORDS = [
    {"type": "put", "space": "s", "id": id, "source": "memory", "text": TEXT, "meta": {"a": [{}]}} for id in "abc"
]
A, B, C = (json.dumps(record, ensure_ascii=False) for record in RECORDS)
PRETTY = [json.dumps(record, indent=2) for record in RECORDS]
SHAPES = {
    "lines": (f"{A}\n{B}\n{C}\n", [1, 2, 3]),
    "blank lines": (f"\n{A}\n \t\n\n  {B} \n{C}", [2, 5, 6]),
    "array": (f"[{A},{B},{C}]", [1, 1, 1]),
    "array of lines": (f"[\n{A},\n{B},\n{C},\n]\n", [2, 3, 4]),
    "pretty array": (json.dumps(RECORDS, indent=2), [2, 14, 26]),
    "pretty": ("\n".join(PRETTY), [1, 13, 25]),
    "unindented": ("\n".join(json.dumps(record, indent=0) for record in RECORDS), [1, 13, 25]),
    "run together": (f"{A}{B} {C}", [1, 1, 1]),
    "joined files": (f"{A}\n\ufeff{B}\n\ufeff[{C}]", [1, 2, 3]),
}


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (path := tmp_path / "records").write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return save


def outline(path):
    return [(line, "!" if isinstance(found, InvalidRecord) else found.id) for line, found in read_records(path)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_way_of_saving_gives_the_same_records(saved, shape, encoding):
    text, lines = SHAPES[shape]
    for mark, newline, pack in [("", "\n", bytes), ("\ufeff", "\r\n", bytes), ("", "\r", gzip.compress)]:
        path = saved(pack((mark + text.replace("\n", newline)).encode(encoding)))
        found = [(line, record.id, record.text) for line, record in read_records(path)]
        assert found == [(line, id, TEXT) for line, id in zip(lines, "abc", strict=True)]


@pytest.mark.parametrize(
    "bad",
    [
        *(b"nonsense", b"{", b'{"a":', b'{"a":[', b'{"a":"b', b'{"a":"b\\', b"}", b"]", b"[INFO] started", b"5"),
        *(b'{"a":1]', b'{"a":"\xff"}', b"\0\0\0", b'"text"', b"{'a': 1}", b'{"a":NaN}'),
        A.encode() + b', "scope": {"user": "ann"}}',
        pytest.param(b"[" * 1_000_000, id="deep array"),
        pytest.param(b'{"a":' * 500_000, id="deep object"),
        pytest.param(b'{"a":"' + b"x" * 5_000_000 + b'"}', id="long"),
    ],
)
def test_a_bad_line_hides_no_other(saved, bad):
    found = outline(saved(b"\n".join([A.encode(), bad, B.encode(), C.encode()])))
    assert found == [(1, "a"), (2, "!"), (3, "b"), (4, "c")]


def test_a_broken_pretty_record_is_one_fault(saved):
    broken = PRETTY[1].replace('"memory"', '"memory')
    assert outline(saved("\n".join([PRETTY[0], broken, PRETTY[2]]))) == [(1, "a"), (13, "!"), (25, "c")]
    array = json.dumps(RECORDS, indent=2).replace('"b"', '"b')
    assert outline(saved(array)) == [(2, "a"), (14, "!"), (26, "c")]


def test_a_stray_brace_does_not_publish_a_record_without_its_scope(saved):
    record = json.dumps({**RECORDS[1], "scope": {"user": "ann"}}, indent=2)
    for broken in (record.replace('},\n  "scope"', '}},\n  "scope"'), f'{B},\n "scope": {{"user": "ann"}}}}'):
        assert [id for _, id in outline(saved(f"{broken}\n{C}"))] == ["!", "c"]


def test_an_array_reports_its_bad_elements_and_a_missing_end(saved):
    assert outline(saved(f'[{A}, 5, {{"a":1}}, {B}]')) == [(1, "a"), (1, "!"), (1, "!"), (1, "b")]
    assert outline(saved(f'[\n{A},\n{{"a":}},\n{B}]')) == [(2, "a"), (3, "!"), (4, "b")]
    *_, (_, fault) = read_records(saved(f'[{A}, {{"a":}}, {B}]'))
    assert "the rest of the line was not read" in fault.message
    *_, (line, fault) = read_records(saved(f"[\n{A},\n{B}\n"))
    assert (line, "never closed" in fault.message) == (1, True)


def test_a_request_past_a_limit_keeps_its_id(saved):
    start = '{"type":"request","space":"s","id":"r","query":'
    for rest in ('"' + "x" * 5_000_000 + '"}', "[" * 5000 + "]" * 5000 + "}"):
        [(_, fault)] = read_records(saved(start + rest))
        assert "limit" in fault.message
        assert fault.readable["id"] == "r"


def test_damaged_gzip_gives_what_came_before_and_says_so(saved):
    whole = gzip.compress(f"{A}\n".encode()) + gzip.compress(f"{B}\n{C}\n".encode())
    assert outline(saved(whole + b"\0\0")) == [(1, "a"), (2, "b"), (3, "c")]
    for data, cause, ids in [(whole[:-40], "cut short", "a"), (whole[:-8] + b"12345678", "damaged", "abc")]:
        *records, (_, fault) = read_records(saved(data))
        assert cause in fault.message
        assert "".join(record.id for _, record in records) == ids


def test_what_is_no_text_file_is_named(saved, tmp_path):
    for path, cause in [(tmp_path / "none", "no such file"), (tmp_path, "is a folder")]:
        with pytest.raises(SetupError, match=cause):
            outline(path)
    for data, cause in [
        (random.Random(0).randbytes(9000), "binary"),
        (b"PK\x03\x04\x14\0", "binary"),
        (bytes(99), "binary"),
    ]:
        with pytest.raises(SetupError, match=cause):
            outline(saved(data))
    assert outline(saved(b"")) == []


def test_a_line_from_a_pipe_comes_before_the_next_is_written(monkeypatch):
    reading, writing = os.pipe()
    with open(reading) as stdin, ThreadPoolExecutor(1) as pool, open(writing, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        records = read_records("-")
        for number, line in enumerate([A, "nonsense", '{"a":"b', B, "{}", C], 1):
            pipe.write(f"{line}\n".encode())
            assert pool.submit(next, records).result(timeout=30)[0] == number


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
@pytest.mark.parametrize(
    ("unit", "packed", "cause"),
    [
        (b"x", False, "limit"),
        (b"[", False, "limit"),
        (b"x", True, "bomb"),
        (b"\n", True, "bomb"),
        (b"x\n", True, "bomb"),
    ],
)
def test_a_gigabyte_is_refused_under_a_memory_cap(unit, packed, cause):
    script = f"""
import gzip, io, os, resource, sys
from forebay.ingest.files import read_records
block = {unit!r} * 2**20
class Endless(io.RawIOBase):
    parts = iter([gzip.compress(block) if {packed} else block] * 1024 + [b"\\n" + {A.encode()!r}])
    part = io.BytesIO()
    def readable(self): return True
    def readinto(self, buffer):
        if not (size := self.part.readinto(buffer)):
            self.part = io.BytesIO(next(self.parts, b""))
        return size or self.part.readinto(buffer)
sys.stdin = type("Stdin", (), {{"buffer": io.BufferedReader(Endless())}})
used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (used + 200 * 2**20,) * 2)
print({{getattr(found, "message", "the record after it") for _, found in read_records("-")}})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert cause in done.stdout
    assert ("the record after it" in done.stdout) != packed


def test_other_readers_share_the_decoding(saved):
    assert list(read_values(saved(gzip.compress('[{"a": 1},\r\n[2]]'.encode("utf-16"))))) == [(1, {"a": 1}), (2, [2])]
    assert read_text(saved("é\r\nb".encode("utf-32"))) == "é\r\nb"
    with pytest.raises(InvalidRecord, match="line 2: not UTF-8"):
        read_text(saved("a\né".encode("cp1252")))


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 30, 300])] = rng.choice([b"", *(bytes([b]) for b in b'{}[]",:\\\0\xff ')])
    return bytes(data)


def test_fuzzed_lines_cost_only_themselves(saved):
    rng = random.Random(1)
    for _ in range(800):
        lines = [mutated(B.encode(), rng) if rng.random() < 0.4 and n else A.encode() for n in range(6)]
        found = outline(saved(b"\n".join(lines)))
        whole = {n for n, line in enumerate(lines, 1) if line == A.encode()}
        assert whole <= {line for line, id in found if id == "a"}, lines


def test_fuzzed_files_never_crash(saved):
    rng = random.Random(2)
    for _ in range(600):
        text = rng.choice(list(SHAPES.values()))[0].encode()
        path = saved(rng.choice([text[:9] + mutated(text[9:], rng), gzip.compress(text)[: rng.randrange(20, 200)]]))
        lines = [line for line, _ in outline(path)]
        assert lines
        assert 1 <= min(lines) <= max(lines) <= text.count(b"\n") + 1


@pytest.mark.parametrize("shape", SHAPES)
def test_a_line_may_come_in_pieces(saved, monkeypatch, shape):
    text, lines = SHAPES[shape]
    for size in range(1, 40):
        monkeypatch.setattr(files, "MIB", size)
        assert outline(saved(text)) == list(zip(lines, "abc", strict=True))
