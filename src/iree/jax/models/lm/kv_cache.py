"""Attention over the keys and values of earlier tokens, as plain JAX."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from iree.jax.models.lm.architectures.base import Architecture, Params

# Keys and values for each layer, both [batch, heads, slots, head size].
Cache = list[tuple[Array, Array]]


def types(model: Architecture, batch_size: int, slots: int, dtype: Any = jnp.float32) -> list[Any]:
    layers, heads, head_size, _ = model.sizes
    half = jax.ShapeDtypeStruct((batch_size, heads, slots, head_size), dtype)
    return [(half, half)] * layers


def forward(
    model: Architecture, params: Params, cache: Cache, tokens: Array, starts: Array
) -> tuple[Array, Cache]:
    """The hidden states of `tokens` [batch, length], whose rows begin at the positions `starts`."""
    positions, cache = starts[:, None] + jnp.arange(tokens.shape[1]), list(cache)

    def attend(
        layer: int, queries: Array, keys: Array, values: Array, window: int | None = None
    ) -> Array:
        cache[layer] = (
            _write(cache[layer][0], keys, starts),
            _write(cache[layer][1], values, starts),
        )
        return attention(queries, *cache[layer], positions, window)

    return model.hidden(params, tokens, positions, attend), cache


def attention(
    queries: Array, keys: Array, values: Array, positions: Array, window: int | None
) -> Array:
    """Keys and values lie as in the cache. The compiler skips the slots that are hidden."""
    batch, length, _, head_size = queries.shape
    groups = queries.reshape(batch, length, keys.shape[1], -1, head_size)
    scores = jnp.einsum("btkgd,bksd->bkgts", groups, keys.astype(queries.dtype))
    distances = positions[:, None, None, :, None] - jnp.arange(keys.shape[2])
    is_visible = (distances >= 0) & (distances < window) if window else distances >= 0
    weights = jax.nn.softmax(jnp.where(is_visible, scores, -jnp.inf))
    mixed = jnp.einsum("bkgts,bksd->btkgd", weights, values.astype(queries.dtype))
    return mixed.reshape(queries.shape)


def _write(cache: Array, new: Array, starts: Array) -> Array:
    new = new.swapaxes(1, 2).astype(cache.dtype)
    for row in range(len(starts)):
        cache = lax.dynamic_update_slice(cache, new[row : row + 1], (row, 0, starts[row], 0))
    return cache
