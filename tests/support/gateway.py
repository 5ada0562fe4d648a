"""A real gateway on a free loopback port, in a thread of the test's process."""

import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass

import httpx

from forebay.client import connect
from forebay.client.connecting import open_backend
from forebay.gateway.limits import Limits
from forebay.gateway.server import GatewayServer, listen, url_of
from forebay.gateway.state import Gateway
from forebay.gateway.tokens import Grant, Keyring

ROOMY = Limits(rate=100_000)


@dataclass
class Served:
    url: str
    gateway: Gateway
    backend: object
    http: httpx.Client

    def client(self, token=""):
        return connect(self.url, token=token)

    def get(self, path, token=None, **query):
        return self.http.get(path, params=query, headers=bearer(token))

    def post(self, path, body, token=None, **query):
        return self.http.post(path, json=body, params=query, headers=bearer(token))


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


@contextmanager
def serving(address=None, grants=None, limits=ROOMY):
    """Each grant's name is its token too."""
    keyring = grants and Keyring([(name, Grant(name=name, **fields)) for name, fields in grants.items()])
    with listen("127.0.0.1", 0, bool(keyring)) as listener, closing(open_backend(address, encoder="none")) as backend:
        gateway, url = Gateway(backend, keyring, limits), url_of(listener)
        server = GatewayServer(gateway)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
                yield Served(url, gateway, backend, http)
        finally:
            gateway.is_stopping = server.should_exit = True
            thread.join(30)
