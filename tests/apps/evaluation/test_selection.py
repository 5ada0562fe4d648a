import pytest

from forebay.evaluation.baselines import BM25, DENSE, FUSED, NEWEST
from forebay.evaluation.selection import FOREBAY, find_misses, measure_selection, summarise_selection

QUERY = "Which port does the invoices replica listen on?"
PORT = {"id": "port", "text": "The invoices replica listens on port 6417."}
CHATTER = [{"id": f"n{n}", "text": f"Canteen soup number {n} was tasty."} for n in range(20)]


def test_each_miss_is_traced_to_its_stage(scene):
    events = [
        PORT | {"text": PORT["text"] * 30},
        PORT | {"id": "private", "scope": {"user": "u2"}},
        PORT | {"id": "lapsed", "expires_at": "2026-02-01T00:00:00Z"},
        PORT | {"id": "erased"},
        {"type": "erase", "id": "erased"},
        *CHATTER,
    ]
    required = ["ghost", "erased", "private", "lapsed", "n3", ["ghost", "port"]]
    with scene(events, query=QUERY, budget=40, required=required) as found:
        misses = find_misses(found)
    assert [(miss.id, miss.stage, miss.reason) for miss in misses] == [
        ("ghost", "never in the table", "unknown"),
        ("erased", "never in the table", "unknown"),
        ("private", "not visible", "scope"),
        ("lapsed", "not visible", "expired"),
        ("n3", "not shortlisted", "irrelevant"),
        ("port", "shortlisted but not admitted", "over_budget"),
    ]
    assert [miss.text for miss in misses[:4]] == [None] * 4


def test_a_shortened_form_is_a_miss(scene):
    long = PORT | {"text": PORT["text"] * 30, "forms": {"anchor": "See the invoices runbook."}}
    with scene([long, *CHATTER], query=QUERY, budget=40, required=["port"]) as found:
        measured = measure_selection(found, [], [FOREBAY])
    assert "port" in measured.methods[FOREBAY].ids
    assert (measured.methods[FOREBAY].recall, measured.misses[0].reason) == (0, "shortened")


def test_what_is_hidden_changes_no_baseline(scene):
    events = [PORT, {"id": "other", "text": "A replica of the ship stands in the hall."}, *CHATTER]
    hidden = [PORT | {"id": f"h{n}", "scope": {"user": "u2"}} for n in range(9)]
    barred = [PORT | {"id": "audit", "kind": "audit"}, PORT | {"id": "gone"}, {"type": "revoke", "id": "gone"}]
    with scene(events, query=QUERY, required=["port"]) as found:
        alone = found.rankings
    with scene([*events, *hidden, *barred], query=QUERY, required=["port"]) as found:
        assert found.rankings == alone
    assert alone[BM25] == ["port", "other"]


@pytest.mark.parametrize("budget", [0, 5, 11, 12, 30, 64])
def test_baselines_keep_the_budget_and_pass_over_what_is_too_long(scene, budget):
    huge = {"id": "huge", "text": QUERY * 20, "time": "2026-04-01T00:00:00Z"}
    with scene([*CHATTER, PORT, huge], query=QUERY, required=["port"]) as found:
        for method in (NEWEST, BM25, FUSED):
            context = found.top_k(method, budget)
            assert found.counter.count(context.text) == context.tokens <= budget
            assert context.holds(["port"]) == (budget >= found.counter.count(PORT["text"]))


def test_baselines_get_the_pins_and_inline_candidates(scene):
    rule = {"id": "rule", "source": "state", "text": "Answer briefly.", "pin": True}
    with scene([rule, *CHATTER], query=QUERY, required=["port"], candidates=[PORT | {"source": "file"}]) as found:
        assert list(found.top_k(BM25, 100).sizes) == ["rule", "port"]


def test_dense_ranks_by_cosine_among_vectors_of_one_encoder(scene):
    vectors = {"far": [0, 1], "near": [1, 0.1], "between": [5, 5]}
    events = [{"id": id, "text": "x", "vector": vector, "encoder": "mine"} for id, vector in vectors.items()]
    events += [
        PORT | {"vector": [1, 0], "encoder": "theirs"},
        {"id": "both", "text": "replica"} | {"vector": [1, 2], "encoder": "mine"},
    ]
    with scene(events, query=QUERY, required=[], vector=[1, 0], encoder="mine") as found:
        assert found.rankings[DENSE] == ["near", "between", "both", "far"]
        assert found.rankings[FUSED][:3] == ["both", "near", "port"]


def test_bm25_reads_identifiers_and_scripts_without_spaces(scene):
    events = [{"id": "tool", "text": "getWeather_report"}, {"id": "zh", "text": "数据库的端口是六千"}, *CHATTER]
    with scene(events, query="weather reports 端口", required=[]) as found:
        assert set(found.rankings[BM25]) == {"tool", "zh"}


def test_tokens_are_split_by_label(scene):
    events = [PORT | {"id": id} for id in ("port", "again", "note", "old", "noise")]
    labels = {"required": [["port", "again"], "ghost"], "helpful": ["note"], "stale": ["old"]}
    with scene(events, query=QUERY, **labels) as found:
        size = found.counter.count(PORT["text"])
        selected = measure_selection(found, [], [BM25]).methods[BM25]
    roles = ("required", "redundant", "helpful", "stale", "irrelevant")
    assert {role: tokens for role, tokens in selected.tokens_by_role.items() if tokens} == dict.fromkeys(roles, size)
    assert (selected.recall, selected.precision) == (0.5, 0.4)
    assert selected.waste == selected.tokens - size


def test_waste_counts_labels_but_not_pins_and_is_a_mean_over_all_tasks(scene):
    rule = {"id": "rule", "source": "state", "text": "Answer briefly.", "pin": True}
    measured = []
    for required in (["port"], []):
        with scene([rule, PORT, *CHATTER], query=QUERY, required=required) as found:
            size = found.counter.count(PORT["text"])
            measured.append(measure_selection(found, [], [FOREBAY]))
    needy, needless = (task.methods[FOREBAY] for task in measured)
    assert needy.ids == ["rule", "port"]
    assert needy.waste == needy.tokens_by_role["labels"] > 0
    assert needless.waste == needy.waste + size
    assert summarise_selection(measured)[FOREBAY].waste == needy.waste + size / 2
