"""Arrays on the command line: .npy and .npz files, and numbers and lists in JSON."""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import iree.jax as ij
from iree.jax.errors import OptionError, first_line
from iree.jax.format import files
from iree.jax.format.arrays import is_numpys
from iree.jax.format.labels import dotted


def split_name(word: str) -> tuple[str | None, str]:
    """The parts of `NAME=VALUE`. The name of a file may hold an equals sign too."""
    name, found, value = word.partition("=")
    return (name, value) if found and not _exists(word) else (None, word)


def read(word: str) -> Any:
    """An array, a dict of them for a .npz, or what JSON holds."""
    if not word.lower().endswith((".npy", ".npz")):
        try:
            return json.loads(word)
        except ValueError:
            if not _exists(word):
                raise OptionError(f"{word!r} is no .npy or .npz file, number or list.") from None
    try:
        with files.open_to_read(Path(word)) as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it is not a .npy or .npz file")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise ij.ArtifactError(f"{word} cannot be read: {cause}") from None


def read_inputs(procedure: "ij.ProcedureInfo", words: Sequence[str]) -> list[Any]:
    """A value for each input. Those without a name fill the inputs that are left, in order."""
    named: dict[int, Any] = {}
    unnamed = []
    for name, value in map(split_name, words):
        loaded = read(value)
        entries = loaded.items() if isinstance(loaded, dict) else [(None, loaded)]
        for key, array in entries:
            # `np.savez` calls its positional arrays arr_0, arr_1 and so on.
            parts = [part for part in (name, key) if part and not re.fullmatch(r"arr_\d+", part)]
            if not parts:
                unnamed.append(array)
            elif named.setdefault(_find(procedure, ".".join(parts)), array) is not array:
                raise ij.SignatureError(f"{procedure.name}(): {'.'.join(parts)} was given twice.")
    left = [index for index in range(len(procedure.inputs)) if index not in named]
    if len(unnamed) != len(left):
        count, expected = len(named) + len(unnamed), ", ".join(map(str, procedure.inputs))
        raise ij.SignatureError(f"{procedure.name}(): got {count} arrays, expected ({expected}).")
    named |= zip(left, unnamed, strict=True)
    return [_as_small_float(named[i], info.dtype) for i, info in enumerate(procedure.inputs)]


def write_outputs(path: Path, outputs: dict[str, NDArray[Any]]) -> None:
    """.npy cannot name bfloat16 or 8-bit floats, which are written as float32."""
    with files.writing(path), files.replacing(path) as draft, draft.open("wb") as file:
        widened = {k: x if is_numpys(x.dtype) else x.astype("f4") for k, x in outputs.items()}
        if path.suffix.lower() == ".npy":
            # Given a real file, NumPy would not say why a write fails.
            np.save(SimpleNamespace(write=file.write), next(iter(widened.values())))
            return
        # Not `np.savez`, for which "file" would be no name of an array.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in widened.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _exists(word: str) -> bool:
    # Not `Path.exists`, which fails on a word that is too long for a name, as a list can be.
    return os.access(word, os.F_OK)


def _find(procedure: "ij.ProcedureInfo", name: str) -> int:
    paths = [dotted(info.path) for info in procedure.inputs]
    found = [i for i, path in enumerate(paths) if path == dotted(name)]
    found = found or [i for i, path in enumerate(paths) if path.endswith(f".{dotted(name)}")]
    if len(found) != 1:
        problem = "several inputs end in" if found else "there is no input"
        raise ij.SignatureError(
            f"{procedure.name}(): {problem} {name!r}. Its inputs are: {', '.join(paths)}."
        )
    return found[0]


def _as_small_float(value: Any, name: str) -> Any:
    """For a dtype that .npy cannot name, a file holds other floats, or raw bytes."""
    dtype = np.dtype(name)
    if not isinstance(value, np.ndarray) or is_numpys(dtype):
        return value
    if value.dtype == np.dtype(f"V{dtype.itemsize}"):
        return value.view(dtype)
    return value.astype(dtype) if value.dtype.kind == "f" else value
