"""Fourier transforms as products with small matrices of roots of unity, or a step at a time."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler.ir.fft_calls import Transform
from iree.jax.lowering.primitives import fourier
from iree.jax.lowering.primitives.registry import Rules

rule = Rules()

# A longer line is taken for a matrix, unless its length is prime.
_LARGEST_RADIX = 16


@rule("fft")
def _lines(*planes: Array, transform: Transform) -> list[Array]:
    """What `fourier.lines_p` does."""
    x = lax.complex(planes[0], jnp.zeros_like(planes[0]) if transform.from_real else planes[1])
    x, length = x if transform.from_rows else x.mT, transform.length
    if transform.to_real:
        x = fourier.with_mirror_image(x, 2 * length).conj()
    x = _of_rows(x)[..., : length + 1] if transform.from_real else _of_rows(x)
    if transform.turns:
        x *= _roots(x.shape[1], length, x.shape[1] * length, x)
    x = x if transform.to_rows else x.mT
    return [part / transform.divisor for part in (x.real, x.imag)[: 2 - transform.to_real]]


@rule("radix_two")
def _radix_two(x: Array, roots: Array, length: Array) -> Array:
    """What `fourier.radix_two_p` does."""
    places = lax.iota(np.int32, x.shape[-1])

    def step(level: Array, y: Array) -> Array:
        start = places >> (level + 1) << level
        first = start + (places & ((1 << level) - 1))
        a, b = (jnp.take(y, i, -1, mode="clip") for i in (first, first + length // 2))
        return jnp.where(places >> level & 1, (a - b) * jnp.take(roots, start, mode="clip"), a + b)

    result: Array = lax.fori_loop(np.int32(0), 31 - lax.clz(length), step, x)
    return result


def _of_rows(x: Array) -> Array:
    *batch, size = x.shape
    radix = next((n for n in range(min(size, _LARGEST_RADIX), 1, -1) if size % n == 0), None)
    radix = radix or next((n for n in range(2, size) if size % n == 0), size)
    matrix = _roots(radix, radix, radix, x)
    if radix == size:
        return x @ matrix
    rest = size // radix
    half = jnp.einsum("...jr,jk->...kr", x.reshape(*batch, radix, rest), matrix)
    return _of_rows(half * _roots(radix, rest, size, x)).mT.reshape(x.shape)


def _roots(rows: int, columns: int, order: int, like: Array) -> Array:
    """exp(-2 pi i row column / order)."""
    exponents = lax.iota(np.int32, rows)[:, None] * lax.iota(np.int32, columns)
    return fourier.roots_of_unity(exponents % order, order, like.dtype)
