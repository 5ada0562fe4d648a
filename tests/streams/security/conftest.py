"""One broker with a listener for each protocol, and one Redis with TLS and an ACL user."""

import json
import re
from base64 import b64encode, urlsafe_b64encode
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path
from threading import Thread
from time import time
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from kafka.admin import KafkaAdminClient, ScramMechanism, UserScramCredentialUpsertion

from forebay.stack import KafkaServer, RedisServer, free_port

_PASSWORD = "hunter-of-marsh-harriers"
_MODULES = "org.apache.kafka.common.security"


def _certify(folder, name):
    """A certificate for loopback that is its own authority. Gives its file, and one with its key too."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    day = timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    files = {"cert": certificate, "key": secret, "both": secret + certificate}
    for kind, content in files.items():
        (folder / f"{name}-{kind}.pem").write_bytes(content)
    return SimpleNamespace(**{kind: str(folder / f"{name}-{kind}.pem") for kind in files})


def _broker(folder, server, client, ports):
    kafka = KafkaServer(folder / "kafka")
    listeners = [f"PLAINTEXT://{kafka.address}", *(f"{name}://127.0.0.1:{port}" for name, port in ports.items())]
    logins = {
        "plain": f'plain.PlainLoginModule required user_forebay="{_PASSWORD}";',
        "scram-sha-256": "scram.ScramLoginModule required;",
        "scram-sha-512": "scram.ScramLoginModule required;",
        # The broker's own validator of unsigned tokens, which checks their expiry and scope.
        "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredValidatorRequiredScope="kafka" '
        'unsecuredLoginStringClaim_sub="broker";',
    }
    kafka.extra = {
        "listeners": ",".join(listeners),
        "sasl.enabled.mechanisms": ",".join(logins).upper(),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": server.both,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": client.cert,
        "listener.name.ssl.ssl.client.auth": "required",
        **{
            f"listener.name.{listener}.{mechanism}.sasl.jaas.config": f"{_MODULES}.{login}"
            for listener in ("sasl_ssl", "sasl_plaintext")
            for mechanism, login in logins.items()
        },
    }
    return kafka


def _redis(folder, server, client):
    """Its user has just the rights that the manual names."""
    manual = (Path(__file__).parents[3] / "docs" / "reference" / "servers.md").read_text()
    rules = re.search(r"ACL SETUSER (forebay on [^`]+)", manual)[1].replace("PASSWORD", _PASSWORD)
    redis = RedisServer(folder / "redis")
    redis.extra = ["--port", "0", "--tls-port", str(redis.port), "--tls-ca-cert-file", client.cert]
    redis.extra += ["--tls-cert-file", server.cert, "--tls-key-file", server.key]
    redis.extra += ["--user", "default", "off", "--user", "admin", "on", f">{_PASSWORD}", "~*", "+@all"]
    redis.extra += ["--user", *rules.replace("~forebay:*", "~secured-*").split()]
    return redis


def _token(scope):
    claims = {"sub": "forebay", "scope": scope, "iat": int(time()) - 5, "exp": int(time()) + 3600}
    parts = [urlsafe_b64encode(json.dumps(part).encode()).decode().strip("=") for part in ({"alg": "none"}, claims)]
    return ".".join([*parts, ""])


class _TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        is_known = self.headers["Authorization"] == f"Basic {b64encode(f'forebay:{_PASSWORD}'.encode()).decode()}"
        self.server.forms.append(form)
        self.send_response(200 if is_known and form["grant_type"] == "client_credentials" else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": _token(form.get("scope")), "expires_in": 3600}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def oauth_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), _TokenEndpoint) as server:
        server.forms, server.url, server.token = [], f"http://127.0.0.1:{server.server_port}/token", _token
        Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    server, client = _certify(folder, "server"), _certify(folder, "client")
    ports = {protocol: free_port() for protocol in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
    kafka, redis = _broker(folder, server, client, ports), _redis(folder, server, client)
    try:
        kafka.start()
        redis.start()
        admin = KafkaAdminClient(bootstrap_servers=kafka.address)
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            failures = admin.alter_user_scram_credentials(
                [UserScramCredentialUpsertion("forebay", mechanism, _PASSWORD)]
            )
            assert not any(failures.values())
        admin.close()
        yield SimpleNamespace(ports=ports, redis=redis, server=server, client=client, password=_PASSWORD)
    finally:
        kafka.kill()
        redis.kill()
