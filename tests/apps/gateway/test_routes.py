"""The API as somebody with curl meets it."""

import json
import re

import jsonschema
import pytest

from support.servers import eventually


def put(space, id="db", **fields):
    return {"type": "put", "space": space, "id": id, "source": "memory", "text": "It runs on PostgreSQL.", **fields}


@pytest.mark.parametrize(
    "spell",
    [json.dumps, lambda events: json.dumps(events, indent=2), lambda events: "\r\n\r\n".join(map(json.dumps, events))],
)
def test_publishing_keeps_order_and_waits(served, space, spell):
    events = [put(space), put(space, "old"), {"type": "revoke", "space": space, "id": "old"}]
    published = served.http.post("/v1/events", content=spell(events))
    assert published.status_code == 200 and len(set(published.json()["receipts"])) == 3
    assert published.json()["outcomes"][-1] == {"status": "applied", "count": 1}
    bundle = served.post("/v1/admit", {"space": space, "query": "?", "budget": 99, "pin": ["db"]}).json()
    assert "PostgreSQL" in bundle["text"] and bundle["dropped"][0]["reason"] == "revoked"


def test_receipts_serve_as_after(served, space):
    sent = served.post("/v1/events", put(space), wait=False)
    assert sent.status_code == 202 and "outcomes" not in sent.json()
    asked = {"space": space, "query": "?", "budget": 99, "pin": ["db"], "after": sent.json()["receipts"]}
    assert served.post("/v1/admit", asked).status_code == 200


def test_erase(served, space):
    served.post("/v1/events", put(space))
    assert served.post("/v1/erase", {"space": space, "id": "db"}).json()["outcomes"][0]["count"] == 1
    assert "PostgreSQL" not in served.get("/v1/history", space=space, candidate="db").text


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("events", b"", "not JSON"),
        ("events", b"\xff", "not UTF-8"),
        ("events", b"[1]", "event 1: a record must be a JSON object"),
        ("events", b"[" * 100_000, "nested deeper"),
        ("events", json.dumps(put("s", scoop={})), "did you mean `scope`?"),
        ("events", json.dumps(put("s")) + "\n\n{", "line 3: not JSON"),
        ("events", '{"type":"request","space":"s","id":"r","query":"","budget":1}', "/v1/admit"),
        ("admit", '{"space":"s","query":"?","budget":-1}', "`budget`"),
        ("admit", json.dumps(put("s")), "must be request"),
        ("watch", '{"space":"s","query":7,"budget":1}', "`query`"),
        ("erase", '{"space":"s"}', "exactly one of"),
        ("replay", '{"policy":{"nam":1}}', "`policy.nam`"),
        ("events?wait=perhaps", "[]", "`wait`"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named(served, path, body, cause):
    response = served.http.post(f"/v1/{path}", content=body)
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (400, "invalid_record") and cause in error["message"]


def test_an_error_bundle_has_an_error_status(served, space):
    response = served.post("/v1/admit", {"space": space, "query": "?", "budget": 9, "pin": ["none"]})
    assert (response.status_code, response.json()["type"]) == (422, "bundle")


def test_a_watch_ends_with_its_connection(served, space):
    with served.http.stream("POST", "/v1/watch", json={"space": space, "query": "?", "budget": 9}) as stream:
        assert stream.headers["content-type"] == "text/event-stream"
        lines = stream.iter_lines()
        assert "event: bundle" in lines
        assert json.loads(next(lines).removeprefix("data: "))["watch"]["sequence"] == 1
    eventually(lambda: served.backend.ledger.records(space)[-1][1].body.type == "unwatch", "the watch to end")


def test_real_calls_fit_the_openapi_document(served, space):
    spec = served.get("/openapi.json").json()
    assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(spec))) == spec["components"]["schemas"].keys()

    def fits(value, content):
        ((_, media),) = content["content"].items()
        jsonschema.validate(value, {**media["schema"], "components": spec["components"]})

    rule = put(space, "rule", source="state", kind="instruction", retain=True, scope={"task": "t"})
    calls = [
        ("/v1/events", [put(space), rule, {"type": "end_task", "space": space, "task": "t"}], {}),
        ("/v1/events", put(space, scope={"user": "other"}), {}),
        ("/v1/confirm", {"space": space, "after": ["e"], "deadline_ms": 1}, {}),
        ("/v1/admit", {"space": space, "query": "What does it run on?", "budget": 99, "pin": ["db"]}, {}),
        ("/v1/admit", {"space": space, "id": "r", "query": "?", "budget": 1, "pin": ["db"]}, {}),
        ("/v1/replay", {"space": space}, {}),
        ("/v1/tune", {"space": space}, {}),
        ("/v1/explain", None, {"request": "r"}),
        ("/v1/explain", None, {"request": "none"}),
        ("/v1/history", None, {"candidate": "db"}),
        *((f"/v1/{name}", None, {}) for name in ("funnel", "reviews", "export", "dead-letters", "status", "access")),
        *((f"/v1/{name}", None, {}) for name in ("candidates", "requests", "heartbeat")),
        ("/v1/erase", {"space": space, "all": True}, {}),
        ("/health", None, {}),
    ]
    for path, body, query in calls:
        operation = spec["paths"][path]["post" if body else "get"]
        if body:
            fits(body, operation["requestBody"])
        response = served.post(path, body) if body else served.get(path, space=space, **query)
        declared = operation["responses"].get(str(response.status_code), operation["responses"]["default"])
        assert response.text and response.headers["content-type"] in declared["content"]
        for line in response.iter_lines():
            fits(json.loads(line), declared)
