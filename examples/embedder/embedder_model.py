"""The sentence embedder all-MiniLM-L6-v2 in plain JAX, and its export in int8.

The model is a small BERT from the Sentence Transformers project. embed.py imports this file only
when it has no module yet.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.flax
from huggingface_hub import hf_hub_download
from jax import Array

import iree.jax as ij

NAME, LAYERS, HEADS = "sentence-transformers/all-MiniLM-L6-v2", 6, 12
weights = safetensors.flax.load_file(hf_hub_download(NAME, "model.safetensors"))


def linear(x: Array, name: str) -> Array:
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def norm(x: Array, name: str) -> Array:
    scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
    return jax.nn.standardize(x, epsilon=1e-12) * scale + shift


def layer(x: Array, is_text: Array, name: str) -> Array:
    query, key, value = (
        linear(x, f"{name}.attention.self.{role}").reshape(*is_text.shape, HEADS, -1)
        for role in ("query", "key", "value")
    )
    mixed = jax.nn.dot_product_attention(query, key, value, mask=is_text[:, None, None])
    update = linear(mixed.reshape(x.shape), f"{name}.attention.output.dense")
    x = norm(x + update, f"{name}.attention.output")
    hidden = jax.nn.gelu(linear(x, f"{name}.intermediate.dense"), approximate=False)
    return norm(x + linear(hidden, f"{name}.output.dense"), f"{name}.output")


def embed(tokens: Array, is_text: Array) -> Array:
    """Returns a unit vector for each row of tokens. `is_text` is false where a row is padded."""
    words, positions, segments = (
        weights[f"embeddings.{table}_embeddings.weight"]
        for table in ("word", "position", "token_type")
    )
    x = norm(words[tokens] + positions[: tokens.shape[1]] + segments[0], "embeddings")
    for number in range(LAYERS):
        x = layer(x, is_text, f"encoder.layer.{number}")
    total = x.sum(1, where=is_text[..., None])
    return total / jnp.linalg.norm(total, axis=1, keepdims=True)


def export(path: Path, max_tokens: int) -> None:
    """Writes one module for every batch and length, and its tokenizer beside it."""
    hf_hub_download(NAME, "tokenizer.json", local_dir=path.parent)
    examples = np.zeros((1, 1), np.int32), np.ones((1, 1), bool)
    dynamic = ij.like(examples, shape="batch, length", constraints=[f"length <= {max_tokens}"])
    ij.export(embed, *dynamic, weight_dtype="int8", activation_dtype="int8").save(path)
