"""Loads a sentence encoder, and turns candidates and queries into the int8 vectors that the ledger keeps."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from cachetools import TTLCache, cached
from numpy.typing import NDArray

from forebay.core.relevance.parts import clipped, split_parts
from forebay.core.relevance.passages import passages_of
from forebay.core.relevance.readability import Readability
from forebay.core.relevance.vectors import quantised
from forebay.schemas.candidate import Candidate
from forebay.schemas.errors import SetupError
from forebay.schemas.ledger import Embedding
from forebay.streams.forking import abandon, after_fork, held_during_fork

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MODEL_FILES = (
    "onnx/model_quantized.onnx",
    "model_quantized.onnx",
    "onnx/model.onnx",
    "model.onnx",
    "model.safetensors",
)
TOKENIZER_FILE = "tokenizer.json"
_MAX_TOKENS = 192
_MAX_PART_TOKENS = 64
_loading = held_during_fork(threading.RLock())
_loaded: dict[str, "Encoder"] = {}

# A vector says something about its text, so it must not outlive an erasure for long.
_CACHED_SECONDS = 3600
_CACHE_ENTRY_BYTES = 800


class Encoder:
    """A thread-safe sentence encoder. Text in a language that the model cannot read gets no vectors.

    More `threads` give the same vectors sooner but use more CPU in total, so they suit a text with none waiting behind
    it.
    """

    def __init__(self, name: str, model_file: Path, tokenizer_file: Path) -> None:
        self.name = name
        settings = orjson.loads(tokenizer_file.read_bytes())
        self._tokenizer = open_tokenizer(settings)
        word_pieces = settings["model"].get("type") == "WordPiece"
        self._readability = Readability(settings["model"]["vocab"]) if word_pieces else None

        self._model_file, self._bert = model_file, None
        if model_file.suffix == ".safetensors":
            from forebay.streams.bert import Bert

            self._bert = Bert(model_file, find_file(name, ("config.json",)))
        else:
            self._session = cache(partial(_open_session, model_file))
            after_fork(self._leave_sessions)
            self._inputs = [given.name for given in self._session(1).get_inputs()]
            outputs = [output.name for output in self._session(1).get_outputs()]
            self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        self._size = len(self._vector("size", _MAX_TOKENS))

    def embed_candidate(self, candidate: Candidate, threads: int = 1) -> Embedding:
        """A vector for each passage of the text."""
        passages = passages_of(candidate)
        if self._readability:
            passages = [passage for passage in passages if self._readability.knows_script(passage)]
        return self._embedding([self._vector(passage, _MAX_TOKENS, threads) for passage in passages])

    def embed_query(self, text: str, threads: int = 1) -> Embedding:
        """A vector for the whole query, then one for each of its parts."""
        whole = clipped(text)
        if not whole.strip() or (self._readability and not self._readability.knows_language(whole)):
            return self._embedding([])
        parts = [self._vector(part, _MAX_PART_TOKENS, threads) for part in split_parts(text)]
        return self._embedding([self._vector(whole, _MAX_TOKENS, threads), *parts])

    def _leave_sessions(self) -> None:
        """A forked child opens its own sessions. The parent's would wait for threads and locks that it cannot have."""
        abandon(self._session)
        self._session = cache(partial(_open_session, self._model_file))

    def _vector(self, text: str, max_tokens: int, threads: int = 1) -> NDArray[np.floating[Any]]:
        # Texts are not batched: a quantised model scales by batch, so a vector would depend on the other texts.
        tokens = list(self._tokenizer.encode(text).ids)
        if len(tokens) > max_tokens:
            tokens = tokens[: max_tokens // 2] + tokens[-max_tokens // 2 :]
        if self._bert:
            return np.asarray(self._bert.states(tokens).mean(axis=0))
        ids = np.array([tokens], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session(threads).run([self._output], {name: known[name] for name in self._inputs})[0][0]
        return np.asarray(states.mean(axis=0) if states.ndim == 2 else states)

    def _embedding(self, vectors: list[NDArray[np.floating[Any]]]) -> Embedding:
        return Embedding(encoder=self.name, size=self._size, data=b"".join(quantised(v).tobytes() for v in vectors))


def load_encoder(name_or_folder: str) -> Encoder | None:
    """The encoder of that Hugging Face name or in that folder, loaded once a process; `none` gives None."""
    if name_or_folder.strip().lower() == "none":
        return None
    with _loading:
        if name_or_folder not in _loaded:
            _loaded[name_or_folder] = _load(name_or_folder)
        return _loaded[name_or_folder]


def supplied_embedding(vector: Sequence[float], encoder: str) -> Embedding:
    """A producer's own vector, as the ledger keeps it."""
    return Embedding(encoder=encoder, size=len(vector), data=quantised(np.asarray(vector, np.float64)).tobytes())


def open_tokenizer(config: dict[str, Any]) -> Any:
    """The Hugging Face tokenizer that a tokenizer.json describes, except that it neither pads nor truncates."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(orjson.dumps(config | {"padding": None, "truncation": None}).decode())
    # From tokenizers 1.0, only a compiled tokenizer encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _open_session(model_file: Path, threads: int) -> Any:
    # Otherwise the import starts a telemetry thread, and every forked child hangs or crashes when it exits.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    # Or the other threads would keep their cores busy between calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(str(model_file), options, providers=["CPUExecutionProvider"])


def _load(name: str) -> Encoder:
    try:
        return Encoder(name, find_file(name, _MODEL_FILES), find_file(name, (TOKENIZER_FILE,)))
    # onnxruntime, tokenizers and the hub's client have no common base for their errors.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise SetupError(
            f"cannot load the encoder {name!r}: {cause.rstrip('.')}. Set FOREBAY_ENCODER to a Hugging Face model or a "
            f"folder that has {TOKENIZER_FILE} and model.onnx or model.safetensors, "
            "or to `none` to match by words alone"
        ) from error


def find_file(name: str, choices: tuple[str, ...]) -> Path:
    """The first of the files that the folder has, else that the cache has, else that the hub has."""
    folder = Path(name).expanduser()
    if folder.is_dir() or name.startswith(("/", ".", "~")):
        if found := [folder / choice for choice in choices if (folder / choice).is_file()]:
            return found[0]
        raise FileNotFoundError(f"{folder / _plainest(choices)} does not exist")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError

    for choice in choices:
        if isinstance(cached := try_to_load_from_cache(name, choice), str):
            return Path(cached)
    for choice in choices:
        try:
            return Path(hf_hub_download(name, choice))
        except LocalEntryNotFoundError as error:
            # A mirror may refuse one file and serve the next.
            if choice == choices[-1] or not isinstance(error.__cause__, HfHubHTTPError):
                raise FileNotFoundError("it is not cached, and the hub cannot be reached or refuses it") from error
        except EntryNotFoundError:
            continue
    raise FileNotFoundError(f"it has no {_plainest(choices)}")


def _plainest(choices: tuple[str, ...]) -> str:
    return min(choices, key=len)


class EmbeddingCache:
    """Recent embeddings by a hash of their text. If another thread is embedding that text, the caller waits for it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._start()
        after_fork(self._start)  # A child would wait for ever for a text that a thread of the parent was embedding.

    def _start(self) -> None:
        self._kept: TTLCache[bytes, Embedding] = TTLCache(self._capacity, _CACHED_SECONDS, getsizeof=_size)
        self._guard = threading.Condition()
        self.get = cached(self._kept, _key, condition=self._guard)(_embed)

    def expire(self) -> None:
        with self._guard:
            self._kept.expire()


def _embed(kind: str, text: str, embed: Callable[[], Embedding]) -> Embedding:
    return embed()


def _key(kind: str, text: str, embed: Callable[[], Embedding]) -> bytes:
    """`kind` tells apart the ways of embedding one text, such as a query and a candidate."""
    return blake2b(f"{kind}\n{text}".encode(), digest_size=20).digest()


def _size(embedding: Embedding) -> int:
    return len(embedding.data) + _CACHE_ENTRY_BYTES
