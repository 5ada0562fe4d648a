"""Finds a bad option at the start. Later it would only make every request go through unchanged."""

from urllib.parse import urlsplit

from forebay.client.backend import Backend
from forebay.client.local import LocalBackend
from forebay.gateway.guard import is_loopback
from forebay.proxy.service import ProxyService
from forebay.schemas.codec import check
from forebay.schemas.errors import SetupError
from forebay.schemas.request import Request
from forebay.streams import clock


def check_before_serving(service: ProxyService, backend: Backend, own_url: str) -> None:
    options, upstream = service.options, urlsplit(service.upstream.base)
    if is_loopback(upstream.hostname or "") and upstream.port == urlsplit(own_url).port:
        raise SetupError("--upstream is the proxy's own address")
    fields = {"space": options.space, "budget": options.budget, "policy": options.policy}
    request = check({"type": "request", "id": "start", "query": "start", **fields})
    if isinstance(backend, LocalBackend) and isinstance(request, Request):
        # This loads the tokenizer and the encoder, which may need a download that no request should wait for.
        backend.toolkit.counters.check()
        backend.toolkit.resolve_request(request, clock.now())
