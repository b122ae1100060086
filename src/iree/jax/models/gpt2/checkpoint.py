"""Reads and writes a GPT-2 checkpoint in Hugging Face's layout."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import tokenizers
from numpy.typing import NDArray

import iree.jax as ij
from iree.jax.errors import OptionError
from iree.jax.format import files
from iree.jax.models.gpt2 import config_files, tokenizer_files
from iree.jax.models.gpt2 import source as sources
from iree.jax.models.gpt2.config import Config
from iree.jax.models.gpt2.model import EMBEDDING, HEAD, parameter_shapes
from iree.jax.models.gpt2.source import Source, read_json, reading


def read_config(model: str | Source) -> Config:
    """The model's config, with the tokens that end a generation."""
    source = sources.of(model)
    return config_files.for_generation(source, config_files.read(source))


def read_tokenizer(model: str | Source) -> str:
    """The text of a tokenizer.json that needs no other file."""
    return tokenizer_files.read(sources.of(model)).tokenizer


def read_weights(model: str | Source, config: Config) -> dict[str, NDArray[np.float32]]:
    """The parameters. They hold a head only if it is not tied to the embedding."""
    source, shapes = sources.of(model), parameter_shapes(config)
    weights = {}
    for path in _weight_files(source):
        with reading(path), safetensors.safe_open(path, "numpy") as file:
            for key in file.keys():  # noqa: SIM118 (it is not iterable)
                if (name := key.removeprefix("transformer.")) in shapes or name == HEAD:
                    weights[name] = file.get_tensor(key).astype(np.float32, copy=False)
    if config.tie_word_embeddings and HEAD in weights:
        # A file may keep either name of the pair. As in transformers, two that differ stay apart.
        if EMBEDDING not in weights or np.array_equal(weights[EMBEDDING], weights[HEAD]):
            weights[EMBEDDING] = weights.pop(HEAD)
        else:
            shapes[HEAD] = shapes[EMBEDDING]
    for name, shape in shapes.items():
        if name not in weights or weights[name].shape != shape:
            raise ij.ArtifactError(
                f"{source.model} has no weight {name} of shape {shape}, as its config needs."
            )
    return weights


def tokenize(tokenizer: str, text: str, config: Config) -> list[int]:
    compiled = tokenizers.Tokenizer.from_str(tokenizer).compile()
    tokens = list(map(int, compiled.encode(text, padding=None, truncation=None).ids))
    if max(tokens, default=0) >= config.vocab_size:
        raise OptionError(f"The text holds token {max(tokens)}, which the model lacks.")
    return tokens


def write(
    folder: Path, config: Config, tokenizer: tokenizer_files.Folded, weights: dict[str, Any]
) -> None:
    config = dataclasses.replace(config, tie_word_embeddings=HEAD not in weights)
    texts = config_files.texts(config) | tokenizer.texts()
    path = folder / "model.safetensors"
    with files.writing(path), files.replacing_texts(folder, texts), files.replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(weights, {"format": "pt"}))


def _weight_files(source: Source) -> list[Path]:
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
        shards = [source.find(name) for name in names]
    if unanswered := [name for name in names if name in source.unanswered]:
        raise source.lacks(unanswered[0], f"{source.model} has no {unanswered[0]}.")
    return [path for path in shards if path]
