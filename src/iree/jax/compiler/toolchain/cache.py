"""Compiled modules and reproducers on disk, shared between processes and bounded in size.

An entry appears by an atomic rename and ends in its own digest, so there are no locks, and a
damaged entry is a miss. A cache that cannot be written is not an error.
"""

import contextlib
import hashlib
import os
import random
import shutil
from collections.abc import Callable
from pathlib import Path

from iree.jax.compiler import settings
from iree.jax.format import files

_DEFAULT_LIMIT_MB = 2048
_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    return files.cache_dir() / "compiled"


def get(key: str) -> bytes | None:
    path = folder() / key
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    module = entry[:-_DIGEST_SIZE]
    if hashlib.sha256(module).digest() != entry[-_DIGEST_SIZE:]:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return module


def put(key: str, module: bytes) -> None:
    with contextlib.suppress(OSError):
        if len(module) < _limit():
            folder().mkdir(parents=True, exist_ok=True)
            files.write_atomically(folder() / key, module + hashlib.sha256(module).digest())
    # Trimming looks at every entry, so it runs about once for each hundredth of the limit written.
    if random.SystemRandom().random() * _limit() <= 100 * len(module):
        trim()


def get_or_make(key: str, make: Callable[[], bytes]) -> bytes:
    if (entry := get(key)) is None:
        put(key, entry := make())
    return entry


def trim() -> None:
    """Removes the entries that were used longest ago until the rest fit the limit."""
    entries = []
    for path in folder().glob("*"):
        with contextlib.suppress(OSError):  # Another process removed it first.
            parts = list(path.iterdir()) if path.is_dir() else [path]
            entries.append((path.stat().st_mtime, sum(p.stat().st_size for p in parts), path))
    room = _limit()
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _limit() -> float:
    return settings.number("IREE_JAX_CACHE_MB", _DEFAULT_LIMIT_MB) * 2**20
