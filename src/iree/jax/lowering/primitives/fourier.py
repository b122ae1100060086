"""Fourier transforms of any length, in O(n log n). IREE's own takes only real powers of two."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim
from jax.extend import core

from iree.jax.compiler.kernels import statements
from iree.jax.compiler.kernels.statements import Variable, each, loop, while_
from iree.jax.compiler.kernels.values import as_index
from iree.jax.compiler.templates.fft_kernel import FFT_CALL, radices
from iree.jax.lowering.jax_ir import custom_call
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.math import trigonometric
from iree.jax.lowering.primitives.registry import Rules, at_most, is_complex
from iree.jax.lowering.primitives.sizes import as_int32

rule = Rules()

columns_p = core.Primitive("iree_jax_fft")
columns_p.multiple_results = True
columns_p.def_abstract_eval(lambda *parts: parts)

# The kernel's vectors span columns, so it wants this many.
_FEWEST_COLUMNS = 8
# It has a table of this many roots, and a few columns of this length fit the cache.
_LONGEST_COLUMN = 2**11
_WIDTHS = (16, 4)


def lower(ctx: Any, *parts: Any) -> Any:
    return custom_call(ctx, FFT_CALL, list(parts), {})


@rule("fft")
def _fft(x: Array, *, fft_type: lax.FftType, fft_lengths: Sequence[int]) -> Array:
    kinds, size = lax.FftType, fft_lengths[-1]
    is_inverse = fft_type in (kinds.IFFT, kinds.IRFFT)
    if not x.size or not size:
        sizes = {kinds.RFFT: size // 2 + 1, kinds.IRFFT: size}
        dtype = x.real.dtype if fft_type == kinds.IRFFT else jnp.result_type(x, 1j)
        return jnp.zeros((*x.shape[:-1], sizes.get(fft_type, size)), dtype)
    x = x if is_complex(x) else lax.complex(x, jnp.zeros_like(x))
    x = _swapped(x) if is_inverse else x
    if fft_type != kinds.IRFFT:
        x = _transform(x)[..., : size // 2 + 1 if fft_type == kinds.RFFT else size]
    for axis in range(-len(fft_lengths), -1):
        x = _transform(x, axis)
    if fft_type == kinds.IRFFT:
        return _transform(_swapped(_with_mirror_image(_swapped(x), size))).imag / math.prod(
            fft_lengths
        )
    return _scaled(_swapped(x), math.prod(fft_lengths)) if is_inverse else x


def _swapped(x: Array) -> Array:
    """Before and after a transform, it makes that the inverse one, and it computes nothing."""
    return lax.complex(x.imag, x.real)


def _with_mirror_image(x: Array, size: Any) -> Array:
    """The whole spectrum of a real signal, from its first half."""
    places = lax.iota(np.int32, size)
    whole = jnp.take(x, jnp.minimum(places, size - places), -1, mode="clip")
    return jnp.where(places <= size // 2, whole, whole.conj())


def _scaled(x: Array, divisor: Any) -> Array:
    return lax.complex(x.real / divisor, x.imag / divisor)


def _transform(x: Array, axis: int = -1) -> Array:
    """The forward transform along an axis, which counts from the end."""
    size = x.shape[axis]
    if size == 1:
        return x
    if is_symbolic_dim(size) or radices(size) is None:
        method = _bluestein_of_symbolic_length if is_symbolic_dim(size) else _bluestein
        return method(x.swapaxes(axis, -1)).swapaxes(axis, -1)
    shape = math.prod(x.shape[:axis]), size, math.prod(x.shape[axis:][1:])
    return _down_columns(x.reshape(shape)).reshape(x.shape)


def _down_columns(x: Array) -> Array:
    """Of a stack of matrices, which it first rearranges if they have too few columns."""
    count, size, columns = x.shape
    if size <= _LONGEST_COLUMN:
        if not at_most(columns, _FEWEST_COLUMNS - 1):
            return _by_kernel(x)
        if not at_most(count * columns, _FEWEST_COLUMNS - 1):
            side_by_side = x.swapaxes(0, 1).reshape(1, size, count * columns)
            return _by_kernel(side_by_side).reshape(size, count, columns).swapaxes(0, 1)
        if size < _FEWEST_COLUMNS**2:
            return _by_kernel(x)
    # The four-step method: a column is a matrix, which is transformed along both of its axes.
    rows = max(d for d in range(1, math.isqrt(size) + 1) if size % d == 0)
    width = size // rows
    half = _down_columns(x.reshape(count, rows, width * columns))
    twiddles = _roots(lax.iota(np.int32, rows)[:, None] * lax.iota(np.int32, width), size, x.dtype)
    turned = (half.reshape(count, rows, width, columns) * twiddles[None, :, :, None]).swapaxes(1, 2)
    return _down_columns(turned.reshape(count, width, rows * columns)).reshape(x.shape)


def _by_kernel(x: Array) -> Array:
    return lax.complex(*columns_p.bind(x.real, x.imag))


def _roots(exponents: Array, order: Any, dtype: Any) -> Array:
    """exp(-2 pi i exponents / order). The angle is reduced exactly, in integers."""
    real = np.finfo(dtype).dtype
    order = order if isinstance(order, int) else jnp.int32(order)
    period = order if isinstance(order, int) else order.astype(real)
    quadrant = jnp.round(exponents.astype(real) * (4 / period)).astype(np.int32)
    angle = (4 * exponents - quadrant * order).astype(real) * (math.pi / 2 / period)
    sin, cos = trigonometric.from_quadrant(quadrant, angle)
    return lax.complex(cos, -sin)


def _bluestein(x: Array) -> Array:
    """A transform of any length, as a convolution with a chirp of a convenient length."""
    size = x.shape[-1]
    padded = min(odd << ((2 * size - 2) // odd).bit_length() for odd in (1, 3, 5, 9, 15))
    chirp = _chirp(size, x.dtype)
    gap = jnp.zeros(padded - 2 * size + 1, x.dtype)
    response = _transform(jnp.concatenate([chirp, gap, jnp.flip(chirp[1:])]).conj())
    spectrum = _transform(jnp.pad(x * chirp, [(0, 0)] * (x.ndim - 1) + [(0, padded - size)]))
    return _scaled(_transform((spectrum * response).conj())[..., :size].conj(), padded) * chirp


def _bluestein_of_symbolic_length(x: Array) -> Array:
    """The convolution's length is a power of two, which no shape can be. Arrays leave room."""
    size = x.shape[-1]
    padded = 1 << (32 - lax.clz(as_int32(4 * size) // 2 - 2))
    roots = _roots(lax.iota(np.int32, 2 * size), padded, x.dtype)

    def transform(y: Array) -> Array:
        outputs = [((4 * size,), y.dtype), ((2, 4 * size), y.dtype)]
        return call(_radix_two, [y], outputs, batch=y.shape[:-1], shared=[roots, padded[None]])[0]

    chirp, places = _chirp(size, x.dtype), lax.iota(np.int32, 4 * size)
    distances = jnp.minimum(places, padded - places)
    wrapped = jnp.where(distances < size, jnp.take(chirp, distances, mode="clip").conj(), 0)
    spectrum = transform(jnp.pad(x * chirp, [(0, 0)] * (x.ndim - 1) + [(0, 3 * size)]))
    convolved = transform((spectrum * transform(wrapped)).conj())[..., :size].conj()
    return _scaled(convolved, padded.astype(x.real.dtype)) * chirp


def _chirp(size: Any, dtype: Any) -> Array:
    def squares(result: statements.Array) -> None:
        square = Variable(0)  # Modulo the chirp's period, so that it cannot overflow.
        with loop(0, result.shape[0]) as k:
            result[k] = square.value
            square.value = (square.value + 2 * k + 1) % (2 * result.shape[0])

    return _roots(call(squares, [], [((size,), np.int32)])[0], 2 * size, dtype)


def _radix_two(*arrays: statements.Array) -> None:
    """Stockham's method, on the first `length` elements. The rest are undefined."""
    x, roots, length, result, work = arrays
    size, side, done = as_index(length[0]), Variable(0), Variable(1)
    for j in each(0, size, _WIDTHS):
        work[0, j] = x[j]
    with while_(lambda: done.value < size):
        source, target, groups = work[side.value], work[1 - side.value], size // 2 // done.value
        with loop(0, groups) as group:
            start = group * done.value
            for j in each(0, done.value, _WIDTHS):
                a, b = source[j + start], source[j + (start + size // 2)]
                target[j + 2 * start] = a + b
                target[j + (2 * start + done.value)] = (a - b) * roots[start]
        side.value, done.value = 1 - side.value, 2 * done.value
    for j in each(0, size, _WIDTHS):
        result[j] = work[side.value, j]
