"""Confines a scoped token to its labels, and prefixes the names that it chooses so that they cannot clash."""

from collections.abc import Iterable

import orjson

from forebay.core.row import digest
from forebay.core.scopes import TASK, Labels, canonical, is_owned, values
from forebay.gateway.tokens import Grant
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import InvalidRecord, Refused
from forebay.schemas.limits import MAX_NAME_CHARS

Scope = dict[str, str | tuple[str, ...]]
# By these labels the proxy keeps apart different keys, the people and the sessions behind one key, and its own runs.
# So every token may add them.
PROXY_LABELS = CALLER, PERSON, SESSION, RUN = "caller", "proxy_person", "proxy_session", "proxy_run"


def forbidden(message: str) -> Refused:
    return Refused(ErrorCode.FORBIDDEN, message)


class TokenScope:
    """Translates names and scopes between what a token sends and what is stored.

    Tokens with the same labels share a prefix. A token without labels has no prefix, and nothing of its is changed.
    """

    def __init__(self, grant: Grant) -> None:
        self.tied = grant.scope
        self._open = set(grant.open_labels)
        private = {*grant.private_labels, *PROXY_LABELS}
        self._private = private - self._open - self.tied.keys() if self.tied else set()
        self.shares_tasks = TASK in self._open or TASK in self.tied
        identity = orjson.dumps([canonical(self.tied), sorted(self._open)])
        self.prefix = f"~{digest(identity)[:12]}/" if self.tied else ""

    def private(self, name: str, field: str) -> str:
        """Add the token's prefix to a name. `field` names the input in an error."""
        if len(name) > (most := MAX_NAME_CHARS - len(self.prefix)):
            raise InvalidRecord(f"`{field}`: a scoped token's names have at most {most} characters")
        return self.prefix + name

    def all_private(self, names: Iterable[str], field: str) -> tuple[str, ...]:
        return tuple(self.private(name, field) for name in names)

    def public(self, name: str) -> str:
        """Remove the token's prefix from a stored name."""
        return name.removeprefix(self.prefix)

    def is_own(self, name: str) -> bool:
        return name.startswith(self.prefix)

    def value(self, label: str, value: str, field: str) -> str:
        """Return the stored form of a label's value, or refuse a value that the token may not use."""
        if not self.tied or label in self._open or value in values(self.tied, label):
            return value
        if label in self._private:
            return self.private(value, field)
        if label in self.tied:
            raise forbidden(f"`{field}`: this token is tied to another value of the label {label!r}")
        raise forbidden(f"`{field}`: this token may not add the label {label!r}")

    def confined(self, scope: Labels, field: str = "scope") -> Scope:
        """The scope as it is stored, with the token's own labels filled in."""
        stored = dict(self.tied)
        for label, given in scope.items():
            named = tuple(self.value(label, value, field) for value in values(scope, label))
            stored[label] = named[0] if isinstance(given, str) else named
        return stored

    def shown(self, scope: Labels) -> Scope:
        return {
            label: self.public(given) if isinstance(given, str) else tuple(map(self.public, given))
            for label, given in scope.items()
        }

    def may_read(self, scope: Labels) -> bool:
        """Whether a candidate with this scope has the token's labels, and one of the token's requests could see it."""
        if not self.tied:
            return True
        return self.tied.keys() <= scope.keys() and all(self._could_ask(scope, label) for label in scope)

    def could_have_asked(self, scope: Labels) -> bool:
        """Whether a request with this stored scope saw nothing that a request of the token's could not see."""

        def is_allowed(label: str) -> bool:
            if label in self._private:
                return all(map(self.is_own, values(scope, label)))
            return label in self._open or label in self.tied

        return not self.tied or (is_owned(scope, self.tied) and all(map(is_allowed, scope)))

    def _could_ask(self, scope: Labels, label: str) -> bool:
        if label in self._private:
            return any(map(self.is_own, values(scope, label)))
        return label in self._open or not set(values(scope, label)).isdisjoint(values(self.tied, label))
