"""The searches that admission is compared with. Each gets the same texts, vectors, query encoder and threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from redis import Redis

from forebay.core.relevance.vectors import unpack
from forebay.schemas.ledger import Embedding
from forebay.streams.encoder import Encoder

Search = Callable[[str], object]
_TOP = 20
_FUSION = 60


@dataclass
class Collection:
    texts: list[str]
    vectors: NDArray[np.float32]
    encoder: Encoder
    threads: int

    def embed(self, query: str) -> list[float]:
        """A peer embeds the whole query once, where Forebay also embeds each of its clauses."""
        vector: list[float] = self.encoder._vector(query, 192, self.threads).tolist()
        return vector


def first_vectors(embeddings: list[Embedding]) -> NDArray[np.float32]:
    vectors = np.array([unpack(embedding)[0] for embedding in embeddings], np.float32)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def bm25s_and_scan(collection: Collection) -> Search:
    """The two rankings, fused by reciprocal rank. Its index is built once and cannot change."""
    import bm25s  # type: ignore[import-untyped]
    from Stemmer import Stemmer

    options = {"stopwords": "en", "stemmer": Stemmer("english"), "show_progress": False}
    index = bm25s.BM25()
    index.index(bm25s.tokenize(collection.texts, **options), show_progress=False)

    def search(query: str) -> list[str]:
        words = bm25s.tokenize(query, return_ids=False, **options)[0]
        fused: dict[int, float] = {}
        for scores in (index.get_scores(words), collection.vectors @ np.array(collection.embed(query), np.float32)):
            best = np.argpartition(-scores, _TOP)[:_TOP]
            for rank, place in enumerate(best[np.argsort(-scores[best])].tolist()):
                fused[place] = fused.get(place, 0) + 1 / (_FUSION + rank)
        return [collection.texts[place] for place in sorted(fused, key=fused.__getitem__, reverse=True)[:_TOP]]

    return search


@contextmanager
def redis_vector_set(collection: Collection, address: str) -> Iterator[Search | None]:
    """Redis 8's HNSW index, with its defaults. None if this Redis lacks it."""
    redis: Any = Redis.from_url(f"redis://{address}")
    with redis:
        if "vectorset" not in str(redis.module_list()):
            yield None
            return
        adding = redis.pipeline(transaction=False)
        for number, vector in enumerate(collection.vectors):
            adding.execute_command("VADD", "peer", "FP32", vector.tobytes(), number)
        adding.execute()

        def search(query: str) -> list[str]:
            vector = np.array(collection.embed(query), np.float32).tobytes()
            return [collection.texts[int(number)] for number in redis.vset().vsim("peer", vector, count=_TOP)]

        yield search
        redis.delete("peer")
