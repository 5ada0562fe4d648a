"""Patterns for spaces, and a tokens file that changes under a running gateway."""

import pytest

from forebay.client import Refused
from forebay.gateway.tokens import Grant, TokenFile
from support.gateway import serving


@pytest.mark.parametrize(
    ("pattern", "space", "expected"),
    [
        ("acme-*", "acme-eu", True),
        ("acme-*", "acme", False),
        ("acme-*", "Acme-eu", False),
        ("acme-*", "not-acme-eu", False),
        ("*-eu", "acme-eu\n", False),
        ("a?[bc]*", "a?[bc]1", True),
        ("a?[bc]*", "axb1", False),
        ("acme-*", None, False),
    ],
)
def test_only_the_star_is_special(pattern, space, expected):
    assert Grant(name="n", role="agent", spaces=[pattern]).reaches(space) is expected


def test_reports_cover_the_spaces_that_match():
    grants = {"root": {"role": "operator", "spaces": ["*"]}, "acme": {"role": "operator", "spaces": ["acme-*"]}}
    with serving(grants=grants) as served, served.client("root") as root, served.client("acme") as acme:
        for client, space in ((acme, "acme-eu"), (acme, "acme-us"), (root, "rival")):
            client.put(space, id="a", source="memory", text="Tea is at five.")
            client.admit(space, "When is tea?", 99)
        assert [funnel.space for funnel in acme.funnel()] == ["acme-eu", "acme-us"]
        assert {replayed.space for replayed in acme.replay()} == {"acme-eu", "acme-us"}
        with pytest.raises(Refused, match="not for that space"):
            acme.admit("rival", "When is tea?", 99)


def test_a_changed_file_needs_no_restart(tmp_path, caplog):
    path = tmp_path / "tokens.toml"

    def write(token, space):
        (new := tmp_path / "new").write_text(f'[[token]]\ntoken = "{token}"\nrole = "agent"\nspaces = ["{space}"]\n')
        new.replace(path)

    def status(token, space):
        return served.post("/v1/admit", {"space": space, "query": "?", "budget": 9}, token).status_code

    write("first", "a")
    with serving() as served, served.client("first") as client:
        served.gateway.keyring = TokenFile(path)
        assert (status("first", "a"), status("first", "b")) == (200, 403)
        with client.bundles("a") as bundles:
            write("first", "b")
            with pytest.raises(Refused, match="changed or removed"):
                bundles.get(30)
        assert (status("first", "a"), status("first", "b")) == (403, 200)
        path.write_text(path.read_text() + "[[token")
        assert status("first", "b") == 200 and "stay in force" in caplog.text
        write("second", "b")
        assert (status("first", "b"), status("second", "b")) == (401, 200)


ANA = '[[token]]\ntoken = "of-ana#1"\nrole = "agent"\nspaces = ["a"]\n'
BO = "[[token]]\ntoken_env = 'TOKEN_OF_BO'\nrole = 'agent'\nspaces = ['a']\n"


@pytest.mark.parametrize(
    ("text", "working"),
    [
        (None, []),
        ("", []),
        ("token = []", []),
        ("".join(f"# {line}\n" for line in (ANA + BO).splitlines()), []),
        (ANA + BO.replace("token_env", "# token_env"), ["of-ana#1"]),
        (BO + "[[token", ["of-bo"]),
        (ANA + BO + "rol = 'agent'", ["of-ana#1", "of-bo"]),
    ],
)
def test_a_removed_token_stops_working_even_if_the_rest_cannot_be_loaded(tmp_path, monkeypatch, text, working):
    monkeypatch.setenv("TOKEN_OF_BO", "of-bo")
    (path := tmp_path / "tokens.toml").write_text(ANA + BO)
    tokens = TokenFile(path)
    path.unlink() if text is None else path.write_text(text)
    assert [token for token in ("of-ana#1", "of-bo") if tokens.find(token)] == working
