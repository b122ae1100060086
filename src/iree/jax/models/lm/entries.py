"""The cache of compiled models. Each entry is an exported folder, with a stamp of what made it.

A stale entry is rebuilt in its place, so those of old code or old weights do not pile up.
"""

import contextlib
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import iree.jax as ij
from iree.jax.errors import needs_extra
from iree.jax.format import code
from iree.jax.models.lm import origins
from iree.jax.models.lm.origins import Origin

T = TypeVar("T")

_STAMP = "stamp"
# Their code shapes the module, the packed weights or the stored tokenizer.
_LIBRARIES = "iree-base-compiler", "jax", "jaxlib", "ml_dtypes", "numpy", "tokenizers"


def opened(
    stem: str,
    model: str,
    revision: str | None,
    options: str,
    export: Callable[[Path], Origin],
    open_: Callable[[Path], T],
) -> T:
    """Opens the entry for a checkpoint and options, which `export` first writes if need be."""
    is_local = Path(model).is_dir()
    name = Path(model).resolve() if is_local else f"{model}@{revision}" if revision else model
    key = hashlib.sha256(os.fsencode(f"{name} {options}"))
    entry = ij.cache_dir() / stem / key.hexdigest()[:16]
    software = _software()

    def open_if_fresh() -> T | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, ij.ArtifactError):
            stamp = json.loads((entry / _STAMP).read_bytes())
            origin = Origin(**stamp["origin"])
            # A library that is no longer installed cannot make the entry stale.
            is_same_code = all(stamp["software"][name] == software[name] for name in software)
            if not is_same_code or origins.changed(model, origin.files):
                return None
            can_move = not is_local and not (revision and revision == origin.commit)
            latest_commit = origins.ask_for_commit(model, revision) if can_move else lambda: None
            found = open_(entry)
            # The files are compared last, in case another process was replacing them.
            if stamp["files"] == _files(entry, stem) and latest_commit() in (None, origin.commit):
                return found
        return None

    if found := open_if_fresh():
        return found
    with needs_extra(stem, f"Compiling {model}"):
        import filelock
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_suffix(".lock")):
            # Another process may have built it while this one waited.
            if found := open_if_fresh():
                return found
            origin = export(entry)._asdict()
            stamp = {"software": software, "origin": origin, "files": _files(entry, stem)}
            (entry / _STAMP).write_text(json.dumps(stamp))
            return open_(entry)
    except OSError as error:
        raise ij.ArtifactError(
            f"The cache {entry.parent} cannot be written: {error.strerror}. "
            "Set IREE_JAX_CACHE_DIR to another folder."
        ) from None


def _software() -> dict[str, str]:
    """A hash of our code, and the versions of the libraries that are installed."""
    versions = {"iree-jax": code.digest().hex()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def _files(entry: Path, stem: str) -> dict[str, Any]:
    """Their sizes and dates, which a copy of the cache can keep."""
    stats = {path.name: path.stat() for path in entry.glob(f"{stem}*")}
    return {name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()}
