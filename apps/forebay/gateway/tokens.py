"""The tokens file, and what each token is granted."""

import hmac
import logging
import os
import re
import tomllib
from collections.abc import Sequence
from copy import copy
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, model_validator

from forebay.core.scopes import TASK
from forebay.schemas.codec import describe
from forebay.schemas.errors import SetupError
from forebay.schemas.fields import AnyCase, Authority, Model, Name, NotBool, Scope

Role = Annotated[Literal["reader", "agent", "operator"], AnyCase]
EVERY_SPACE = "*"
_SHORTEST_SAFE = 16
_COMMENT_OR_STRING = re.compile(r"""#.*|("(?:[^"\\\n]|\\.)*"|'[^'\n]*')""")
_CAPS: dict[str, dict[str, str]] = {
    "reader": {"authority": "agent", "task_authority": "agent", "pins": "none"},
    "agent": {"authority": "agent", "task_authority": "live", "pins": "task"},
    "operator": {"authority": "live", "task_authority": "live", "pins": "any"},
}
log = logging.getLogger(__name__)


class Grant(Model):
    """What a token may do."""

    name: Name = Field(description="Stands for the token in logs.")
    role: Role
    spaces: tuple[Name, ...] = Field(min_length=1, description="Names or patterns: `*` stands for any characters.")
    scope: Scope = Field(default_factory=dict, description="The labels that it is tied to.")
    private_labels: tuple[Name, ...] = Field((TASK,), description="Labels that it may add, with values of its own.")
    open_labels: tuple[Name, ...] = Field((), description="Labels that it may add, with anybody's values.")
    authority: Authority = Field("agent", description="The highest that it may declare.")
    task_authority: Authority = Field("agent", description="The same, for what ends with its task or request.")
    pins: Annotated[Literal["none", "task", "any"], AnyCase] = Field("none", description="What it may pin.")
    rate: Annotated[float, Field(gt=0), NotBool] | None = Field(None, description="Calls a second.")

    @model_validator(mode="before")
    @classmethod
    def _caps_follow_the_role(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return _CAPS.get(str(data.get("role")).strip().lower(), {}) | data

    @model_validator(mode="after")
    def _tied_labels_are_not_open(self) -> Self:
        if self.scope.keys() & self.open_labels:
            raise ValueError("a label is in both `scope` and `open_labels`")
        return self

    @property
    def has_every_space(self) -> bool:
        return EVERY_SPACE in self.spaces

    @property
    def has_patterns(self) -> bool:
        """Whether any of its spaces is a pattern, so that they cannot be listed."""
        return any("*" in each for each in self.spaces)

    @property
    def is_unbounded(self) -> bool:
        """Whether it is trusted, within its spaces, as much as somebody who can reach Kafka directly."""
        return self.role == "operator" and not self.scope

    def reaches(self, space: str | None) -> bool:
        if self.has_every_space or space in self.spaces:
            return True
        return space is not None and any(_matches(space, each) for each in self.spaces if "*" in each)


def _matches(space: str, pattern: str) -> bool:
    """Only `*` is special, so that a name with `?` or `[` in it stays a plain name."""
    return fnmatchcase(space, pattern.replace("[", "[[]").replace("?", "[?]"))


class _Entry(Grant):
    token: SecretStr | None = None
    token_env: Name | None = None


ANYBODY = Grant(name="local", role="operator", spaces=(EVERY_SPACE,))


class Keyring:
    def __init__(self, tokens: Sequence[tuple[str, Grant]]) -> None:
        self._grants = [(sha256(token.encode()).digest(), grant) for token, grant in tokens]
        self.weak = [grant.name for token, grant in tokens if len(token) < _SHORTEST_SAFE]

    def find(self, token: str) -> Grant | None:
        """Return the token's grant. Every entry is compared by digest, so the time taken reveals nothing."""
        digest = sha256(token.encode()).digest()
        found = [grant for known, grant in self._grants if hmac.compare_digest(known, digest)]
        return found[0] if found else None

    def still_in(self, path: Path) -> "Keyring":
        """The tokens that a file which cannot be loaded still gives or names, outside its comments."""
        try:
            text = _text(path)
        except SetupError:
            text = ""
        strings = [found[1:-1] for found in _COMMENT_OR_STRING.findall(text)]
        given = {sha256(each.strip().encode()).digest() for s in strings for each in (s, os.environ.get(s, ""))}
        kept = copy(self)
        kept._grants = [(digest, grant) for digest, grant in self._grants if digest in given]
        return kept


def load_tokens(path: Path) -> Keyring:
    try:
        tokens = [_read_entry(number, table) for number, table in enumerate(_tables(path), 1)]
        if len({token for token, _ in tokens}) < len(tokens):
            raise SetupError("two entries have the same token")
        if len({grant.name for _, grant in tokens}) < len(tokens):
            raise SetupError("two entries have the same `name`")
    except SetupError as error:
        raise SetupError(f"tokens {path}: {error}") from None
    return Keyring(tokens)


def _text(path: Path) -> str:
    try:
        raw = path.read_bytes()
        return raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise SetupError(error.strerror) from None
    except UnicodeDecodeError:
        raise SetupError("not UTF-8 or UTF-16 text") from None


def _tables(path: Path) -> list[dict[str, Any]]:
    try:
        data = tomllib.loads(_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SetupError(f"not TOML: {error}") from None
    tables = data.get("token")
    if len(data) != 1 or not isinstance(tables, list) or not tables or not all(isinstance(t, dict) for t in tables):
        raise SetupError("expected one or more [[token]] tables, and nothing else")
    return tables


def _read_entry(number: int, table: dict[str, Any]) -> tuple[str, Grant]:
    try:
        entry = _Entry.model_validate({"name": f"token-{number}", **table})
    except ValidationError as error:
        raise SetupError(f"entry {number}: {describe(error, _Entry)}") from None
    if (entry.token is None) == (entry.token_env is None):
        raise SetupError(f"entry {number}: give exactly one of `token` and `token_env`")
    token = (os.environ.get(entry.token_env, "") if entry.token_env else table["token"]).strip()
    if not token:
        # The variable is not named: somebody may have written the token itself there.
        where = "the variable that `token_env` names is unset or" if entry.token_env else "`token` is"
        raise SetupError(f"entry {number}: {where} empty")
    if not (token.isascii() and token.isprintable()):
        raise SetupError(f"entry {number}: a token must be printable ASCII, to pass in a header")
    return token, Grant.model_validate(entry.model_dump(exclude={"token", "token_env"}))


class TokenFile:
    """A keyring that checks its file at each use.

    A mistake in the file must neither lock everybody out nor keep a removed token alive. So while the file cannot be
    loaded, the tokens that it still holds keep their old grants, and the others are refused.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version = self._current_version()
        self._keyring = load_tokens(path)

    @property
    def weak(self) -> list[str]:
        return self._keyring.weak

    def find(self, token: str) -> Grant | None:
        if (version := self._current_version()) != self._version:
            self._version = version
            self._reload()
        return self._keyring.find(token)

    def _reload(self) -> None:
        try:
            self._keyring = load_tokens(self._path)
        except SetupError as error:
            self._keyring = self._keyring.still_in(self._path)
            log.error("only the earlier tokens that the file still holds stay in force: %s", error)
            return
        log.info("read the tokens file again")
        for name in self.weak:
            log.warning("a token is short enough to guess", extra={"caller": name})

    def _current_version(self) -> tuple[int, ...]:
        """Identify the file's version. The inode is included, because Kubernetes swaps in a new file."""
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
