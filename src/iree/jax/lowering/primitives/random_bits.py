"""The generators of random bits, which give the numbers that XLA gives on a CPU.

The state of an `rbg` key has four words. The first two are the key, and the others count the blocks
that were drawn.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim
from jax.extend.random import threefry2x32_p

from iree.jax.lowering.math import formula_call
from iree.jax.lowering.primitives.registry import Rules, Unsupported

rule = Rules()

_PHILOX_FACTORS = 0xD2511F53, 0xCD9E8D57
_PHILOX_KEY_STEPS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)
_PHILOX_ROUNDS = 10


@rule("threefry2x32")
def _threefry(*words: Array) -> list[Array]:
    """JAX's own rule takes over a hundred operations at each use."""
    return [formula_call.call(f"iree_jax.threefry_{x}", *words) for x in ("first", "second")]


@rule("rng_bit_generator")
def _random_bits(state: Array, *, shape: Any, dtype: Any, algorithm: Any, **_: Any) -> Any:
    words = list(lax.bitcast_convert_type(state, np.uint32).reshape(4))
    is_wide = np.dtype(dtype).itemsize == 8
    draw = _draw_threefry if algorithm == lax.RandomAlgorithm.RNG_THREE_FRY else _draw_philox
    bits, blocks = draw(words, shape, is_wide)
    after = jnp.stack([*words[:2], *_plus(words[2:], jnp.uint32(blocks))])
    if state.dtype != np.uint32:
        after = lax.bitcast_convert_type(after.reshape(2, 2), state.dtype)
    return after, lax.bitcast_convert_type(bits, dtype) if is_wide else bits.astype(dtype)


def _draw_philox(words: list[Array], shape: Sequence[Any], is_wide: bool) -> tuple[Array, Any]:
    """A word for each element, or a last axis of two if they are wide, and the count of blocks."""
    shape = (*shape, 2) if is_wide else shape
    count: Any = math.prod(shape)
    blocks, is_static = (count + 3) // 4, not is_symbolic_dim(count)
    counters = _plus([*words[2:], *words[:2]], lax.iota(np.uint32, blocks))
    bits = jnp.stack(_philox(counters, words[:2]), 1).reshape(-1)
    if not is_static:
        # JAX cannot prove that a slice of this length fits.
        return jnp.take(bits, lax.iota(np.int32, count), mode="clip").reshape(shape), blocks
    return bits[:count].reshape(shape), blocks


def _draw_threefry(words: list[Array], shape: Sequence[Any], is_wide: bool) -> tuple[Array, Any]:
    """As `_draw_philox`. A block's two words are neighbours along one axis."""
    if any(map(is_symbolic_dim, shape)):
        raise Unsupported("with RNG_THREE_FRY its shape must be static")
    shape = (*shape, 2) if is_wide else shape
    sizes = list(shape) or [1]
    even = (axis for axis, size in enumerate(sizes) if not size % 2)
    axis = len(sizes) - 1 if is_wide else next(even, sizes.index(max(sizes)))
    halved = *sizes[:axis], (sizes[axis] + 1) // 2, *sizes[axis + 1 :]
    blocks = math.prod(halved)
    counters = _plus(words[2:], lax.iota(np.uint32, blocks).reshape(halved))
    key = (jnp.broadcast_to(word, halved) for word in words[:2])
    pairs = jnp.stack(threefry2x32_p.bind(*key, *counters), axis + 1)
    bits = lax.slice_in_dim(lax.collapse(pairs, axis, axis + 2), 0, sizes[axis], axis=axis)
    return bits.reshape(shape), blocks


def _plus(words: list[Array], amount: Array) -> list[Array]:
    """Adds to a long number, whose lowest word is first."""
    total = []
    for word in words:
        total.append(word + amount)
        amount = (total[-1] < word).astype(np.uint32)
    return total


def _philox(x: list[Array], key: list[Array]) -> list[Array]:
    for _ in range(_PHILOX_ROUNDS):
        (high0, low0), (high1, low1) = map(_wide_product, x[::2], _PHILOX_FACTORS)
        x = [high1 ^ x[1] ^ key[0], low1, high0 ^ x[3] ^ key[1], low0]
        key = [part + step for part, step in zip(key, _PHILOX_KEY_STEPS, strict=True)]
    return x


def _wide_product(x: Array, factor: int) -> tuple[Array, Array]:
    """The high and the low word, without 64-bit types."""
    top, bottom = np.uint32(factor >> 16), np.uint32(factor & 0xFFFF)
    first = (x >> 16) * bottom + ((x & 0xFFFF) * bottom >> 16)
    second = (x & 0xFFFF) * top + (first & 0xFFFF)
    return (x >> 16) * top + (first >> 16) + (second >> 16), x * np.uint32(factor)
