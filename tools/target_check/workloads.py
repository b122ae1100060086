"""What a check times. Each is a function of one array, with one result."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Workload = tuple[Callable[[Array], Array], Any]

_HEAD = 32


def _normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def matmul(size: int) -> Workload:
    return lambda x: x @ x / size**0.5, _normal(size, size)


def attention(size: int) -> Workload:
    def attend(x: Array) -> Array:
        return jax.nn.dot_product_attention(x, x[:, ::-1], x, is_causal=True)

    return attend, _normal(1, size, 4, 64)


def llama(size: int) -> Workload:
    """Two layers read a prompt of an eighth as many tokens as the vocabulary has."""
    width, length = size // 4, size // 8
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (2 * width, width)]
    layers = [[np.roll(_normal(*s), n, 0) / s[0] ** 0.5 for s in shapes] for n in range(2)]
    table = jnp.asarray(_normal(size, width))
    angles = np.float32(np.arange(length)[:, None, None] * 1e4 ** -np.linspace(0, 1, _HEAD // 2))

    def normed(x: Array) -> Array:
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5)

    def rotated(x: Array) -> Array:
        (a, b), cos, sin = jnp.split(x, 2, -1), np.cos(angles), np.sin(angles)
        return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], -1)

    def logits(tokens: Array) -> Array:
        x = table[tokens]
        for qkv, out, up, down in layers:
            q, k, v = jnp.split((normed(x) @ qkv).reshape(length, -1, _HEAD), 3, 1)
            attended = jax.nn.dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
            x += attended.reshape(x.shape) @ out
            gate, value = jnp.split(normed(x) @ up, 2, -1)
            x += (jax.nn.silu(gate) * value) @ down
        return table @ normed(x[-1]) / width**0.5

    return logits, np.arange(length, dtype=np.int32) * 7 % size


TIMED = {"matmul": matmul, "attention": attention, "llama": llama}
