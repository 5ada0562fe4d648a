"""SASL, TLS and Redis's ACL, through a real worker and client."""

from uuid import uuid4

import pytest

from forebay.client import connect
from forebay.schemas.errors import SetupError, Unavailable
from forebay.streams import oauth
from forebay.streams.broker import Admin
from forebay.streams.connections import kafka_tokens, open_redis
from forebay.streams.settings import load_settings
from support.commands import forebay
from support.pipeline import WorkerProcess
from support.servers import eventually

WRONG = "not-the-right-word"


def access(secured, protocol, mechanism="PLAIN", **changes):
    """An address and the settings that go with it."""
    settings = {"kafka_security_protocol": protocol, "kafka_sasl_mechanism": mechanism, "encoder": "none"}
    settings["redis_url"] = f"rediss://{secured.redis.address}"
    for server in ("kafka", "redis"):
        settings |= {f"{server}_username": "forebay", f"{server}_password": secured.password}
        settings[f"{server}_ca_file"] = secured.server.cert
        if server == "redis" or protocol == "SSL":
            settings |= {f"{server}_cert_file": secured.client.cert, f"{server}_key_file": secured.client.key}
    return f"kafka://127.0.0.1:{secured.ports[protocol]}/secured-{uuid4().hex[:8]}", settings | changes


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [("SSL", "PLAIN"), ("SASL_SSL", "PLAIN"), ("SASL_SSL", "SCRAM-SHA-512"), ("SASL_PLAINTEXT", "SCRAM-SHA-256")],
)
def test_the_pipeline_runs_on_secured_servers(secured, tmp_path, protocol, mechanism):
    address, settings = access(secured, protocol, mechanism)
    often = {"erasure_sweep_seconds": 0.5, "sweep_seconds": 1, "log_level": "debug"}
    operator = open_redis(load_settings(**settings | {"redis_username": "admin"}))
    with (
        WorkerProcess(address, tmp_path / "log", **settings, **often) as worker,
        connect(address, **settings) as client,
    ):
        rewrites = operator.info("persistence")["aof_rewrites"]
        client.put("s", id="note", source="state", text="The sluice opens at six.", scope={"task": "t"}, retain=True)
        client.put("s", id="gone", source="memory", text="The sluice was painted.")
        client.erase("s", id="gone")
        steps = [client.admit("s", "sluice", 200, scope={"task": "t"}).continuity.step for _ in range(2)]
        assert steps == [1, 2]
        client.end_task("s", "t")
        assert [item.source for item in client.admit("s", "sluice", 200, pin=["note"]).items] == ["memory"]
        eventually(lambda: operator.info("persistence")["aof_rewrites"] > rewrites, "the sweep")
        operator.delete(*operator.keys("*:meta"))
        assert "six" in client.admit("s", "sluice", 200, pin=["note"]).text
        assert client.reviews("s") == []
    assert operator.acl_log() == []
    assert secured.password not in worker.log.read_text()
    assert "sluice" not in worker.log.read_text()


def test_an_operator_needs_no_more_rights_in_redis_than_a_worker(secured, tmp_path, monkeypatch):
    address, settings = access(secured, "SASL_SSL")
    for name, value in settings.items():
        monkeypatch.setenv(f"FOREBAY_{name.upper()}", str(value))
    operator = open_redis(load_settings(redis_username="admin"))
    with WorkerProcess(address, tmp_path / "log", **settings), connect(address) as client:
        client.put("s", id="note", source="memory", text="The sluice opens at six.")
        client.wait("s")
        assert forebay("status", "--url", address).status == 0
        assert forebay("rebuild", "--url", address).status == 0
        assert "six" in client.admit("s", "sluice", 200, pin=["note"]).text
    assert forebay("backup", tmp_path / "backup.gz", "--url", address).status == 0
    elsewhere, _ = access(secured, "SASL_SSL")
    assert forebay("restore", tmp_path / "backup.gz", "--url", elsewhere).status == 0
    assert operator.acl_log() == []


def test_a_worker_and_a_client_sign_in_with_oauth(secured, oauth_server, tmp_path):
    server = {"kafka_oauth_token_url": oauth_server.url, "kafka_oauth_scope": "kafka"}
    address, settings = access(secured, "SASL_SSL", "OAUTHBEARER", kafka_oauth_extensions="cluster=blue")
    (file := tmp_path / "token").write_text(oauth_server.token("kafka") + "\n")
    with (
        WorkerProcess(address, tmp_path / "log", **settings, **server, log_level="debug") as worker,
        connect(address, **settings, kafka_oauth_token_file=file) as client,
    ):
        client.put("s", id="note", source="memory", text="The sluice opens at six.")
        assert "six" in client.admit("s", "sluice", 200, pin=["note"]).text
    assert oauth_server.forms == [{"grant_type": "client_credentials", "scope": "kafka"}]
    assert secured.password not in worker.log.read_text()
    assert file.read_text().partition(".")[0] not in worker.log.read_text()


def test_a_token_is_renewed_before_it_expires_and_a_failure_names_its_cause(secured, oauth_server, monkeypatch):
    address, settings = access(secured, "SASL_SSL", "OAUTHBEARER")
    with pytest.raises(SetupError, match="OAUTH_TOKEN_URL"):
        Admin(load_settings(address, **settings))
    settings |= {"kafka_oauth_token_url": oauth_server.url}
    tokens = kafka_tokens(load_settings(address, **settings))
    for now, fetched in [(0, 1), (2000, 1), (3000, 2)]:
        monkeypatch.setattr(oauth, "monotonic", lambda now=now: now)
        tokens.token()
        assert len(oauth_server.forms) == fetched
    for changes, words in [({"kafka_password": WRONG}, "HTTP 401"), ({"kafka_oauth_scope": "other"}, "TLS and SASL")]:
        with pytest.raises(Unavailable, match=words):
            Admin(load_settings(address, **settings | changes))


def test_a_client_is_told_of_a_wrong_password_or_authority(secured):
    for changes in ({"kafka_password": WRONG}, {"kafka_ca_file": secured.client.cert}):
        address, settings = access(secured, "SASL_SSL", "SCRAM-SHA-512", **changes)
        with connect(address, **settings) as client, pytest.raises(Unavailable, match="TLS and SASL") as raised:
            client.put("s", id="a", source="memory", text="x")
        assert WRONG not in str(raised.value)


@pytest.mark.parametrize(
    ("setting", "words"),
    [("kafka_password", "SASL"), ("redis_password", "FOREBAY_REDIS_PASSWORD"), ("redis_ca_file", "REDIS_CA_FILE")],
)
def test_a_worker_names_the_wrong_setting_and_not_its_value(secured, tmp_path, setting, words):
    value = secured.client.cert if setting.endswith("file") else WRONG
    address, settings = access(secured, "SASL_SSL", **{setting: value})
    worker = WorkerProcess(address, tmp_path / "log", **settings, log_level="debug").launch()
    try:
        eventually(lambda: words in worker.log.read_text(), "the worker's complaint")
        assert worker.get("/ready")[0] == 503
    finally:
        worker.kill()
        open_redis(load_settings(**access(secured, "SSL", redis_username="admin")[1])).acl_log_reset()
    assert WRONG not in worker.log.read_text()
    assert secured.password not in worker.log.read_text()
