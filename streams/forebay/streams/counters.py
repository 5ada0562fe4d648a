"""Real tokenizers: tiktoken's by name, and the Hugging Face ones that the operator configured."""

import re
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise
from pathlib import Path
from string import punctuation
from time import monotonic

import orjson

from forebay.core.tokens import UNCOUNTABLE, Paragraph
from forebay.schemas.codes import ErrorCode
from forebay.schemas.errors import Refused, SetupError
from forebay.streams.encoder import TOKENIZER_FILE, find_file, open_tokenizer
from forebay.streams.forking import held_during_fork

TIKTOKEN_NAMES = ("o200k_base", "cl100k_base")
_RETRY_SECONDS = 60
# No token of tiktoken's spans a line break that is followed by one of these, so the counts on its two sides add up.
_SEAM = re.compile(r"\n(?=[A-Za-z\[])")
# A short text, or one of very short lines, is quicker to count whole.
_SHORT_CHARS, _LEAST_MEAN_CHARS = 2000, 60
_PIECES_REMEMBERED = 50_000
_PUNCTUATION = punctuation + "。，、！？；：）】」』》”’»…"
_LONGEST_ENDING, _ENDINGS_REMEMBERED = 8, 1024
_loading = held_during_fork(threading.RLock())
_loaded: dict[tuple[str, str | None], "TokenCounter"] = {}
_failed: dict[tuple[str, str | None], tuple[float, str]] = {}


class TokenCounter:
    def __init__(self, name: str, encode: Callable[[str], Sequence[int]]) -> None:
        self.name, self._encode = name, encode

    def count(self, text: str) -> int:
        try:
            return len(self._encode(text))
        except BaseException as error:
            # Rust's panic, which is no Exception. A million spaces and a letter cause one.
            if type(error).__name__ == "PanicException":
                return UNCOUNTABLE
            raise

    def count_joined(self, paragraphs: Sequence[Paragraph]) -> int:
        return self.count("".join([text + breaks for text, _, breaks in paragraphs]))


class _PiecewiseCounter(TokenCounter):
    """Caches the counts of lines, which bundles often repeat. It keeps only digests, so no erased text stays."""

    def __init__(self, name: str, encode: Callable[[str], Sequence[int]]) -> None:
        super().__init__(name, encode)
        # A digest cannot give back its text, so the cache holds a list, and the first caller puts the count in it.
        self._known: Callable[[bytes], list[int]] = lru_cache(_PIECES_REMEMBERED)(lambda _: [])
        self._cost_of_breaks = lru_cache(_ENDINGS_REMEMBERED)(self._count_breaks)

    def count(self, text: str) -> int:
        if len(text) < _SHORT_CHARS:
            return super().count(text)
        edges = [0, *(seam.end() for seam in _SEAM.finditer(text)), len(text)]
        if len(edges) * _LEAST_MEAN_CHARS > len(text):
            return super().count(text)
        return min(sum(self._count_piece(text[start:end]) for start, end in pairwise(edges)), UNCOUNTABLE)

    def count_joined(self, paragraphs: Sequence[Paragraph]) -> int:
        """Add up the known counts, so that a stored text is not tokenized again for each bundle.

        A token spans a line break only before white space or a slash. Line breaks change only the tokens of the
        punctuation just before them, provided that it follows a letter or a digit.
        """
        total = 0
        for text, tokens, breaks in paragraphs:
            if not text or text[0].isspace() or text[0] == "/":
                return super().count_joined(paragraphs)
            words = text.rstrip(_PUNCTUATION)
            if tokens is not None and words[-1:].isalnum() and len(text) - len(words) <= _LONGEST_ENDING:
                total += tokens + self._cost_of_breaks(text[len(words) :], breaks)
            else:
                total += self._count_piece(text + breaks)
        return min(total, UNCOUNTABLE)

    def _count_breaks(self, ending: str, breaks: str) -> int:
        return self.count(ending + breaks) - self.count(ending)

    def _count_piece(self, piece: str) -> int:
        key = blake2b(piece.encode(errors="surrogatepass"), digest_size=16).digest()
        if not (known := self._known(key)):
            known.append(super().count(piece))
        return known[0]


class Counters:
    def __init__(self, default: str, configured: Sequence[str]) -> None:
        self.default = default
        self._sources: dict[str, str | None] = dict.fromkeys(TIKTOKEN_NAMES)
        for setting in configured:
            name, _, source = setting.partition("=")
            self._sources[name.strip()] = source.strip() or name.strip()
        if default not in self._sources:
            raise SetupError(f"the tokenizer {default!r} is not tiktoken's; add it to FOREBAY_TOKENIZERS as NAME=PATH")

    def get(self, name: str | None = None) -> TokenCounter:
        """Return a configured tokenizer. Other names are refused, so that a request cannot trigger a download."""
        name = name or self.default
        if name not in self._sources:
            message = f"`tokenizer`: {name!r} is not configured; there are {', '.join(self._sources)}"
            raise Refused(ErrorCode.UNKNOWN_TOKENIZER, message)
        key = (name, self._sources[name])
        return _loaded.get(key) or _load_once(key)

    def check(self) -> None:
        """Load the default and all that were configured, so that a fault shows at the start."""
        for name, source in self._sources.items():
            if source or name == self.default:
                try:
                    self.get(name)
                except Refused as error:
                    raise SetupError(error.message) from None


def _load_once(key: tuple[str, str | None]) -> TokenCounter:
    name, source = key
    with _loading:
        if key not in _loaded and monotonic() >= _failed.get(key, (0, ""))[0]:
            try:
                _loaded[key] = (
                    TokenCounter(name, _hugging_face(source)) if source else _PiecewiseCounter(name, _tiktoken(name))
                )
            except Exception as error:  # Each library has its own errors for a network, a file or a format.
                hint = (
                    "check its path or name" if source else "offline, set TIKTOKEN_CACHE_DIR to a folder that holds it"
                )
                message = f"cannot load the tokenizer {name!r} ({type(error).__name__}); {hint}"
                _failed[key] = (monotonic() + _RETRY_SECONDS, message)
        if key not in _loaded:
            raise Refused(ErrorCode.UNKNOWN_TOKENIZER, _failed[key][1])
        return _loaded[key]


def _tiktoken(name: str) -> Callable[[str], Sequence[int]]:
    import tiktoken

    # `encode` raises on text that spells a special token.
    return tiktoken.get_encoding(name).encode_ordinary


def _hugging_face(source: str) -> Callable[[str], Sequence[int]]:
    path = Path(source).expanduser()
    config = orjson.loads((path if path.is_file() else find_file(source, (TOKENIZER_FILE,))).read_bytes())
    # Each of these would falsify the count. Text that spells a special token is ordinary text, as with tiktoken.
    config["added_tokens"] = [token for token in config.get("added_tokens", ()) if not token.get("special")]
    if config["model"].get("dropout"):
        config["model"]["dropout"] = None
    tokenizer = open_tokenizer(config)
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids
