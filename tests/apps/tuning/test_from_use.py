"""`tune` on a space's own use. In this yard, a note and two brochures match each question."""

from random import Random

import pytest

from forebay.client import connect
from forebay.core.layouts.markers import handle_of
from forebay.core.policy import Policy
from forebay.streams.toolkit import load_policy
from support.commands import forebay
from support.gateway import serving

CRATES = 40
BROCHURE = "Crate {0} is a sturdy crate that can be stored anywhere, says edition {1} of our catalogue of crates."


def stock(client, space, **fields):
    for n in range(CRATES):
        client.put(space, id=f"note{n}", source="memory", text=f"Crate k{n}x is stored in bay {n + 100}.", **fields)
        for edition in "AB":
            text = BROCHURE.format(f"k{n}x", edition)
            client.put(space, id=f"brochure{n}{edition}", source="retrieval", text=text, **fields)


def ask(client, space, n, **fields):
    bundle = client.admit(space, f"Where is crate k{n}x stored?", 300, **{"id": f"r{n}", **fields})
    return [item.id for item in bundle.items]


def use(client, space, crates=range(CRATES), **fields):
    """Only the notes are ever used."""
    for n in crates:
        assert {f"note{n}", f"brochure{n}A"} <= set(ask(client, space, n, **fields))
        client.feedback(space, f"r{n}", used=[f"note{n}"])


@pytest.fixture
def yard():
    with connect(encoder="none") as client:
        yield client


def test_it_learns_what_is_never_used_and_replay_shows_the_change(client, space, tmp_path):
    stock(client, space)
    use(client, space)
    tuning = client.tune(space, file := tmp_path / "tuned.toml")
    assert (tuning.result, tuning.fitted, tuning.tested, tuning.named_unshown) == ("better", 28, 12, 0)
    assert tuning.after.recall == 1 and tuning.after.waste < tuning.before.waste / 2
    assert "crate" not in file.read_text().lower() and space not in file.read_text()
    (replayed,) = client.replay(space, "r39", policy=file)
    assert "brochure39A" in replayed.change.left and "note39" not in replayed.change.left


def test_it_learns_which_of_two_equal_matches_is_the_one_that_gets_used(yard, tmp_path):
    stock(yard, "s")
    for n in range(200):
        ask(yard, "s", n % 10, id=f"q{n}")
        yard.feedback("s", f"q{n}", used=[f"brochure{n % 10}{'AB'[n % 2]}"])
    tuning = yard.tune("s", file := tmp_path / "tuned.toml")
    assert (tuning.result, tuning.after.recall) == ("better", 1) and "brochure" not in file.read_text()
    with connect(encoder="none", policies=[file]) as tuned:
        stock(tuned, "s")
        for n, used, other in ((8, "A", "B"), (9, "B", "A")):
            scores = {item.id: item.score for item in tuned.admit("s", f"Where is crate k{n}x stored?", 300).items}
            assert scores[f"brochure{n}{used}"] > 3 * scores.get(f"brochure{n}{other}", 0)


def test_through_a_gateway_the_file_is_written_by_the_caller(tmp_path):
    with serving(None) as front, front.client() as client:
        stock(client, "s")
        use(client, "s")
        assert client.tune("s", file := tmp_path / "tuned.toml").result == "better"
    assert load_policy(file).relevance != Policy().relevance


def test_what_never_varied_keeps_its_weight(yard):
    """Every request here saw a space of one size, so none says what that size means."""
    stock(yard, "s")
    use(yard, "s")
    fitted = yard.tune("s").policy["relevance"]["words_only"]["passage"]["request"]
    shipped = Policy().relevance.words_only["passage"].request
    assert fitted["base"] < shipped["base"] - 1
    assert fitted | {"base": 0} == pytest.approx(shipped | {"base": 0}, abs=0.1)


def test_the_later_requests_are_not_fitted_and_can_refute_the_fit(yard, tmp_path):
    stock(yard, "s")
    use(yard, "s", range(28))
    for n in range(28, CRATES):
        yard.feedback("s", f"r{n}", used=ask(yard, "s", n))
    (file := tmp_path / "tuned.toml").write_text("# Mine.")
    tuning = yard.tune("s", file)
    assert (tuning.result, tuning.policy, file.read_text()) == ("no_better", None, "# Mine.")
    assert tuning.after.recall < tuning.before.recall == 1


