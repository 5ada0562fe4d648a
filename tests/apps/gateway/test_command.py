"""`forebay gateway`, and its tokens file."""

import os
import subprocess
import sys

import pytest

from forebay.client import SetupError, Unavailable, connect
from forebay.gateway.server import listen
from forebay.gateway.tokens import load_tokens

FOREBAY = [sys.executable, "-m", "forebay.cli"]
TOKEN = "a-long-enough-test-token"
ENTRY = f'[[token]]\ntoken = "{TOKEN}"\nrole = "agent"\nspaces = ["acme"]\n'


def test_it_serves_forebay_run_and_stops_with_a_stream_open(tmp_path):
    (tokens := tmp_path / "tokens.toml").write_text(ENTRY.replace(f'token = "{TOKEN}"', 'token_env = "FOREBAY_TOKEN"'))
    environment = {**os.environ, "FOREBAY_TOKEN": TOKEN, "FOREBAY_ENCODER": "none"}
    command = [*FOREBAY, "gateway", "--port", "0", "--tokens", tokens]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as gateway:
        try:
            assert "in this process" in gateway.stderr.readline()
            url = gateway.stderr.readline().removeprefix("Console: ").strip()
            lines = (
                '{"type":"put","space":"acme","id":"db","source":"memory","text":"It runs on PostgreSQL."}\n'
                '{"type":"request","space":"acme","id":"r","query":"?","budget":99,"pin":["db"]}\n'
            )
            run = subprocess.run(
                [*FOREBAY, "run", "-", "--url", url], input=lines, env=environment, capture_output=True, text=True
            )
            assert run.returncode == 0 and "PostgreSQL" in run.stdout
            with connect(url, token=TOKEN) as client, client.bundles() as bundles:
                gateway.terminate()
                with pytest.raises(Unavailable, match="stopping"):
                    bundles.get(30)
            assert "Traceback" not in gateway.stderr.read()
        finally:
            gateway.kill()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_only_loopback_needs_no_tokens(host):
    with pytest.raises(SetupError, match="--tokens"):
        listen(host, 0, has_tokens=False)


def test_a_port_in_use():
    with listen("127.0.0.1", 0, False) as first, pytest.raises(SetupError, match="cannot listen"):
        listen("127.0.0.1", first.getsockname()[1], False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_tokens_file(tmp_path, encoding):
    (path := tmp_path / "tokens.toml").write_text(ENTRY + 'scope = {user = "ana"}\npins = "none"', encoding)
    keyring = load_tokens(path)
    grant = keyring.find(TOKEN)
    assert (grant.scope, grant.pins, grant.task_authority) == ({"user": "ana"}, "none", "live")
    assert keyring.find(TOKEN[:-1]) is None and TOKEN not in repr(grant)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "one or more"),
        (ENTRY + "=", "not TOML"),
        (ENTRY + 'scopes = {user = "ana"}', "did you mean `scope`"),
        (ENTRY + '[scope]\nuser = "ana"', "nothing else"),
        (ENTRY.replace("agent", "admin"), "`role`"),
        (ENTRY.replace('spaces = ["acme"]', ""), "`spaces`"),
        (ENTRY.replace('["acme"]', '"acme"'), "expected a list"),
        (ENTRY.replace(TOKEN, " "), "empty"),
        (ENTRY.replace("token =", "token_env ="), "unset or empty"),
        (ENTRY + 'token_env = "X"', "exactly one"),
        (ENTRY + ENTRY, "the same token"),
        (ENTRY + 'scope = {user = "ana"}\nopen_labels = ["user"]', "both"),
    ],
)
def test_a_fault_in_it_is_named_without_the_token(tmp_path, text, cause):
    (path := tmp_path / "tokens.toml").write_text(text)
    with pytest.raises(SetupError, match=cause) as caught:
        load_tokens(path)
    assert TOKEN not in str(caught.value)
