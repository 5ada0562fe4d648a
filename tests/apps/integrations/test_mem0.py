import re
import zlib

import pytest

from forebay.client import SetupError
from forebay.integrations import mem0 as adapter
from forebay.integrations.mem0 import Mem0Source

ANA = {"user": "ana"}
QUERY = "Which database does the event store run on?"
FACT = "The event store runs on the database PostgreSQL."


class HashedWords:
    def embed(self, text, memory_action=None):
        buckets = {zlib.crc32(word.encode()) % 256 for word in re.findall(r"\w+", text.lower())}
        return [float(bucket in buckets) for bucket in range(256)]


@pytest.fixture
def memory(tmp_path, monkeypatch):
    monkeypatch.setenv("MEM0_DIR", str(tmp_path))
    from mem0 import Memory
    from mem0.memory import telemetry

    assert not telemetry.MEM0_TELEMETRY
    never_called = {"provider": "openai", "config": {"api_key": "unused"}}
    store = {"provider": "qdrant", "config": {"path": str(tmp_path / "qdrant"), "embedding_model_dims": 256}}
    history = str(tmp_path / "history.db")
    memory = Memory.from_config(
        {"vector_store": store, "llm": never_called, "embedder": never_called, "history_db_path": history}
    )
    memory.embedding_model = HashedWords()
    yield memory
    memory.vector_store.client.close()


@pytest.fixture
def source(memory, local):
    return Mem0Source(memory, local, "s")


def add(memory, text, user="ana", **more):
    return memory.add(text, user_id=user, infer=False, **more)["results"][0]["id"]


def seen(client, scope=ANA, **fields):
    return client.admit("s", QUERY, 500, scope=scope, **fields)


def stored(memory):
    return [record["memory"] for record in memory.get_all(filters={"user_id": "ana"})["results"]]


def graduate(client, text=FACT, scope=ANA, **fields):
    with client.graduates("s") as graduates:
        client.put("s", id="note", source="state", text=text, retain=True, scope={**scope, "task": "t"}, **fields)
        client.end_task("s", "t")
        return graduates.get(timeout=5)


def test_a_memory_arrives_with_scope_time_and_provenance(memory, local, source):
    id = add(memory, FACT, metadata={"created_at": "2024-05-06T07:08:09+00:00"})
    source.sync(user_id="ana")
    assert FACT in seen(local).text
    assert seen(local, {"user": "bo"}).text == ""
    candidate = local.history("s", f"mem0/{id}").versions[0].candidate
    assert (candidate.provenance.system, candidate.provenance.reference) == ("mem0", id)
    assert candidate.time.isoformat() == "2024-05-06T07:08:09+00:00"


def test_only_changes_are_sent_even_after_a_restart(memory, local, source):
    id = add(memory, FACT.replace("PostgreSQL", "MySQL"))
    add(memory, "Ana likes tea.")
    assert len(source.sync(user_id="ana")) == 2
    assert source.sync(user_id="ana") == Mem0Source(memory, local, "s").sync(user_id="ana") == []
    memory.update(id, FACT)
    assert len(source.sync(user_id="ana")) == 1
    assert FACT in seen(local).text and "MySQL" not in seen(local).text


def test_a_deletion_is_noticed_after_a_restart_and_spares_other_users(memory, local, source):
    id, _ = add(memory, FACT), add(memory, FACT, "bo")
    source.sync(user_id="ana")
    source.sync(user_id="bo")
    memory.delete(id)
    assert len(Mem0Source(memory, local, "s").sync(user_id="ana")) == 1
    assert seen(local).text == ""
    assert FACT in seen(local, {"user": "bo"}).text
    assert Mem0Source(memory, local, "s").sync(user_id="ana") == []


def test_more_than_a_page_is_all_published(memory, source, monkeypatch):
    monkeypatch.setattr(adapter, "_FIRST_PAGE", 2)
    for number in range(9):
        add(memory, f"Fact {number}.")
    assert len(source.sync(user_id="ana")) == 9


def test_a_memory_lasts_through_its_expiration_date(memory, local, source):
    add(memory, FACT, expiration_date="2099-01-01")
    source.sync(user_id="ana")
    assert FACT in seen(local, at="2099-01-01T23:00:00Z").text
    assert seen(local, at="2099-01-02T00:00:00Z").text == ""


def test_search_gives_scored_inline_candidates(memory, local, source):
    id, _ = add(memory, FACT), add(memory, FACT, "bo")
    (candidate,) = source.search(QUERY, user_id="ana")
    assert candidate.id == f"mem0/{id}" and 0 < candidate.score <= 1
    assert FACT in seen(local, candidates=[candidate]).text
    assert seen(local).text == ""
    assert source.search(" ", user_id="ana") == []


def test_a_graduate_is_copied_once_and_does_not_echo(memory, local, source):
    remembered = graduate(local)
    assert source.take(remembered) == Mem0Source(memory, local, "s").take(remembered)
    assert stored(memory) == [FACT]
    assert source.sync(user_id="ana") == source.search(QUERY, user_id="ana") == []
    bundle = seen(local)
    assert [item.id for item in bundle.items] == ["note"] and not bundle.dropped


def test_a_graduate_follows_its_copy(memory, local, source):
    id = source.take(graduate(local, FACT.replace("PostgreSQL", "MySQL")))
    memory.update(id, FACT)
    source.sync(user_id="ana")
    assert [item.id for item in seen(local).items if item.status == "current"] == [f"mem0/{id}"]
    memory.delete(id)
    source.sync(user_id="ana")
    assert seen(local).text == ""


def test_a_deleted_copy_stays_deleted_after_a_restart(memory, local, source):
    memory.delete(source.take(graduate(local)))
    Mem0Source(memory, local, "s").sync(user_id="ana")
    assert seen(local).text == ""
    assert local.graduates("s", from_start=True).get(timeout=0) is None


def test_a_later_version_replaces_the_copy(memory, local, source):
    source.take(graduate(local, FACT.replace("PostgreSQL", "MySQL")))
    source.take(graduate(local, version=2))
    source.sync(user_id="ana")
    assert stored(memory) == [FACT]
    assert FACT in seen(local).text


def test_what_forebay_erased_does_not_come_back(memory, local, source):
    add(memory, FACT)
    source.sync(user_id="ana")
    local.erase("s", scope=ANA)
    Mem0Source(memory, local, "s").sync(user_id="ana")
    assert seen(local).text == ""


@pytest.mark.parametrize("scope", [{}, {"user": "ana", "team": "db"}, {"user": ["ana", "bo"]}])
def test_a_scope_that_mem0_cannot_express_is_not_widened(memory, local, source, scope):
    assert source.take(graduate(local, scope=scope)) is None
    assert stored(memory) == []


def test_a_misspelt_id_is_refused(source):
    with pytest.raises(TypeError, match="user_id"):
        source.sync(user="ana")


def test_a_store_that_was_lost_revokes_nothing_unless_it_is_forced(memory, local, source):
    id = add(memory, FACT)
    source.sync(user_id="ana")
    memory.vector_store.delete(vector_id=id)
    with pytest.raises(SetupError, match="force=True"):
        source.sync(user_id="ana")
    assert FACT in seen(local).text
    source.sync(user_id="ana", force=True)
    assert seen(local).text == ""
