"""Reads and writes a GPT-2 checkpoint in Hugging Face's layout."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import tokenizers
from numpy.typing import NDArray

import iree.jax as ij
from iree.jax.errors import OptionError
from iree.jax.format import files
from iree.jax.models.gpt2 import model as gpt2
from iree.jax.models.gpt2 import source
from iree.jax.models.gpt2.config import Config

_END_OF_TEXT = "<|endoftext|>"


def read_config(model: str) -> Config:
    path = source.find(model, "config.json")
    if path is None:
        raise ij.ArtifactError(
            f"Unknown model {model!r}: it is neither a folder with a config.json, nor a model "
            "that the Hugging Face hub lets you read."
        )
    with _reading(path):
        given = json.loads(path.read_bytes())
        if (family := given.get("model_type", "gpt2")) != "gpt2":
            raise ij.ArtifactError(f"{model} is a {family} model, not one of the GPT-2 family.")
        config = Config(
            **{f.name: given[f.name] for f in dataclasses.fields(Config) if f.name in given}
        )
        if config.activation_function not in gpt2.ACTIVATIONS:
            raise ValueError(f"unknown activation {config.activation_function!r}")
        sizes = (
            config.n_layer,
            config.n_head,
            config.n_embd,
            config.n_positions,
            config.vocab_size,
        )
        if (
            not all(type(size) is int and size > 0 for size in sizes)
            or config.n_embd % config.n_head
        ):
            raise ValueError("its sizes do not describe a model")
    return config


def read_weights(model: str, config: Config) -> dict[str, NDArray[np.float32]]:
    shapes = gpt2.parameter_shapes(config)
    weights = {}
    for path in _weight_files(model):
        with _reading(path), safetensors.safe_open(path, "numpy") as file:
            for key in file.keys():  # noqa: SIM118 (it is not iterable)
                if (name := key.removeprefix("transformer.")) in shapes:
                    weights[name] = file.get_tensor(key).astype(np.float32, copy=False)
    for name, shape in shapes.items():
        if name not in weights or weights[name].shape != shape:
            raise ij.ArtifactError(
                f"{model} has no weight {name} of shape {shape}, as its config needs."
            )
    return weights


def read_tokenizer(model: str) -> str:
    """The text of a tokenizer.json."""
    path = source.find(model, "tokenizer.json") or source.find(model, "vocab.json")
    merges = source.find(model, "merges.txt") if path and path.name == "vocab.json" else None
    if not path or (path.name == "vocab.json" and not merges):
        raise ij.ArtifactError(f"{model} has no tokenizer.json, nor vocab.json and merges.txt.")
    with _reading(path):
        text = path.read_text(encoding="utf-8")
        if merges:
            text = _describe_tokenizer(json.loads(text), merges.read_text(encoding="utf-8"))
        tokenizers.Tokenizer.from_str(text).compile()
    return text


def tokenize(tokenizer: str, text: str, config: Config) -> list[int]:
    compiled = tokenizers.Tokenizer.from_str(tokenizer).compile()
    tokens = list(map(int, compiled.encode(text, padding=None, truncation=None).ids))
    if max(tokens, default=0) >= config.vocab_size:
        raise OptionError(f"The text holds token {max(tokens)}, which the model lacks.")
    return tokens


def write(folder: Path, config: Config, tokenizer: str, weights: dict[str, Any]) -> None:
    described = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
    texts = {
        "config.json": json.dumps(described | dataclasses.asdict(config), indent=2),
        "tokenizer.json": tokenizer,
    }
    path = folder / "model.safetensors"
    with files.writing(path), files.replacing_texts(folder, texts), files.replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(weights, {"format": "pt"}))


def _describe_tokenizer(vocabulary: dict[str, int], merges: str) -> str:
    """GPT-2's byte-level BPE, from the two files of older checkpoints."""
    pairs = [line for line in merges.splitlines() if line and not line.startswith("#version")]
    bytes_ = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    special = [
        {"id": vocabulary[token], "content": token, "special": True, **flags}
        for token in vocabulary.keys() & {_END_OF_TEXT}
    ]
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": special,
            "pre_tokenizer": bytes_,
            "decoder": bytes_,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": pairs},
        }
    )


def _weight_files(model: str) -> list[Path]:
    if whole := source.find(model, "model.safetensors"):
        return [whole]
    if index := source.find(model, "model.safetensors.index.json"):
        with _reading(index):
            shards: dict[str, Any] = json.loads(index.read_bytes())["weight_map"]
            return [
                path for name in sorted(set(shards.values())) if (path := source.find(model, name))
            ]
    raise ij.ArtifactError(
        f"{model} has no model.safetensors. A pytorch_model.bin is a pickle, and is not read: "
        "convert it with the `save_pretrained` of the transformers library."
    )


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ij.Error:
        raise
    except Exception as error:  # The libraries in Rust raise plain Exception.
        raise ij.ArtifactError(f"{path} cannot be read: {error}") from None
