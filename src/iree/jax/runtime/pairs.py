"""How a module and its weights file stay a pair while they are saved and read.

docs/format.md gives the order of a save.
"""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from iree.jax.errors import ArtifactError
from iree.jax.format import envelope, files, locks
from iree.jax.format.arrays import Array, ArraySpec, Deferred
from iree.jax.format.manifest import Manifest
from iree.jax.runtime import archives, weights

T = TypeVar("T")


def read(
    path: Path, open_weights: Callable[[Path, Mapping[str, ArraySpec], str], T]
) -> tuple[bytes, Manifest, T | None]:
    """One version of a module, with its weights if they are external."""
    while True:
        with files.reading(path, pipe=True) as file:
            data = envelope.read(file)
            manifest, id_ = envelope.unseal(data, str(path))
            if not manifest.external_weights:
                return data, manifest, None
            try:
                return data, manifest, open_weights(path, manifest.weights, id_)
            except ArtifactError:
                # Otherwise a save has replaced both meanwhile.
                if locks.is_at(file.fileno(), path):
                    raise


def save(path: Path, compiled: bytes, arrays: Mapping[str, Array | Deferred]) -> None:
    """Whenever this stops, and whoever else saves, `path` is a module with its weights."""
    plain = weights.plain_path(path)
    with files.draft_of(path) as module_draft, files.draft_of(plain) as weights_draft:
        id_ = archives.write(weights_draft, arrays)
        reserved = weights.reserved_path(path, id_)
        module_draft.write_bytes(envelope.seal(compiled, id_))
        files.flush(module_draft, weights_draft)
        with locks.turn_in(path.parent):
            files.replace_mapped(weights_draft, reserved)
            module_draft.replace(path)
            used = _used_by_neighbours(path)
            keep = {reserved, *used}
            # NAME.irpa is for NAME.vmfb before any other.
            if path.suffix == ".vmfb" or not plain.with_suffix(".vmfb").exists():
                # On Windows, another program may hold it. The reserved name works as well.
                with contextlib.suppress(PermissionError):
                    if used.get(plain, id_) != id_:
                        keep.add(plain.replace(weights.reserved_path(path, used[plain])))
                    files.replace_mapped(reserved, plain)
            _remove_abandoned(path, keep)


def _used_by_neighbours(module: Path) -> dict[Path, str]:
    """The weights files of other modules that begin with this one's name, and their identities."""
    folder, name = module.parent, weights.name_of(module)
    used = {}
    for other in (folder / name, *weights.named_after(folder, name)):
        if other != module and other.suffix != ".irpa":
            with contextlib.suppress(ArtifactError), files.reading(other) as file:
                if (id_ := envelope.weights_id(file)) != envelope.NO_WEIGHTS:
                    with weights.file_beside(other, id_) as found:
                        used[Path(found.name)] = id_
    return used


def _remove_abandoned(module: Path, keep: set[Path]) -> None:
    """Removes what stopped saves left, and weights whose module has been replaced."""
    for path in weights.named_after(module.parent, weights.name_of(module), ".irpa"):
        with contextlib.suppress(ArtifactError, OSError):
            id_ = path.stem.rpartition(".")[2]
            if path in keep or path != weights.reserved_path(module, id_):
                continue
            with files.reading(path) as file:
                is_ours = archives.stored_identity(file) == id_
            if is_ours:
                path.unlink()
