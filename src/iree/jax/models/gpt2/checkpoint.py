"""Reads and writes a GPT-2 checkpoint in Hugging Face's layout."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from iree.jax.errors import OptionError
from iree.jax.format import files
from iree.jax.models.gpt2 import config_files
from iree.jax.models.gpt2.config import Config
from iree.jax.models.lm import source as sources
from iree.jax.models.lm import tokenizer_files, weight_files
from iree.jax.models.lm.architectures.base import HEAD
from iree.jax.models.lm.source import Source
from iree.jax.models.lm.tokenizer import Tokenizer


def read_config(model: str | Source) -> Config:
    """The model's config, with its end tokens and settings for generation."""
    source = sources.of(model)
    return config_files.for_generation(source, config_files.read(source))


def read_tokenizer(model: str | Source) -> str:
    """The text of a tokenizer.json that needs no other file."""
    return tokenizer_files.read(sources.of(model)).tokenizer


def read_weights(model: str | Source, config: Config) -> dict[str, NDArray[np.float32]]:
    """The parameters. They hold a head only if it is not tied to the embedding."""
    weights = weight_files.read(sources.of(model), config)
    return {name: array.astype(np.float32, copy=False) for name, array in weights.items()}


def tokenize(tokenizer: str, text: str, config: Config) -> list[int]:
    tokens = Tokenizer(tokenizer).encode(text)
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
