"""What a cache must know of this package."""

import functools
import hashlib
from pathlib import Path


@functools.cache
def digest() -> bytes:
    """Of its code, whose version does not change with every edit."""
    paths = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()
