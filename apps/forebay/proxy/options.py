"""How one proxy behaves, and the check that finds a bad option at the start."""

from dataclasses import dataclass, field
from secrets import token_hex
from urllib.parse import urlsplit

from forebay.client.transports.base import Backend
from forebay.client.transports.local import LocalBackend
from forebay.gateway.guard import is_loopback
from forebay.schemas.codec import check
from forebay.schemas.errors import SetupError
from forebay.schemas.request import Request
from forebay.streams import clock
from forebay.streams.prices import model_terms


@dataclass(frozen=True)
class Options:
    """Each field is a flag of `forebay proxy`, which describes it."""

    budget: int | None = None
    space: str = "default"
    policy: str | None = None
    timeout: float = 10
    strict: bool = False
    shadow: bool = False
    recalls: int = 3
    conversations: int = 500
    share_context: bool = False
    memory: bool = False
    # No flags set these: whether steps run in this process, the labels that `forebay wrap` gives every request, and a
    # name for this run of the proxy.
    is_in_process: bool = True
    labels: dict[str, str] = field(default_factory=dict)
    run: str = field(default_factory=lambda: token_hex(12))


def check_before_serving(options: Options, upstreams: list[str], backend: Backend, own_url: str) -> None:
    """Later, a bad option would only make every request fail."""
    for upstream in map(urlsplit, upstreams):
        if is_loopback(upstream.hostname or "") and upstream.port == urlsplit(own_url).port:
            raise SetupError("--upstream is the proxy's own address")
    fields = {"space": options.space, "budget": options.budget or 0, "policy": options.policy}
    request = check({"type": "request", "id": "start", "query": "start", **fields})
    # These load the price list, the tokenizer and the encoder, for which no request should wait.
    model_terms("")
    if isinstance(backend, LocalBackend) and isinstance(request, Request):
        backend.toolkit.counters.check()
        backend.toolkit.resolve_request(request, clock.now())
