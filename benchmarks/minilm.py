"""The sentence encoder all-MiniLM-L6-v2, in plain JAX and in its published ONNX files."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnx_peer
import safetensors.numpy
from contest import Work, integers
from huggingface_hub import hf_hub_download
from jax import Array
from page import ONNX

import iree.jax as ij

_LAYERS, _HEADS = 6, 12


def encode(weights: dict[str, Array], tokens: Array) -> Array:
    """The mean of the last layer's vectors."""

    def linear(x: Array, name: str) -> Array:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normalized(x: Array, owner: str) -> Array:
        scale, shift = (weights[f"{owner}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return jax.nn.standardize(x, epsilon=1e-12) * scale + shift

    def added(x: Array, update: Array, owner: str) -> Array:
        return normalized(x + linear(update, f"{owner}.output.dense"), f"{owner}.output")

    words, positions, kinds = (
        weights[f"embeddings.{table}_embeddings.weight"]
        for table in ("word", "position", "token_type")
    )
    x = normalized(words[tokens] + positions[: tokens.shape[1]] + kinds[0], "embeddings")
    for layer in (f"encoder.layer.{number}" for number in range(_LAYERS)):
        heads = (
            linear(x, f"{layer}.attention.self.{role}").reshape(*tokens.shape, _HEADS, -1)
            for role in ("query", "key", "value")
        )
        x = added(x, jax.nn.dot_product_attention(*heads).reshape(x.shape), f"{layer}.attention")
        x = added(x, jax.nn.gelu(linear(x, f"{layer}.intermediate.dense"), False), layer)
    return x.mean(1)


def work(batch: int, length: int, is_int8: bool = False) -> Work:
    """It is exported for any batch and length. In int8, ONNX Runtime has its int8 model."""
    file = f"onnx/model{'_quantized' * is_int8}.onnx"
    session = onnx_peer.session(onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", file)))

    def peer(tokens: np.ndarray) -> Any:
        ids = tokens.astype(np.int64)
        feed = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        return session.run(None, feed)[0].mean(1)

    tokens = (2000 + integers(20_000, batch, length),)
    return Work(
        encode,
        tokens,
        _weights(),
        {ONNX: peer},
        0.2 if is_int8 else 1e-3,
        ij.like(tokens, shape="batch, length", constraints=["length <= 512"]),
        {"weight_dtype": "int8", "activation_dtype": "int8"} if is_int8 else {},
    )


@functools.cache
def _weights() -> dict[str, Array]:
    file = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    stored = safetensors.numpy.load_file(file)
    return {name: jnp.asarray(x) for name, x in stored.items() if x.dtype.kind == "f"}
