"""The inside of a weights file: an IREE parameter archive, its identity and its checksum.

IREE is never given its path. On Windows it could open neither a file that we hold, nor one whose
name is not ASCII.
"""

import errno
import mmap
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from iree.jax.errors import ArtifactError, first_line
from iree.jax.format import memory
from iree.jax.format.arrays import Array, ArraySpec, Deferred, as_bytes
from iree.jax.runtime import checksums
from iree.jax.runtime.binding import rt
from iree.jax.runtime.checksums import Span
from iree.jax.runtime.device import IREE_ERRORS
from iree.jax.runtime.loans import Loan

_IDENTITY_KEY, _CHECKSUM_KEY = "iree_jax$weights_id", "iree_jax$checksum"
# Of IREE's schemas/parameter_archive.h, without the versions and the flags, which are zero.
_HEADER = struct.Struct("<4s4x2Q8xQ6Q")
_ENTRY = struct.Struct("<QI8x7Q")
_MAGIC, _DATA_ENTRY, _ENTRY_ALIGNMENT, _DATA_ALIGNMENT = b"IRPA", 2, 16, 64
_FILE_ALIGNMENT = 4096


class _MappedIndex(rt.ParameterIndex):  # type: ignore[misc]
    """Keep it for as long as the contexts that read it."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if hasattr(mmap, "MADV_DONTDUMP"):
            pages.madvise(mmap.MADV_DONTDUMP)
        self._loan = Loan([view := memoryview(pages)])
        self.load_from_file_handle(rt.FileHandle.wrap_memory(view), "irpa")


def write(path: Path, weights: Mapping[str, Array | Deferred]) -> str:
    """Returns their identity."""
    sizes = {key: x.nbytes for key, x in weights.items()}
    header, size = _layout(sizes | dict.fromkeys((_IDENTITY_KEY, _CHECKSUM_KEY), checksums.SIZE))
    with path.open("w+b") as file:
        file.write(header)
        file.truncate(size)
        table = _table(file)

        def fill(key: str, data: bytes | memoryview) -> None:
            file.seek(table[key].start)
            file.write(data)
            file.flush()

        for key, x in weights.items():
            fill(key, as_bytes(x.make() if isinstance(x, Deferred) else x).data)
        id_ = checksums.identity(file, {key: ArraySpec.of(x) for key, x in weights.items()}, table)
        fill(_IDENTITY_KEY, id_.encode())
        fill(_CHECKSUM_KEY, checksums.checksum(file, weights, table, id_).encode())
    return id_


def _layout(sizes: Mapping[str, int]) -> tuple[bytes, int]:
    """What comes before the data of such entries, and the file's size, as IREE would have them."""
    entries, names, end = bytearray(), bytearray(), 0
    for key, size in sizes.items():
        name, start = key.encode(), _rounded(end, _DATA_ALIGNMENT)
        entries += bytes(-len(entries) % _ENTRY_ALIGNMENT)
        places = len(names), len(name), 0, 0, _DATA_ALIGNMENT, start, size
        entries += _ENTRY.pack(_ENTRY.size, _DATA_ENTRY, *places)
        names += name
        end = start + size
    first = _rounded(_HEADER.size, _ENTRY_ALIGNMENT)
    storage = _rounded(first + len(entries) + len(names), _DATA_ALIGNMENT)
    segments = first, len(entries), first + len(entries), len(names), storage, end
    header = _HEADER.pack(_MAGIC, _HEADER.size, 0, len(sizes), *segments).ljust(first, b"\0")
    return header + entries + names, _rounded(storage + end, _FILE_ALIGNMENT)


def _rounded(size: int, alignment: int) -> int:
    return size + -size % alignment


def stored_identity(file: BinaryIO) -> str | None:
    span = _table(file).get(_IDENTITY_KEY)
    return _read(file, span).decode("latin-1") if span and span.size == checksums.SIZE else None


def mapped(file: BinaryIO, specs: Mapping[str, ArraySpec]) -> rt.ParameterIndex:
    """IREE itself would take any bytes that are long enough."""
    table = _table(file)
    for key, spec in specs.items():
        if key not in table or table[key].size != spec.nbytes:
            raise ArtifactError(f"{file.name} is damaged: it lacks the weight {key}, a {spec}.")
    try:
        return _MappedIndex(file)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise memory.exhausted(f"Mapping {file.name}", error) from None
        raise ArtifactError(f"{file.name} cannot be mapped: {error.strerror}.") from None
    except IREE_ERRORS as error:
        if memory.is_exhausted(error):
            raise memory.exhausted(f"Mapping {file.name}", error) from None
        raise _unreadable(file, first_line(error).rpartition(";")[2].strip()) from None


def is_intact(
    file: BinaryIO, specs: Mapping[str, ArraySpec], id_: str, workers: int | None = None
) -> bool:
    """Reads every byte of the weights. A file without a checksum is checked by its identity."""
    table = _table(file)
    if _CHECKSUM_KEY not in table:
        return checksums.identity(file, specs, table) == id_
    found = checksums.checksum(file, specs, table, id_, workers)
    return _read(file, table[_CHECKSUM_KEY]) == found.encode()


def _table(file: BinaryIO) -> dict[str, Span]:
    """Where each entry's data is. IREE's own checks of this overflow, and then it crashes."""
    whole = Span(0, os.fstat(file.fileno()).st_size)
    try:
        magic, _, next_header, count, *places = _HEADER.unpack(_read(file, Span(0, _HEADER.size)))
        if magic != _MAGIC or next_header:
            raise ValueError("it does not begin as one")
        entries, names, storage = map(_part, 3 * [whole], places[::2], places[1::2])
        table, position = {}, 0
        for _ in range(count):
            size, kind, *places = _ENTRY.unpack(_read(file, _part(entries, position, _ENTRY.size)))
            del places[4]  # The alignment.
            name, _, data = map(_part, (names, names, storage), places[::2], places[1::2])
            if kind != _DATA_ENTRY or size != _ENTRY.size or data.start % _DATA_ALIGNMENT:
                raise ValueError("an entry of its header is damaged")
            table[_read(file, name).decode()] = data
            position += _rounded(size, _ENTRY_ALIGNMENT)
        end = 0
        for span in sorted(table.values()):
            if span.start < end:
                raise ValueError("its header gives two weights one place")
            end = span.start + span.size
    except (struct.error, UnicodeDecodeError):
        raise _unreadable(file, "its header cannot be read") from None
    except ValueError as error:
        raise _unreadable(file, str(error)) from None
    return table


def _part(whole: Span, offset: int, size: int) -> Span:
    if size and offset + size > whole.size:
        raise ValueError("its header points outside the file")
    return Span(whole.start + offset, size) if size else Span(0, 0)


def _read(file: BinaryIO, span: Span) -> bytes:
    file.seek(span.start)
    return file.read(span.size)


def _unreadable(file: BinaryIO, cause: str) -> ArtifactError:
    return ArtifactError(f"{file.name} is cut or damaged, or is not a weights file: {cause}.")
