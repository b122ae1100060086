"""Hashes of the weights in a file. Only a few megabytes of it are mapped at a time."""

import contextlib
import hashlib
import mmap
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

import xxhash

from iree.jax.format.arrays import ArraySpec
from iree.jax.runtime import threads

# Of both hashes, in hex digits.
SIZE = 32
_PIECE = 2**22


class Span(NamedTuple):
    start: int
    size: int


Places = Mapping[str, Span]


def identity(file: BinaryIO, specs: Mapping[str, ArraySpec], places: Places) -> str:
    """The SHA-256 that a module knows its weights by. It takes one thread, and is slow."""
    digest = hashlib.sha256()
    for key, spec in specs.items():
        digest.update(f"{key!r} {spec}".encode())
        for piece in _pieces([places[key]]):
            with _mapped(file, piece) as data:
                digest.update(data)
    return digest.hexdigest()[:SIZE]


def checksum(
    file: BinaryIO, keys: Iterable[str], places: Places, id_: str, workers: int | None = None
) -> str:
    """A hash of the identity and of each piece's hash, as fast as the workers can read memory."""

    def of_piece(piece: Span) -> bytes:
        with _mapped(file, piece) as data:
            # This lets go of the GIL.
            (digest := xxhash.xxh3_128()).update(data)
        return digest.digest()

    pieces = list(_pieces(places[key] for key in keys))
    if sum(piece.size for piece in pieces) <= _PIECE:
        digests = list(map(of_piece, pieces))
    else:
        # Importing it takes longer than hashing a small file.
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(threads.count(workers)) as pool:
            digests = list(pool.map(of_piece, pieces))
    return xxhash.xxh3_128_hexdigest(b"".join([id_.encode(), *digests]))


def _pieces(spans: Iterable[Span]) -> Iterator[Span]:
    for start, size in spans:
        yield from (Span(start + done, min(_PIECE, size - done)) for done in range(0, size, _PIECE))


@contextlib.contextmanager
def _mapped(file: BinaryIO, span: Span) -> Iterator[memoryview]:
    before = span.start % mmap.ALLOCATIONGRANULARITY
    size, offset = before + span.size, span.start - before
    with (
        mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=offset) as pages,
        memoryview(pages)[before:] as data,
    ):
        yield data
