import pytest

from forebay.core.policy import Policy, parse_policy
from support.commands import forebay


def test_the_printed_default_loads_back(tmp_path):
    printed = forebay("policy").out
    assert parse_policy(printed).stamp == Policy().stamp
    (tmp_path / "p.toml").write_text(printed)
    checked = forebay("policy", "p.toml")
    assert checked.status == 0
    assert Policy().stamp.hash in checked.out


def test_json_fills_in_the_defaults(tmp_path):
    (tmp_path / "p.toml").write_text('conflicts = "Resolve"', "utf-16")
    [policy] = forebay("policy", "p.toml", "--json").json
    assert Policy.model_validate(policy).stamp == Policy(conflicts="resolve").stamp


@pytest.mark.parametrize(("text", "cause"), [("[relevance]\nfloor = 7", "relevance.floor"), ("name = ", "not TOML")])
def test_a_bad_policy_names_its_fault(tmp_path, text, cause):
    (tmp_path / "p.toml").write_text(text)
    result = forebay("policy", "p.toml")
    assert result.status == 1
    assert cause in result.err
