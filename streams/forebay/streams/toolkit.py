"""The tokenizers, encoder and policies that the settings name, and the two steps that use them on a record."""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from importlib.metadata import entry_points
from pathlib import Path

from forebay.core.admission.admit import Question
from forebay.core.answers import entry_of
from forebay.core.formats import without_tool_credentials
from forebay.core.graduation import Judge
from forebay.core.policy import Policy, parse_policy
from forebay.core.relevance.passages import is_brought_tool
from forebay.core.row import searched_text
from forebay.core.tables.vectors import is_passing_tool_step
from forebay.schemas.candidate import Candidate
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused, SetupError
from forebay.schemas.events import Event, Feedback, GrantAccess, Put, Watch
from forebay.schemas.fields import from_micros
from forebay.schemas.ledger import Embedding, Entry
from forebay.schemas.outputs import Origin
from forebay.schemas.request import Ask, Request
from forebay.streams.counters import Counters
from forebay.streams.encoder import CORES, EmbeddingCache, Encoder, load_encoder, supplied_embedding
from forebay.streams.secrets import has_secret
from forebay.streams.settings import Settings

log = logging.getLogger(__name__)


def load_policy(path: Path) -> Policy:
    def warn(signal: str) -> None:
        advice = "delete them, or run `forebay tune` again"
        log.warning("policy %s: weights of an earlier scorer, such as %r, are ignored; %s", path, signal, advice)

    try:
        raw = path.read_bytes()
        return parse_policy(raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"), warn)
    except OSError as error:
        raise SetupError(f"policy {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"policy {path}: not UTF-8 or UTF-16 text") from None
    except SetupError as error:
        raise SetupError(f"policy {path}: {error}") from None


class Toolkit:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Whoever has the tables sets this, so that a grant of a misspelt space can be noticed.
        self.is_empty_space: Callable[[str], bool] = lambda _: False
        self.lone_threads = min(settings.encoder_threads, CORES)
        self.counters = Counters(settings.tokenizer, settings.tokenizers)
        self.embedding_cache = EmbeddingCache(settings.embedding_cache_bytes)
        loaded = [load_policy(path) for path in settings.policies] or [Policy()]
        self.default_policy = loaded[0]
        self.policies = {policy.name: policy for policy in loaded}
        if len(self.policies) < len(loaded):
            raise SetupError("two policy files have one `name`; a request could not tell them apart")
        for policy in self.default_policy.built_in():
            self.policies.setdefault(policy.name, policy)

    @property
    def encoder(self) -> Encoder | None:
        """The process's encoder. This is no `cached_property`, whose lock a fork could copy while it is held."""
        return load_encoder(self._settings.encoder)

    @cached_property
    def judge(self) -> Judge:
        """The write gate of the default policy, which applies to every task, since a task's end names no policy."""
        if (name := self.default_policy.gate.plugin) is None:
            return Judge(self.default_policy, has_secret)
        found = entry_points(group="forebay.gates", name=name)
        if not found:
            raise SetupError(f"`gate.plugin`: no installed package has an entry point {name!r} in `forebay.gates`")
        return Judge(self.default_policy, has_secret, found[name].load()(), self._embed)

    def prepare(
        self, event: Event, event_id: str, timestamp: int, now: int, origin: Origin | None = None, threads: int = 1
    ) -> Entry:
        """Make the event's ledger record. Its time, token counts and vectors are stored, so a rebuild reuses them."""
        if event.time is None:
            event = event.model_copy(update={"time": from_micros(timestamp)})
        if event.meta and not isinstance(event, Put | Watch | Feedback):
            # These records mark what happened and outlast every erasure, so they must hold no content.
            event = event.model_copy(update={"meta": {}})
        counts, embeddings = {}, {}
        if isinstance(event, Put):
            event = without_tool_credentials(event)
            counter = self.counters.get()
            forms = [("full", event.text), *event.forms.items()]
            counts = {counter.name: {form: counter.count(text) for form, text in forms}}
            if self._is_embedded_on_arrival(event) and (embedding := self._embed(event, threads)):
                embeddings = {"": embedding}
        elif isinstance(event, Watch):
            self._policy(event.policy)
            self.counters.get(event.tokenizer)
            embeddings = self._embed_ask(event)
        empty = tuple(filter(self.is_empty_space, event.shared)) if isinstance(event, GrantAccess) else ()
        return entry_of(
            event.space, event_id, now, event, origin=origin, counts=counts, embeddings=embeddings, empty_spaces=empty
        )

    def resolve_request(
        self, request: Request, timestamp: int, embeddings: dict[str, Embedding] | None = None, threads: int = 1
    ) -> Question:
        """Fill in the request's defaults and embed its query, so that admission has all that it needs."""
        policy, counter = self._policy(request.policy), self.counters.get(request.tokenizer)
        time = request.time or from_micros(timestamp)
        at = request.at or time
        inline = tuple(c if c.time else c.model_copy(update={"time": min(at, time)}) for c in request.candidates)
        inline = tuple(map(without_tool_credentials, inline))
        resolved = request.model_copy(update={"time": time, "at": at, "tokenizer": counter.name, "candidates": inline})
        return Question(
            resolved, self._embed_ask(resolved, threads) if embeddings is None else embeddings, policy, counter
        )

    def _policy(self, name: str | None) -> Policy:
        if name is None or (name == "default" and name not in self.policies):
            return self.default_policy
        if name not in self.policies:
            raise Refused(ErrorCode.UNKNOWN_POLICY, f"`policy`: {name!r} is not configured")
        return self.policies[name]

    def _is_embedded_on_arrival(self, put: Put) -> bool:
        if put.kind == "audit":
            return False
        return bool(put.vector) or self._settings.embed_tool_steps or not is_passing_tool_step(put)

    def _embed(self, candidate: Candidate, threads: int = 1) -> Embedding | None:
        if candidate.vector and candidate.encoder:
            return supplied_embedding(candidate.vector, candidate.encoder)
        if self.encoder is None:
            return None
        embed = partial(self.encoder.embed_candidate, candidate, threads)
        return self.embedding_cache.get(
            "tool" if is_brought_tool(candidate) else "candidate", searched_text(candidate), embed
        )

    def _embed_ask(self, ask: Ask, threads: int = 1) -> dict[str, Embedding]:
        if not self._policy(ask.policy).relevance.embed_requests:
            return {}
        found = {candidate.id: embedding for candidate in ask.candidates if (embedding := self._embed(candidate))}
        if ask.vector and ask.encoder:
            found[""] = supplied_embedding(ask.vector, ask.encoder)
        elif self.encoder:
            embed = partial(self.encoder.embed_query, ask.query, threads)
            found[""] = self.embedding_cache.get("query", ask.query, embed)
        return found
