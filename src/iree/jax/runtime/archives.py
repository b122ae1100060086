"""The inside of a weights file: an IREE parameter archive, and its identity."""

import hashlib
import os
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from iree.jax.errors import ArtifactError, first_line
from iree.jax.format import files, memory
from iree.jax.format.arrays import Array, ArraySpec, Deferred, as_bytes
from iree.jax.runtime.binding import rt
from iree.jax.runtime.device import IREE_ERRORS

_IDENTITY_KEY, _IDENTITY_SIZE = "iree_jax$weights_id", 32
# Of IREE's schemas/parameter_archive.h, without the fields that give no place in the file.
_HEADER = struct.Struct("<4s12xQ8xQ6Q")
_ENTRY = struct.Struct("<QI8x4Q8x2Q")
_MAGIC, _DATA_ENTRY, _ENTRY_ALIGNMENT, _DATA_ALIGNMENT = b"IRPA", 2, 16, 64


class _Span(NamedTuple):
    start: int
    size: int

    def part(self, offset: int, size: int) -> "_Span":
        if size and offset + size > self.size:
            raise ValueError("its header points outside the file")
        return _Span(self.start + offset, size) if size else _Span(0, 0)


def write(path: Path, weights: Mapping[str, Array | Deferred]) -> str:
    """Returns their identity. IREE lays the file out with zeros for what is not known yet."""
    index = rt.ParameterIndex()
    zeros = np.zeros(max(x.nbytes for x in weights.values()), np.uint8)
    for key, x in weights.items():
        index.add_buffer(key, zeros[: x.nbytes] if isinstance(x, Deferred) else as_bytes(x))
    index.add_buffer(_IDENTITY_KEY, bytes(_IDENTITY_SIZE))
    # Made here, since IREE would hide the file from other users.
    with path.open("w+b") as file:
        try:
            index.create_archive_file(files.alias(file))
        except IREE_ERRORS as error:
            raise OSError(first_line(error)) from None
        table = _table(file)

        def fill(key: str, data: memoryview) -> memoryview:
            file.seek(table[key].start)
            file.write(data)
            return data

        def content(key: str, x: Array | Deferred) -> memoryview:
            return (
                fill(key, as_bytes(x.make()).data) if isinstance(x, Deferred) else as_bytes(x).data
            )

        id_ = _digest((key, ArraySpec.of(x), content(key, x)) for key, x in weights.items())
        fill(_IDENTITY_KEY, memoryview(id_.encode()))
    return id_


def stored_identity(file: BinaryIO) -> str | None:
    span = _table(file).get(_IDENTITY_KEY)
    return _read(file, span).decode("latin-1") if span and span.size == _IDENTITY_SIZE else None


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


def is_intact(index: rt.ParameterIndex, specs: Mapping[str, ArraySpec], id_: str) -> bool:
    """Reads every byte."""
    entries = dict(index.items())
    return id_ == _digest((key, spec, entries[key].file_view) for key, spec in specs.items())


def _digest(weights: Iterable[tuple[str, ArraySpec, memoryview]]) -> str:
    digest = hashlib.sha256()
    for key, spec, data in weights:
        digest.update(f"{key!r} {spec}".encode())
        digest.update(data)
    return digest.hexdigest()[:_IDENTITY_SIZE]


def _table(file: BinaryIO) -> dict[str, _Span]:
    """Where each entry's data is. IREE's own checks of this overflow, and then it crashes."""
    whole = _Span(0, os.fstat(file.fileno()).st_size)
    try:
        magic, next_header, count, *places = _HEADER.unpack(_read(file, _Span(0, _HEADER.size)))
        if magic != _MAGIC or next_header:
            raise ValueError("it does not begin as one")
        entries, names, storage = map(whole.part, places[::2], places[1::2])
        table, position = {}, 0
        for _ in range(count):
            size, kind, *places = _ENTRY.unpack(_read(file, entries.part(position, _ENTRY.size)))
            name, _, data = map(_Span.part, (names, names, storage), places[::2], places[1::2])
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


def _read(file: BinaryIO, span: _Span) -> bytes:
    file.seek(span.start)
    return file.read(span.size)


def _unreadable(file: BinaryIO, cause: str) -> ArtifactError:
    return ArtifactError(f"{file.name} is cut or damaged, or is not a weights file: {cause}.")
