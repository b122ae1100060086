"""The inside of a weights file: an IREE parameter archive, its identity and its checksum."""

import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from iree.jax.errors import ArtifactError, first_line
from iree.jax.format import files, memory
from iree.jax.format.arrays import Array, ArraySpec, Deferred, as_bytes
from iree.jax.runtime import checksums
from iree.jax.runtime.binding import rt
from iree.jax.runtime.checksums import Span
from iree.jax.runtime.device import IREE_ERRORS

_IDENTITY_KEY, _CHECKSUM_KEY = "iree_jax$weights_id", "iree_jax$checksum"
# Of IREE's schemas/parameter_archive.h, without the fields that give no place in the file.
_HEADER = struct.Struct("<4s12xQ8xQ6Q")
_ENTRY = struct.Struct("<QI8x4Q8x2Q")
_MAGIC, _DATA_ENTRY, _ENTRY_ALIGNMENT, _DATA_ALIGNMENT = b"IRPA", 2, 16, 64


def write(path: Path, weights: Mapping[str, Array | Deferred]) -> str:
    """Returns their identity. IREE lays the draft out with zeros for what is not known yet."""
    index = rt.ParameterIndex()
    zeros = np.zeros(max(x.nbytes for x in weights.values()), np.uint8)
    for key, x in weights.items():
        index.add_buffer(key, zeros[: x.nbytes] if isinstance(x, Deferred) else as_bytes(x))
    for key in (_IDENTITY_KEY, _CHECKSUM_KEY):
        index.add_buffer(key, bytes(checksums.SIZE))
    # Made here, since IREE would hide the file from other users.
    with path.open("w+b") as file:
        try:
            index.create_archive_file(files.alias(file))
        except IREE_ERRORS as error:
            files.require_room(path.parent, sum(x.nbytes for x in weights.values()))
            raise OSError(first_line(error)) from None
        table = _table(file)

        def fill(key: str, data: bytes | memoryview) -> None:
            file.seek(table[key].start)
            file.write(data)
            file.flush()

        for key, x in weights.items():
            if isinstance(x, Deferred):
                fill(key, as_bytes(x.make()).data)
        id_ = checksums.identity(file, {key: ArraySpec.of(x) for key, x in weights.items()}, table)
        fill(_IDENTITY_KEY, id_.encode())
        fill(_CHECKSUM_KEY, checksums.checksum(file, weights, table, id_).encode())
    return id_


def stored_identity(file: BinaryIO) -> str | None:
    span = _table(file).get(_IDENTITY_KEY)
    return _read(file, span).decode("latin-1") if span and span.size == checksums.SIZE else None


def mapped(file: BinaryIO, specs: Mapping[str, ArraySpec]) -> rt.ParameterIndex:
    """IREE itself would take any bytes that are long enough."""
    table, index = _table(file), rt.ParameterIndex()
    for key, spec in specs.items():
        if key not in table or table[key].size != spec.nbytes:
            raise ArtifactError(f"{file.name} is damaged: it lacks the weight {key}, a {spec}.")
    try:
        index.load(files.alias(file), format="irpa")
    except IREE_ERRORS as error:
        if memory.is_exhausted(error):
            raise memory.exhausted(f"Mapping {file.name}", error) from None
        raise _unreadable(file, first_line(error).rpartition(";")[2].strip()) from None
    return index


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
        magic, next_header, count, *places = _HEADER.unpack(_read(file, Span(0, _HEADER.size)))
        if magic != _MAGIC or next_header:
            raise ValueError("it does not begin as one")
        entries, names, storage = map(_part, 3 * [whole], places[::2], places[1::2])
        table, position = {}, 0
        for _ in range(count):
            size, kind, *places = _ENTRY.unpack(_read(file, _part(entries, position, _ENTRY.size)))
            name, _, data = map(_part, (names, names, storage), places[::2], places[1::2])
            if kind != _DATA_ENTRY or size != _ENTRY.size or data.start % _DATA_ALIGNMENT:
                raise ValueError("an entry of its header is damaged")
            table[_read(file, name).decode()] = data
            position += size + -size % _ENTRY_ALIGNMENT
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
