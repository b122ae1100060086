"""Maps the weights of a checkpoint into memory. Each is read only as it is packed."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
from numpy.typing import NDArray

import iree.jax as ij
from iree.jax.format import files
from iree.jax.models.lm.architectures.base import HEAD, Architecture, Shapes
from iree.jax.models.lm.source import Source, read_json, reading

_DTYPES = {"BF16": ml_dtypes.bfloat16, "F16": "<f2", "F32": "<f4", "F64": "<f8"}


def read(source: Source, model: Architecture) -> dict[str, NDArray[Any]]:
    """The parameters, in the files' dtypes. They hold a head only if it is not the embedding."""
    shapes, embedding, weights = model.shapes(), model.EMBEDDING, {}
    parts = model.parts()
    wanted = {HEAD, *shapes}.union(*parts.values())
    for path in _paths(source):
        with reading(path):
            for key, entry, data in _entries(path):
                if (name := model.parameter_name(key)) in wanted:
                    if entry["dtype"] not in _DTYPES:
                        raise ValueError(f"{key} is {entry['dtype']}, which is not implemented")
                    weights[name] = data.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
    # A file may keep either name of a tied pair. As in transformers, two that differ stay apart.
    is_tied = model.tie_word_embeddings and HEAD in weights
    if is_tied and (embedding not in weights or np.array_equal(weights[embedding], weights[HEAD])):
        weights[embedding] = weights.pop(HEAD)
    if HEAD in weights or not model.tie_word_embeddings:
        shapes[HEAD] = shapes[embedding]
    for name, pieces in parts.items():
        if name not in weights:
            _require(source, weights, pieces)
            weights[name] = _joined([weights[piece] for piece in pieces]).reshape(shapes[name])
    _require(source, weights, shapes)
    return {name: array for name, array in weights.items() if name in shapes}


def _require(source: Source, weights: dict[str, NDArray[Any]], shapes: Shapes) -> None:
    for name, shape in shapes.items():
        if name not in weights or weights[name].shape != shape:
            raise ij.ArtifactError(
                f"{source.model} has no weight {name} of shape {shape}, as its config needs."
            )


def _joined(pieces: list[NDArray[Any]]) -> NDArray[Any]:
    """The pieces end to end, mapped from a temporary file, since they may not fit in memory."""
    dtype = pieces[0].dtype if len({x.dtype for x in pieces}) == 1 else np.dtype(np.float32)
    with files.writing(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as file:
        for piece in pieces:
            file.write(piece.astype(dtype, copy=False).tobytes())
        file.flush()
        return np.asarray(np.memmap(file, mode="r")).view(dtype)


def _entries(path: Path) -> Iterator[tuple[str, dict[str, Any], NDArray[np.uint8]]]:
    """safetensors checks the file, but would copy each array out of it."""
    with safetensors.safe_open(path, "numpy") as file:
        keys = file.keys()
    whole = np.asarray(np.memmap(path, mode="r"))
    end_of_header = 8 + int.from_bytes(whole[:8].tobytes(), "little")
    header, data = json.loads(whole[8:end_of_header].tobytes()), whole[end_of_header:]
    for key in keys:
        yield key, header[key], data[slice(*header[key]["data_offsets"])]


def _paths(source: Source) -> list[Path]:
    if whole := source.find("model.safetensors"):
        return [whole]
    if (index := source.find("model.safetensors.index.json")) is None:
        raise source.lacks(
            "model.safetensors",
            f"{source.model} has no model.safetensors. A pytorch_model.bin is a pickle, and is not "
            "read: convert it with the `save_pretrained` of the transformers library.",
        )
    with reading(index):
        names = sorted(set(read_json(index)["weight_map"].values()))
        shards = {name: source.find(name) for name in names}
    if missing := [name for name, path in shards.items() if not path]:
        raise source.lacks(missing[0], f"{source.model} has no {missing[0]}.")
    return [path for path in shards.values() if path]
