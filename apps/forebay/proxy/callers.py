"""Who sent a request, and what its `X-Forebay-` headers ask for."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from urllib.parse import unquote_to_bytes

import orjson
from pydantic import ValidationError
from starlette.requests import Request

from forebay.core.formats import Json, member
from forebay.core.scopes import TASK, canonical, values
from forebay.gateway.inbound import check_space
from forebay.gateway.tenant import Tenant
from forebay.gateway.token_scope import CALLER, PERSON, PROXY_LABELS, RUN, SESSION, forbidden
from forebay.proxy.options import Options
from forebay.schemas import exact_json
from forebay.schemas.codec import describe
from forebay.schemas.errors import InvalidRecord
from forebay.schemas.fields import Model, Name, Scope
from forebay.schemas.request import Tokens

_PREFIX = "x-forebay-"
_CREDENTIAL = re.compile(
    r"(authorization|api[-_]?key|subscription-key|(auth|access)[-_]token)$|^key$|^openai-(org|proj)"
)
# Such as `session_id`, `X-Claude-Code-Session-Id` and `X-Session-Affinity`, and `X-OpenWebUI-User-Id`.
_NAMES_A_SESSION = re.compile(r"(^|[-_])(session|conversation|thread|chat)([-_]?(id|affinity))?$")
_NAMES_A_PERSON = re.compile(r"(^|[-_])user([-_]?(id|email))?$")
# Claude Code's `metadata.user_id` names an installation and an account, and then a session.
_CLAUDE_CODES_ID = re.compile(r'(\{"device_id":.*?), ?"session_id":.*|(user_\w+_account_[\w-]*?)_session_[\w-]+')
USER, PROJECT = "user", "project"
Labels = dict[str, str | tuple[str, ...]]


class _Headers(Model):
    space: Name | None = None
    task: Name | None = None
    scope: Scope = {}  # noqa: RUF012
    budget: Tokens | None = None
    end_task: bool = False


@dataclass(frozen=True)
class Caller:
    tenant: Tenant
    space: str
    scope: Labels
    task: str | None
    budget: int | None
    ends_task: bool
    # What the request says of the person and the session behind the key.
    people: tuple[object, ...]
    sessions: tuple[object, ...]
    # With `--memory`, the name of this run of the proxy.
    run: str | None

    def named_in(self, body: Json) -> "Caller":
        person = user_id = member(body, "metadata").get("user_id")
        if isinstance(user_id, str) and (found := _CLAUDE_CODES_ID.fullmatch(user_id[:1000])):
            person = None if self._has_user else found[1] or found[2]
        people = *self.people, body.get("user"), body.get("safety_identifier"), person
        return replace(self, people=people, sessions=(*self.sessions, user_id))

    @cached_property
    def key(self) -> bytes:
        """A key that is equal for all the requests with these credentials, space and scope."""
        return orjson.dumps([self.tenant.token_scope.prefix, self.space, canonical(self.scope)])

    @cached_property
    def session(self) -> str:
        """A digest that is equal for all the requests which may belong to one conversation."""
        return _digest([self.key.decode(), self.people, self.sessions, self.run])

    @property
    def reader_labels(self) -> Labels:
        """The labels by which it sees stored memory."""
        return {**self.scope, PERSON: _digest(self.people)} if self.run else self.scope

    @property
    def labels(self) -> Labels:
        """The labels of its turns. A request sees whatever has only some of its labels, so `scope` is not enough."""
        return {**self.reader_labels, SESSION: self.session, **({RUN: self.run} if self.run else {})}

    @property
    def note_labels(self) -> tuple[Labels, Labels]:
        """Those of a note for this project, and for all. A named user's agents share notes, whatever their keys."""
        others = ("agent", CALLER) if self._has_user else ("agent",)
        own = {label: value for label, value in self.reader_labels.items() if label not in others}
        return own, {label: value for label, value in own.items() if label != PROJECT}

    @property
    def has_project(self) -> bool:
        return PROJECT in self.scope

    @property
    def _has_user(self) -> bool:
        return USER in self.scope or USER in self.tenant.grant.scope


def caller_of(request: Request, tenant: Tenant, options: Options) -> Caller:
    """Read who is calling. A bad header is refused and never forwarded, so that a misspelt scope is noticed."""
    given, grant = _read_headers(request), tenant.grant
    if reserved := given.scope.keys() & {TASK, *PROXY_LABELS}:
        raise InvalidRecord(f"`X-Forebay-Scope`: the proxy sets the label `{min(reserved)}` itself")
    if grant.role == "reader":
        raise forbidden("a reader's token may not publish, so it cannot use the proxy")
    has_one_space = len(grant.spaces) == 1 and not grant.has_patterns
    space = given.space or (grant.spaces[0] if has_one_space else options.space)
    task = given.task or next(iter(values(grant.scope, TASK)), None)
    scope: Labels = {**options.labels, **given.scope}
    if not options.share_context:
        scope[CALLER] = _fingerprint(request, grant.name)
    check_space(grant, space)
    tenant.token_scope.confined({**scope, TASK: task or "any"}, "X-Forebay-Scope")
    budget = options.budget if given.budget is None else given.budget
    people, sessions = (
        tuple(sorted(pair for pair in request.headers.items() if pattern.search(pair[0])))
        for pattern in (_NAMES_A_PERSON, _NAMES_A_SESSION)
    )
    run = options.run if options.memory else None
    return Caller(tenant, space, scope, task, budget, given.end_task, people, sessions, run)


def _read_headers(request: Request) -> _Headers:
    given: dict[str, object] = {}
    labels: dict[str, list[str]] = {}
    for header, value in request.headers.items():
        if not header.startswith(_PREFIX) or (name := header.removeprefix(_PREFIX)) == "token":
            continue
        if name != "scope":
            given[name.replace("-", "_")] = _decoded(value)
            continue
        for pair in filter(str.strip, value.split(",")):
            label, _, one = map(_decoded, pair.partition("="))
            if not (label and one):
                raise InvalidRecord("`X-Forebay-Scope`: expected labels such as `user=ana, agent=coder`")
            labels.setdefault(label, []).append(one)
    scope = {label: each[0] if len(each) == 1 else each for label, each in labels.items()}
    try:
        return _Headers.model_validate({**given, "scope": scope})
    except ValidationError as error:
        raise InvalidRecord(f"in the `X-Forebay-` headers: {describe(error, _Headers)}") from None


def _decoded(value: str) -> str:
    """Decode a header's value, which may be raw UTF-8 or percent-encoded."""
    return unquote_to_bytes(value.encode("latin-1")).decode(errors="replace").strip()


def _fingerprint(request: Request, token_name: str) -> str:
    """A one-way digest of the caller's credentials."""
    carried = [*request.headers.items(), *request.query_params.multi_items()]
    secrets = {value.removeprefix("Bearer ") for name, value in carried if _CREDENTIAL.search(name.lower())}
    return _digest(["forebay caller", token_name, sorted(secrets)])


def _digest(value: object) -> str:
    return sha256(exact_json.dumps(value)).hexdigest()[:24]
