"""The weights file: an IREE parameter archive beside the module, tied to it by an identity."""

import glob
import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path

from iree.jax.errors import ArtifactError, first_line
from iree.jax.format import files
from iree.jax.format.arrays import Array, ArraySpec, as_bytes
from iree.jax.runtime.binding import rt
from iree.jax.runtime.device import IREE_ERRORS

_IDENTITY_KEY = "iree_jax$weights_id"


def identity(weights: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for key, array in weights.items():
        digest.update(f"{key!r} {ArraySpec.of(array)}".encode())
        digest.update(as_bytes(array).data)
    return digest.hexdigest()[:32]


def index_in_memory(weights: Mapping[str, Array]) -> rt.ParameterIndex:
    index = rt.ParameterIndex()
    for key, array in weights.items():
        index.add_buffer(key, as_bytes(array))
    return index


def save_with_module(path: Path, module: bytes, weights: Mapping[str, Array], id_: str) -> None:
    """Writes both files so that, whenever this stops, `path` is a module with its weights.

    The weights wait under a name of their own until the module is in place, and `open_beside`
    looks there too.
    """
    index = index_in_memory(weights)
    index.add_buffer(_IDENTITY_KEY, id_.encode())
    waiting = _waiting_path(path, id_)
    with files.replacing(path) as module_draft:
        module_draft.write_bytes(module)
        with files.replacing(waiting) as draft:
            try:
                index.create_archive_file(str(draft))
            except IREE_ERRORS as error:
                raise OSError(first_line(error)) from None
            # IREE would hide the file from other users.
            shutil.copymode(module_draft, draft)
    waiting.replace(path.with_suffix(".irpa"))
    for abandoned in path.parent.glob(f"{glob.escape(path.stem)}.{'[0-9a-f]' * 32}.irpa"):
        abandoned.unlink(missing_ok=True)


def open_beside(module_path: Path, specs: Mapping[str, ArraySpec], id_: str) -> rt.ParameterIndex:
    """Maps a module's weights. IREE itself would take any bytes that are long enough."""
    path = path_beside(module_path, id_)
    if not path.exists():
        raise ArtifactError(f"{module_path} needs its weights file {path}, which is missing.")
    index = rt.ParameterIndex()
    try:
        index.load(str(path), format="irpa")
    except IREE_ERRORS as error:
        cause = first_line(error).rpartition(";")[2].strip()
        raise ArtifactError(f"{path} is cut, or is not a weights file: {cause}") from None
    entries = dict(index.items())
    stored = entries.get(_IDENTITY_KEY)
    if stored is None or not stored.is_file or bytes(stored.file_view) != id_.encode():
        raise ArtifactError(f"{path} does not hold the weights that {module_path} was saved with.")
    for key, spec in specs.items():
        if key not in entries or entries[key].length != spec.nbytes:
            raise ArtifactError(f"{path} is damaged: it lacks the weight {key}, a {spec}.")
    return index


def path_beside(module_path: Path, id_: str) -> Path:
    waiting = _waiting_path(module_path, id_)
    return waiting if waiting.exists() else module_path.with_suffix(".irpa")


def _waiting_path(module_path: Path, id_: str) -> Path:
    return module_path.with_suffix(f".{id_}.irpa")
