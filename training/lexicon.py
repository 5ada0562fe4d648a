"""Builds the packaged lexicon from the default encoder: `python -m training.lexicon OUTPUT.npz`."""

import sys
from pathlib import Path

import numpy as np
import orjson
from huggingface_hub import hf_hub_download

from forebay.core.relevance.terms import STOP_WORDS, stem
from forebay.streams.encoder import Encoder

_MODEL = "Xenova/all-MiniLM-L6-v2"
_NEIGHBOURS = 32
_LEAST_COSINE = 0.4


def commonest_words(vocabulary: dict[str, int]) -> dict[str, str]:
    """Each stem's commonest word, from common to rare: a WordPiece vocabulary is numbered by frequency."""
    words: dict[str, str] = {}
    for word in sorted(vocabulary, key=vocabulary.__getitem__):
        if word.isascii() and word.isalpha() and len(word) > 1 and word not in STOP_WORDS:
            words.setdefault(stem(word), word)
    return words


def build(output: Path) -> None:
    tokenizer_file = Path(hf_hub_download(_MODEL, "tokenizer.json"))
    encoder = Encoder(_MODEL, Path(hf_hub_download(_MODEL, "onnx/model_quantized.onnx")), tokenizer_file)
    words = commonest_words(orjson.loads(tokenizer_file.read_bytes())["model"]["vocab"])
    vectors = np.array([np.frombuffer(encoder.embed_query(word).data, np.int8) for word in words.values()], np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    # Lone words share a direction, which would make any two of them look alike.
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    related = np.zeros((len(words), _NEIGHBOURS), np.uint16)
    closeness = np.zeros(related.shape, np.uint8)
    for start in range(0, len(words), 1000):
        for rank, cosines in enumerate(vectors[start : start + 1000] @ vectors.T, start):
            cosines[rank] = 0
            close = np.flatnonzero(cosines >= _LEAST_COSINE)
            nearest = close[np.argsort(-cosines[close], kind="stable")[:_NEIGHBOURS]]
            related[rank, : len(nearest)] = nearest
            closeness[rank, : len(nearest)] = np.rint(cosines[nearest] * 255)
    terms = np.frombuffer(" ".join(words).encode(), np.uint8)
    np.savez_compressed(output, terms=terms, related=related, closeness=closeness)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