@pytest.mark.parametrize("seed", range(3))
def test_random_feedback_gives_no_policy(yard, seed):
    stock(yard, "s")
    random = Random(seed)
    for n in range(CRATES):
        yard.feedback("s", f"r{n}", used=[random.choice(ask(yard, "s", n))])
    assert yard.tune("s").result == "no_better"


@pytest.mark.parametrize(
    ("feedback", "requests", "named"),
    [
        ([{"used": ["note{}"]}], CRATES, CRATES),
        ([{"helpful": ["note{}"]}], CRATES, CRATES),
        ([{"used": ["note{}"]}, {"helpful": True}], CRATES, CRATES),
        ([{"used": ["note{}"]}, {"helpful": False}], CRATES, 0),
        ([{"used": []}], CRATES, 0),
        ([{"usage": {"input_tokens": 9}}], 0, 0),
        ([{"used": ["misspelt{}"]}], 0, 0),
        ([], 0, 0),
    ],
)
def test_what_counts_as_evidence(yard, feedback, requests, named):
    stock(yard, "s")
    for n in range(CRATES):
        ask(yard, "s", n)
        for fields in feedback:
            ids = {name: [id.format(n) for id in value] for name, value in fields.items() if isinstance(value, list)}
            yard.feedback("s", f"r{n}", **fields | ids)
    tuning = yard.tune("s")
    assert (tuning.fitted + tuning.tested, tuning.named) == (requests, named)
    assert tuning.result == ("better" if named else "too_little_evidence")


def test_feedback_on_a_reused_id_is_about_the_last_bundle_before_it(yard):
    stock(yard, "s")
    for n in range(CRATES):
        ask(yard, "s", n, id="same")
        yard.feedback("s", "same", used=[f"note{n}"])
    tuning = yard.tune("s")
    assert (tuning.result, tuning.named, tuning.named_unshown) == ("better", CRATES, 0)


def test_each_request_sees_its_own_scope_as_the_store_then_stood(yard):
    stock(yard, "plain", scope={"user": "ana"})
    use(yard, "plain", scope={"user": "ana"})
    stock(yard, "busy", scope={"user": "ana"})
    for n in range(CRATES):
        yard.put("busy", id=f"bo{n}", source="memory", text=f"Crate k{n}x is stored at home.", scope={"user": "bo"})
    use(yard, "busy", scope={"user": "ana"})
    for n in range(CRATES):
        yard.feedback("busy", f"r{n}", used=[f"bo{n}"])
        yard.put("busy", id=f"note{n}", source="memory", text="It has left.", scope={"user": "ana"}, version=2)
        yard.revoke("busy", f"brochure{n}A")
    assert yard.tune("busy").policy == yard.tune("plain").policy is not None


def test_erased_content_teaches_nothing(yard):
    for space in ("erased", "never"):
        stock(yard, space)
        use(yard, space)
    yard.put("erased", id="bo", source="memory", text="Crate k1x is stored at home.", scope={"user": "bo"})
    for n in range(10):
        yard.feedback("erased", f"bo{n}", used=ask(yard, "erased", n, id=f"bo{n}", scope={"user": "bo"}))
    assert yard.tune("erased").policy != yard.tune("never").policy
    yard.erase("erased", scope={"user": "bo"})
    assert yard.tune("erased").policy == yard.tune("never").policy is not None
    for n in range(25):
        yard.erase("erased", id=f"note{n}")
    tuning = yard.tune("erased")
    assert (tuning.result, tuning.named) == ("too_little_evidence", 15)


