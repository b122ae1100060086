"""How the manifest sits in a .vmfb, with a checksum of the file and the identity of its weights.

The manifest is found in the file's bytes, not through IREE, which loads a cut file without
complaint and cannot open one from another release. It is filled in after compiling, so one compile
serves any names of arguments and any values of the external weights.
"""

import contextlib
import json
import mmap
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from iree.jax.errors import ArtifactError, ChecksumError, CompileError
from iree.jax.format.manifest import Manifest
from iree.jax.format.trailer import Trailer

FORMAT_VERSION = 3
NO_WEIGHTS = "0" * 32
LARGEST_MANIFEST = 16 * 2**20
_NO_CHECKSUM = "0" * 8
_PLACEHOLDER = "iree_jax$placeholder"
# After the flatbuffer's size and its root's offset.
_MAGIC, _MAGIC_END = b"IREE", 12
_ZIP_MAGIC = b"PK"  # By default, iree-compile wraps a module in a zip file.

_VERSION = re.compile(rb'\{"iree_jax_format":(\d{1,9}),')
_HEAD = re.compile(
    _VERSION.pattern
    + rb'"checksum":"(?P<checksum>\w{8})","weights_id":"(?P<weights>[0-9a-f]{32})",'
)


def placeholder(manifest: Manifest) -> str:
    """The text to compile into a module, which keeps the place of the manifest."""
    if (size := len(_text(manifest))) > LARGEST_MANIFEST:
        raise CompileError(
            f"The program has so many arrays that their description takes {size:,} bytes. "
            f"The limit is {LARGEST_MANIFEST:,}."
        )
    return _PLACEHOLDER.ljust(size, "#")


def fill(compiled: bytes, manifest: Manifest) -> bytes:
    """A module with its manifest, for `seal` to complete."""
    before, found, after = compiled.partition(placeholder(manifest).encode())
    if not (found and is_irees(compiled)):
        raise CompileError("With these flags, iree-compile does not write an iree-jax module.")
    return b"".join((before, _text(manifest).encode(), after))


def _text(manifest: Manifest) -> str:
    version = manifest.format_version
    head = {"iree_jax_format": version, "checksum": _NO_CHECKSUM, "weights_id": NO_WEIGHTS}
    return json.dumps(head | manifest.to_json(), separators=(",", ":"))


def seal(compiled: bytes, weights_id: str) -> bytes:
    sealed = bytearray(compiled)
    head = _HEAD.search(compiled)
    assert head, "the compiler dropped the manifest"
    sealed[slice(*head.span("weights"))] = weights_id.encode()
    sealed[slice(*head.span("checksum"))] = _checksum(sealed, head)
    return bytes(sealed)


def read(file: BinaryIO) -> bytes:
    # A foreign file may be huge.
    if not is_irees(start := file.read(_MAGIC_END)):
        raise ArtifactError(f"{file.name} is not an iree-jax module: it is not one of IREE's.")
    return start + file.read()


def weights_id(file: BinaryIO) -> str:
    """The identity that any file asks for, unchecked and without holding the file in memory."""
    if not is_irees(file.read(_MAGIC_END)):
        return NO_WEIGHTS
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        head = _HEAD.search(data)
        return head["weights"].decode() if head else NO_WEIGHTS


def unseal(data: bytes, source: str) -> tuple[Manifest, str]:
    """Checks a module's bytes, and returns its manifest and the identity of its weights."""
    version = _VERSION.search(data)
    if not version:
        raise ArtifactError(f"{source} is not an iree-jax module, or is cut: it has no manifest.")
    if int(version[1]) > FORMAT_VERSION:
        raise ArtifactError(
            f"{source} has format {int(version[1])}, and this iree-jax reads formats up to "
            f"{FORMAT_VERSION}. Upgrade iree-jax."
        )
    head = _HEAD.match(data, version.start())
    if not head or head["checksum"] != _checksum(data, head):
        raise ChecksumError(f"{source} is cut or damaged: its checksum does not match.")
    end = data.find(b"\0", head.end(), head.start() + LARGEST_MANIFEST + 1)
    try:
        if end < 0:
            raise ValueError(f"it is longer than {LARGEST_MANIFEST:,} bytes")
        return Manifest.from_json(json.loads(data[head.start() : end])), head["weights"].decode()
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "it is nested too deeply"
        raise ArtifactError(f"{source} has a manifest that cannot be read: {cause}.") from None


@contextlib.contextmanager
def trailer_of(data: bytes, source: str) -> Iterator[Trailer]:
    try:
        yield Trailer(data)
    except (ValueError, RecursionError) as error:
        raise ArtifactError(f"{source} has a trailer that cannot be read: {error}.") from None


def is_irees(data: bytes) -> bool:
    return data[:_MAGIC_END].endswith(_MAGIC) or data.startswith(_ZIP_MAGIC)


def _checksum(data: bytes | bytearray, head: re.Match[bytes]) -> bytes:
    start, end = head.span("checksum")
    view = memoryview(data)
    return b"%08x" % zlib.crc32(view[end:], zlib.crc32(view[:start]))
