"""Follows the tokens file, so that a change to it needs no restart."""

import logging
from pathlib import Path

from forebay.gateway.tokens import Grant, load_tokens
from forebay.schemas.errors import SetupError

log = logging.getLogger(__name__)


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
