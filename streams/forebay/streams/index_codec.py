"""A space's index as compressed chunks, and back. Only the code that wrote them can read them."""

import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

from cramjam import zstd

import forebay.core
import forebay.schemas
from forebay.core.index import SpaceIndex

_FRAME_BYTES = 1 << 20
# Redis rounds each value up to a size class of its allocator. Chunks that just fill one waste nothing.
_CHUNK_BYTES = (1 << 20) - 256
_LENGTH_BYTES = 4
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
    with io.BufferedWriter(compressor := _Compressor(), _FRAME_BYTES) as stream:
        pickle.dump(index, stream, protocol=5)
    return [*compressor.chunks, bytes(compressor.rest)]


def decompressed(chunks: Iterable[bytes]) -> BinaryIO:
    return io.BufferedReader(_Decompressor(_frames(chunks)), _FRAME_BYTES)


def decode_index(chunks: Iterable[bytes]) -> SpaceIndex:
    index = _Unpickler(decompressed(chunks)).load()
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
    """Compresses frame by frame, puts each frame's length before it, and cuts the result into chunks."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.rest = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        piece = bytes(memoryview(data).cast("B")[:_FRAME_BYTES])
        frame = bytes(zstd.compress(piece, level=3))
        self.rest += len(frame).to_bytes(_LENGTH_BYTES) + frame
        while len(self.rest) > _CHUNK_BYTES:
            self.chunks.append(bytes(self.rest[:_CHUNK_BYTES]))
            del self.rest[:_CHUNK_BYTES]
        return len(piece)


def _frames(chunks: Iterable[bytes]) -> Iterator[bytearray]:
    rest = bytearray()
    for chunk in chunks:
        rest += chunk
        while len(rest) >= (end := _LENGTH_BYTES + int.from_bytes(rest[:_LENGTH_BYTES])):
            yield rest[_LENGTH_BYTES:end]
            del rest[:end]


class _Decompressor(io.RawIOBase):
    def __init__(self, frames: Iterator[bytearray]) -> None:
        self._frames = frames
        self._buffer, self._left = bytearray(_FRAME_BYTES), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        if not self._left and (frame := next(self._frames, None)):
            self._left = memoryview(self._buffer)[: zstd.decompress_into(frame, self._buffer)]
        size = min(len(target), len(self._left))
        target[:size], self._left = self._left[:size], self._left[size:]
        return size