def test_recalls_alone_teach_what_was_missing_and_the_policy_in_force_is_kept(tmp_path):
    (start := tmp_path / "start.toml").write_text(
        'name = "yard"\n[packing.caps]\ntool = 0.5\n[relevance.words_only.note.candidate]\nbase = -5.5\n'
    )
    (plain := tmp_path / "plain.toml").write_text('name = "plain"')
    with connect(encoder="none", policies=[start, plain]) as client:
        stock(client, "s")
        for n in range(CRATES):
            assert f"note{n}" not in ask(client, "s", n, offer_recall=True)
            assert f"bay {n + 100}" in client.recall("s", {"query": f"k{n}x bay {n + 100}"}, policy="plain")
        ask(client, "s", 0, id="quiet", offer_recall=True)
        tuning = client.tune("s", file := tmp_path / "tuned.toml")
    assert (tuning.result, tuning.fitted + tuning.tested, tuning.named_unshown) == ("better", CRATES + 1, CRATES)
    assert (tuning.before.recall, tuning.after.recall) == (0, 1)
    assert (load_policy(file).name, load_policy(file).packing.caps) == ("yard", {"tool": 0.5})
    assert "floor" not in file.read_text()


def test_the_steps_of_a_task_teach_about_its_data_and_not_its_turns(yard):
    stock(yard, "s")
    for n in range(CRATES):
        messages = [{"role": "user", "content": f"Where is crate k{n}x stored?"}]
        bundle = yard.step("s", f"talk{n}", {"messages": messages}, 2000).bundle
        yard.feedback("s", bundle.request, used=[f"note{n}", *(i.id for i in bundle.items if i.source == "state")])
    tuning = yard.tune("s")
    assert (tuning.result, tuning.after.recall) == ("better", 1) and tuning.after.waste < tuning.before.waste / 2


def test_a_steps_recall_counts_if_it_found_data_and_not_a_turn(yard):
    stock(yard, "s")
    step = yard.step("s", "talk", {"messages": [{"role": "user", "content": "Good morning, yard."}]}, 2000)
    assert "Good morning" in yard.recall("s", {"handle": handle_of(step.bundle.items[0].id)}, **step.recall)
    assert yard.tune("s").fitted == 0
    assert "k7x" in yard.recall("s", {"query": "Where is crate k7x stored?"}, **step.recall)
    assert yard.tune("s").named_unshown == 1


def test_it_learns_about_a_shared_spaces_items(yard):
    stock(yard, "book")
    yard.grant("s", ["book"])
    for n in range(CRATES):
        ask(yard, "s", n)
        yard.feedback("s", f"r{n}", used=[f"@book/note{n}"])
    tuning = yard.tune("s")
    assert (tuning.result, tuning.named, tuning.named_unshown) == ("better", CRATES, 0)


def test_a_request_whose_pin_was_erased_is_passed_over(yard):
    stock(yard, "s")
    yard.put("s", id="rule", source="memory", text="Wear a helmet.")
    use(yard, "s")
    ask(yard, "s", 0, id="pinned", pin=["rule"])
    yard.feedback("s", "pinned", used=[])
    yard.erase("s", id="rule")
    tuning = yard.tune("s")
    assert (tuning.result, tuning.fitted + tuning.tested) == ("better", CRATES)


def test_the_command_reports_writes_and_declines(tmp_path, monkeypatch):
    monkeypatch.setenv("FOREBAY_URL", address := f"sqlite:///{tmp_path}/yard.db")
    monkeypatch.setenv("FOREBAY_ENCODER", "none")
    with connect(address) as yard:
        stock(yard, "s")
        use(yard, "s", range(3))
    command = "tune", "--space", "s", "-o", (file := tmp_path / "tuned.toml")
    declined = forebay(*command)
    assert declined.status == 1 and "too little evidence" in declined.err and not file.exists()
    with connect(address) as yard:
        use(yard, "s", range(3, CRATES))
    done = forebay(*command)
    assert done.status == 0 and "tested on the 12" in done.out and "only items that were shown" in done.out
    assert "brochure39A" in forebay("replay", "--policy", file, "--space", "s").out
    again = forebay(*command, "--policy", file, "--json").json[0]
    assert (again["result"], again["before"]["waste"]) == ("no_better", 0)
    assert forebay("tune").status == forebay(*command, tmp_path).status == forebay(*command, "--fresh").status == 2
    assert "no space 'typo'" in forebay("tune", "--space", "typo").err
