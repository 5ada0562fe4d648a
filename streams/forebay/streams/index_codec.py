"""A space's index as compressed chunks, and back. Only the code that wrote them can read them."""

import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cramjam import zstd

import forebay.core
import forebay.schemas
from forebay.core.index import SpaceIndex

_CHUNK_BYTES = 1 << 20
# Besides the core's own classes, which do no I/O, a stored index may name nothing but these.
_ALLOWED = {
    "array": ("array", "_array_reconstructor"),
    "collections": ("Counter",),
    "numpy": ("dtype", "ndarray", "float32", "float64"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
    "numpy._core.numeric": ("_frombuffer",),
}


@cache
def code_digest() -> str:
    """Hash all the code that decides what an index holds. A version number would miss changes in a checkout."""
    digest = blake2b(" ".join([sys.version, *map(version, ("numpy", "pystemmer", "regex"))]).encode(), digest_size=12)
    for package in (forebay.core, forebay.schemas):
        for file in sorted(Path(package.__path__[0]).rglob("*")):
            if file.suffix in (".py", ".npz"):
                digest.update(file.read_bytes())
    return digest.hexdigest()


def encode_index(index: SpaceIndex) -> list[bytes]:
    with io.BufferedWriter(compressor := _Compressor(), _CHUNK_BYTES) as stream:
        pickle.dump(index, stream, protocol=5)
    return compressor.chunks


def decode_index(chunks: Iterable[bytes]) -> SpaceIndex:
    index = _Unpickler(io.BufferedReader(_Decompressor(iter(chunks)), _CHUNK_BYTES)).load()
    if not isinstance(index, SpaceIndex):
        raise pickle.UnpicklingError("not an index")
    return index


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name in _ALLOWED.get(module, ()):
            return super().find_class(module, name)
        found = getattr(sys.modules.get(module), name, None)
        if module.startswith("forebay.core.") and isinstance(found, type) and found.__module__ == module:
            return found
        raise pickle.UnpicklingError(f"an index does not hold {module}.{name}")


class _Compressor(io.RawIOBase):
    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        piece = bytes(memoryview(data).cast("B")[:_CHUNK_BYTES])
        self.chunks.append(bytes(zstd.compress(piece, level=3)))
        return len(piece)


class _Decompressor(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer, self._left = bytearray(_CHUNK_BYTES), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        if not self._left and (chunk := next(self._chunks, None)):
            self._left = memoryview(self._buffer)[: zstd.decompress_into(chunk, self._buffer)]
        size = min(len(target), len(self._left))
        target[:size], self._left = self._left[:size], self._left[size:]
        return size
