"""Fourier transforms of any length, in O(n log n). IREE's own takes only real powers of two."""

import cmath
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim

from iree.jax.compiler.kernels import statements
from iree.jax.compiler.kernels.statements import Variable, each, loop, while_
from iree.jax.compiler.kernels.values import Complex, Number, as_index
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.math import trigonometric
from iree.jax.lowering.primitives.registry import Rules, is_complex

rule = Rules()

_RADICES = (4, 2, 3, 5, 7)
_WIDTHS = (16, 4)


@rule("fft")
def _fft(x: Array, *, fft_type: lax.FftType, fft_lengths: Sequence[int]) -> Array:
    kinds, size = lax.FftType, fft_lengths[-1]
    is_inverse = fft_type in (kinds.IFFT, kinds.IRFFT)
    if not x.size or not size:
        sizes = {kinds.RFFT: size // 2 + 1, kinds.IRFFT: size}
        dtype = x.real.dtype if fft_type == kinds.IRFFT else jnp.result_type(x, 1j)
        return jnp.zeros((*x.shape[:-1], sizes.get(fft_type, size)), dtype)
    x = x if is_complex(x) else lax.complex(x, jnp.zeros_like(x))
    x = x.conj() if is_inverse else x
    if fft_type != kinds.IRFFT:
        x = _transform(x)[..., : size // 2 + 1 if fft_type == kinds.RFFT else size]
    for axis in range(-len(fft_lengths), -1):
        x = _transform(x.swapaxes(axis, -1)).swapaxes(axis, -1)
    if fft_type == kinds.IRFFT:
        return _transform(_with_mirror_image(x, size)).real / math.prod(fft_lengths)
    return _scaled(x.conj(), math.prod(fft_lengths)) if is_inverse else x


def _with_mirror_image(x: Array, size: Any) -> Array:
    """The whole spectrum of a real signal, from its first half."""
    places = lax.iota(np.int32, size)
    whole = jnp.take(x, jnp.minimum(places, size - places), -1, mode="clip")
    return jnp.where(places <= size // 2, whole, whole.conj())


def _scaled(x: Array, divisor: Any) -> Array:
    return lax.complex(x.real / divisor, x.imag / divisor)


def _transform(x: Array) -> Array:
    """The forward transform along the last axis."""
    size = x.shape[-1]
    if size == 1:
        return x
    if is_symbolic_dim(size):
        return _bluestein_of_symbolic_length(x)
    if _factors(size) is None:
        return _bluestein(x)
    # As a matrix, both halves of the work run down columns, so vectors span adjacent columns.
    rows = max(d for d in range(1, math.isqrt(size) + 1) if size % d == 0)
    columns = size // rows
    exponents = lax.iota(np.int32, columns)[:, None] * lax.iota(np.int32, rows)
    tables = [_roots(lax.iota(np.int32, n), n, x.dtype) for n in (rows, columns)]
    result, _ = call(
        _four_step,
        [x],
        [((size,), x.dtype), ((2, size), x.dtype)],
        batch=x.shape[:-1],
        shared=[*tables, _roots(exponents, size, x.dtype)],
    )
    return result


def _factors(size: int) -> dict[int, int] | None:
    """How often each radix divides `size`, or None if a larger prime does."""
    counts: dict[int, int] = {}
    for radix in _RADICES:
        while size % radix == 0:
            size //= radix
            counts[radix] = counts.get(radix, 0) + 1
    return counts if size == 1 else None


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
    padded = 1 << (32 - lax.clz(jnp.int32(2 * size - 2)))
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
    """Transforms as many of the first elements as `length` says, and leaves the rest undefined."""
    x, roots, length, result, work = arrays
    size, side, done = as_index(length[0]), Variable(0), Variable(1)
    for j in each(0, size, _WIDTHS):
        work[0, j] = x[j]
    with while_(lambda: done.value < size):
        _pass(work[side.value], work[1 - side.value], roots, size, 2, done.value, 1)
        side.value, done.value = 1 - side.value, 2 * done.value
    for j in each(0, size, _WIDTHS):
        result[j] = work[side.value, j]


def _four_step(*arrays: statements.Array) -> None:
    x, row_roots, column_roots, twiddles, result, work = arrays
    columns, rows = twiddles.shape
    for j in each(0, rows * columns, _WIDTHS):
        work[0, j] = x[j]
    side = _down_columns(work, 0, row_roots)
    done, turned = work[side].reshape(rows, columns), work[1 - side].reshape(columns, rows)
    with loop(0, columns) as j:
        with loop(0, rows) as i:
            turned[j, i] = done[i, j]
        for i in each(0, rows, _WIDTHS):
            turned[j, i] *= twiddles[j, i]
    side = _down_columns(work, 1 - side, column_roots)
    for j in each(0, rows * columns, _WIDTHS):
        result[j] = work[side, j]


def _down_columns(work: statements.Array, side: int, roots: statements.Array) -> int:
    """Stockham's passes, back and forth between the two sides of `work`. Returns the last side."""
    size, width = roots.shape[0], work.shape[1] // roots.shape[0]
    done = Variable(1)  # The product of the radices so far.
    for radix, count in (_factors(size) or {}).items():
        with loop(0, count) as iteration:
            source, target = work[(iteration + side) % 2], work[(iteration + side + 1) % 2]
            _pass(source, target, roots, size, radix, done.value, width)
            done.value *= radix
        side = (side + count) % 2
    return side


def _pass(
    source: statements.Array,
    target: statements.Array,
    roots: statements.Array,
    size: Number,
    radix: int,
    done: Number,
    width: int,
) -> None:
    span, groups = done * width, size // radix // done
    with loop(0, groups) as group:
        twiddles = [roots[group * done * k] for k in range(1, radix)]
        for j in each(0, span, _WIDTHS):
            first, *rest = _butterfly(
                [source[j + (group + groups * k) * span] for k in range(radix)]
            )
            target[j + group * radix * span] = first
            for k, (value, twiddle) in enumerate(zip(rest, twiddles, strict=True), 1):
                target[j + (group * radix + k) * span] = value * twiddle


def _butterfly(x: Sequence[Number]) -> list[Number]:
    """The transform of a few values. Terms k and n - k share their cosines and sines."""
    n, pairs = len(x), range(1, (len(x) + 1) // 2)
    sums, differences = ({k: x[k] + x[n - k] for k in pairs}, {k: x[k] - x[n - k] for k in pairs})
    results = {}
    for j in range(n // 2 + 1):
        roots = {k: cmath.exp(2j * math.pi * j * k / n) for k in range(n)}
        even = _combine(
            [(x[0], 1.0), *((sums[k], roots[k].real) for k in pairs)]
            + [(x[n // 2], roots[n // 2].real)] * (n % 2 == 0)
        )
        results[j] = even
        if j in pairs:
            odd = _combine([(differences[k], roots[k].imag) for k in pairs])
            turned = Complex(odd.imag, -odd.real)
            results[j], results[n - j] = even + turned, even - turned
    return [results[j] for j in range(n)]


def _combine(terms: Sequence[tuple[Number, float]]) -> Number:
    first, *rest = (value * weight for value, weight in terms if abs(weight) > 1e-9)
    return sum(rest, first)
