"""How the manifest sits in a .vmfb, with a checksum of the file and the identity of its weights.

The manifest is found in the file's bytes, not through IREE, which loads a cut file without
complaint and cannot open one from another release. Its head has a fixed width and is filled in
after compiling, so one compile serves any values of the external weights.
"""

import json
import re
import zlib

from iree.jax.errors import ArtifactError
from iree.jax.format.manifest import Manifest

FORMAT_VERSION = 1
NO_WEIGHTS = "0" * 32
_NO_CHECKSUM = "0" * 8

_VERSION = re.compile(rb'\{"iree_jax_format":(\d{1,9}),')
_HEAD = re.compile(
    _VERSION.pattern + rb'"checksum":"(?P<checksum>\w{8})","weights_id":"(?P<weights>\w{32})",'
)


def blank_text(manifest: Manifest) -> str:
    """The text to compile into a module, for `seal` to complete."""
    head = {"iree_jax_format": FORMAT_VERSION, "checksum": _NO_CHECKSUM, "weights_id": NO_WEIGHTS}
    return json.dumps(head | manifest.to_json(), separators=(",", ":"))


def seal(compiled: bytes, weights_id: str) -> bytes:
    sealed = bytearray(compiled)
    head = _HEAD.search(compiled)
    assert head, "the compiler dropped the manifest"
    sealed[slice(*head.span("weights"))] = weights_id.encode()
    sealed[slice(*head.span("checksum"))] = _checksum(sealed, head)
    return bytes(sealed)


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
        raise ArtifactError(f"{source} is cut or damaged: its checksum does not match.")
    try:
        text = data[head.start() : data.index(b"\0", head.end())]
        return Manifest.from_json(json.loads(text)), head["weights"].decode()
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ArtifactError(f"{source} has a manifest that cannot be read: {error!r}.") from None


def _checksum(data: bytes | bytearray, head: re.Match[bytes]) -> bytes:
    start, end = head.span("checksum")
    view = memoryview(data)
    return b"%08x" % zlib.crc32(view[end:], zlib.crc32(view[:start]))
