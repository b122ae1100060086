"""Primitives whose own rules serve IREE at static sizes only."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from iree.jax.lowering import internals
from iree.jax.lowering.primitives.registry import Rules, Unsupported, at_most, is_complex
from iree.jax.lowering.primitives.sizes import as_int32

rule = Rules()

_PHILOX_FACTORS = 0xD2511F53, 0xCD9E8D57
_PHILOX_KEY_STEPS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)
_PHILOX_ROUNDS = 10


def rules() -> dict[Any, internals.Rule]:
    """Each leaves to JAX's own rule what it is not needed for."""

    def apply(name: str, ctx: Any, /, *args: Any, **params: Any) -> Any:
        stock = internals.stock_rule(ctx.primitive)
        assert stock
        return (rule.by_name[name] if _IS_NEEDED[name](**params) else stock)(ctx, *args, **params)

    return {internals.primitives()[name]: functools.partial(apply, name) for name in _IS_NEEDED}


_IS_NEEDED: dict[str, Callable[..., bool]] = {
    "iota": lambda *, dtype, **_: is_complex(dtype),
    "rng_bit_generator": lambda *, shape, **_: any(map(is_symbolic_dim, shape)),
    "scan": lambda *, length, unroll, **_: (
        is_symbolic_dim(length) and (unroll != 1 or not at_most(1, length))
    ),
}


@rule("iota")
def _complex_iota(*, dtype: Any, shape: Any, dimension: int, **_: Any) -> Array:
    real = lax.broadcasted_iota(np.finfo(dtype).dtype, shape, dimension)
    return lax.complex(real, jnp.zeros_like(real))


@rule("scan")
def _scan(*operands: Array, length: Any, **params: Any) -> Any:
    """JAX can neither unroll a scan of symbolic length, nor index arrays that may be empty."""
    body, longer = params["jaxpr"], jax.core.max_dim(length, 1)
    params["unroll"] = 1
    if at_most(1, length):
        return lax.scan_p.bind(*operands, length=length, **params)
    whole = [x for x, seen in zip(operands, body.in_avals, strict=True) if x.ndim == seen.ndim]

    def lengthened(x: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(
            jnp.zeros_like(x, shape=(longer, *x.shape[1:])), x, 0, 0
        )

    def run() -> list[Array]:
        stacks = map(lengthened, operands[len(whole) :])
        return list(lax.scan_p.bind(*whole, *stacks, length=longer, **params))

    types = jax.eval_shape(run)
    carries = sum(x.ndim == seen.ndim for x, seen in zip(types, body.out_avals, strict=True))

    def skip() -> list[Array]:
        return [*whole[len(whole) - carries :], *map(jnp.zeros_like, types[carries:])]

    results = lax.cond(as_int32(jax.core.min_dim(length, 1)) > 0, run, skip)
    return [*results[:carries], *(lax.slice_in_dim(y, 0, length) for y in results[carries:])]


@rule("rng_bit_generator")
def _random_bits(key: Array, *, shape: Any, dtype: Any, algorithm: Any, **_: Any) -> Any:
    """Philox 4x32, with the key and the counter that XLA's CPU makes of the state."""
    if algorithm == lax.RandomAlgorithm.RNG_THREE_FRY:
        raise Unsupported("with RNG_THREE_FRY its shape must be static")
    words = lax.bitcast_convert_type(key, np.uint32).reshape(4)
    is_wide = np.dtype(dtype) == np.uint64
    count = math.prod(shape) * (2 if is_wide else 1)
    blocks = (count + 3) // 4
    counter = [words[2], words[3], words[0], words[1]]
    block = _philox(_plus(counter, lax.iota(np.uint32, blocks)), [words[0], words[1]])
    bits = jnp.take(jnp.stack(block, 1).reshape(-1), lax.iota(np.int32, count), mode="clip")
    if is_wide:
        bits = lax.bitcast_convert_type(bits.reshape(count // 2, 2), np.uint64)
    state = jnp.stack([words[0], words[1], *_plus(counter, jnp.uint32(blocks))[:2]])
    new_key = (
        state
        if key.dtype == np.uint32
        else lax.bitcast_convert_type(state.reshape(2, 2), key.dtype)
    )
    return new_key, bits.reshape(shape).astype(dtype)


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
