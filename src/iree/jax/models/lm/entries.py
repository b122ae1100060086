"""The cache of compiled models. Each entry is an exported folder, with a stamp."""

import contextlib
import hashlib
import importlib.metadata
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import iree.jax as ij
from iree.jax.errors import needs_extra

T = TypeVar("T")

_STAMP = "stamp"
_UNANSWERED = "unanswered"
# Raise it when the same checkpoint comes to be read differently, so that entries are rebuilt.
_READER_VERSION = 2


def opened(
    stem: str,
    model: str,
    options: str,
    export: Callable[[Path], list[str]],
    open_: Callable[[Path], T],
) -> T:
    """Opens the entry for a checkpoint and options, which `export` first writes if need be.

    `export` returns the files that it took to be absent because the hub could not be asked.
    """
    checkpoint = Path(model).resolve() if Path(model).is_dir() else None
    key = hashlib.sha256(os.fsencode(f"{checkpoint or model} {options}"))
    entry = ij.cache_dir() / stem / key.hexdigest()[:16]

    def open_if_fresh() -> T | None:
        with contextlib.suppress(OSError, ij.ArtifactError):
            unchanged = (entry / _STAMP).read_bytes() == _stamp(entry, stem, checkpoint)
            if unchanged and not _missed_a_file(entry / _UNANSWERED, model):
                return open_(entry)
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
            unanswered = export(entry)
            (entry / _UNANSWERED).unlink(missing_ok=True)
            if unanswered:
                (entry / _UNANSWERED).write_bytes(os.fsencode("\n".join(unanswered)))
            (entry / _STAMP).write_bytes(_stamp(entry, stem, checkpoint))
    except OSError as error:
        raise ij.ArtifactError(
            f"The cache {entry.parent} cannot be written: {error.strerror}. "
            "Set IREE_JAX_CACHE_DIR to another folder."
        ) from None
    return open_(entry)


def _missed_a_file(unanswered: Path, model: str) -> bool:
    """Whether an entry that was built without the hub lacks a file that the model has."""
    # Most entries have no such list, and running one does not need the hub's library.
    with contextlib.suppress(OSError, ModuleNotFoundError):
        names = os.fsdecode(unanswered.read_bytes()).splitlines()
        from iree.jax.models.lm.source import Source

        source = Source(model)
        if any(map(source.find, names)):
            return True
        if not source.unanswered:
            unanswered.unlink()
    return False


def _stamp(entry: Path, stem: str, checkpoint: Path | None) -> bytes:
    """Changes when an entry's files, its local checkpoint or the software do."""
    paths = [*entry.glob(f"{stem}*"), *(checkpoint.iterdir() if checkpoint else ())]
    stats = {path.name: path.stat() for path in paths if path.is_file()}
    files = sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
    versions = [importlib.metadata.version(name) for name in ("iree-jax", "iree-base-runtime")]
    return ascii((_READER_VERSION, versions, files)).encode()
