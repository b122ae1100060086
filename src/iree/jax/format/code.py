"""Tells one state of this package's code from another, for the keys of caches."""

import functools
import hashlib
import os
from pathlib import Path


@functools.cache
def digest() -> bytes:
    """A hash of all the package's files. Its version would not do: most commits keep that."""
    return digest_of(Path(__file__).parents[1])


def digest_of(root: Path) -> bytes:
    """A hash of the names and contents of the files under `root`, except hidden and .pyc files."""
    whole = hashlib.sha256()
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(name for name in names if not name.startswith(".")):
            content = Path(folder, name).read_bytes()
            whole.update(os.fsencode(f"{folder.removeprefix(str(root))}/{name} {len(content)} "))
            whole.update(content)
    return whole.digest()
