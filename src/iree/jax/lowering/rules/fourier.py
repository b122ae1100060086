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
from iree.jax.compiler.kernels.statements import Variable, each, loop
from iree.jax.compiler.kernels.values import Complex, Number
from iree.jax.lowering.elementwise import trigonometric
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.rules.registry import Rules, Unsupported, is_complex

rule = Rules()

_RADICES = (4, 2, 3, 5, 7)
_WIDTHS = (16, 4)


@rule("fft")
def _fft(x: Array, *, fft_type: lax.FftType, fft_lengths: Sequence[int]) -> Array:
    if any(map(is_symbolic_dim, fft_lengths)):
        raise Unsupported("the length of a transform must be static")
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
        mirrored = jnp.flip(x[..., 1 : (size + 1) // 2], -1).conj()
        return _transform(jnp.concatenate([x, mirrored], -1)).real / math.prod(fft_lengths)
    return _scaled(x.conj(), math.prod(fft_lengths)) if is_inverse else x


def _scaled(x: Array, divisor: int) -> Array:
    return lax.complex(x.real / divisor, x.imag / divisor)


def _transform(x: Array) -> Array:
    """The forward transform along the last axis."""
    size = x.shape[-1]
    if size == 1:
        return x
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


def _roots(exponents: Array, order: int, dtype: Any) -> Array:
    """exp(-2 pi i exponents / order). The angle is reduced exactly, in integers."""
    real = np.finfo(dtype).dtype
    quadrant = jnp.round(exponents.astype(real) * (4 / order)).astype(np.int32)
    angle = (4 * exponents - quadrant * order).astype(real) * (math.pi / 2 / order)
    sin, cos = trigonometric.from_quadrant(quadrant, angle)
    return lax.complex(cos, -sin)


def _bluestein(x: Array) -> Array:
    """A transform of any length, as a convolution with a chirp of a convenient length."""
    size = x.shape[-1]
    padded = min(odd << ((2 * size - 2) // odd).bit_length() for odd in (1, 3, 5, 9, 15))

    def squares(result: statements.Array) -> None:
        square = Variable(0)  # Modulo the chirp's period, so that it cannot overflow.
        with loop(0, size) as k:
            result[k] = square.value
            square.value = (square.value + 2 * k + 1) % (2 * size)

    chirp = _roots(call(squares, [], [((size,), np.int32)])[0], 2 * size, x.dtype)
    gap = jnp.zeros(padded - 2 * size + 1, x.dtype)
    response = _transform(jnp.concatenate([chirp, gap, jnp.flip(chirp[1:])]).conj())
    spectrum = _transform(jnp.pad(x * chirp, [(0, 0)] * (x.ndim - 1) + [(0, padded - size)]))
    return _scaled(_transform((spectrum * response).conj())[..., :size].conj(), padded) * chirp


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
        with loop(0, count) as turn:
            source, target = work[(turn + side) % 2], work[(turn + side + 1) % 2]
            span, groups = done.value * width, size // radix // done.value
            with loop(0, groups) as group:
                twiddles = [roots[group * done.value * k] for k in range(1, radix)]
                for j in each(0, span, _WIDTHS):
                    first, *rest = _butterfly(
                        [source[j + (group + groups * k) * span] for k in range(radix)]
                    )
                    target[j + group * radix * span] = first
                    for k, (value, twiddle) in enumerate(zip(rest, twiddles, strict=True), 1):
                        target[j + (group * radix + k) * span] = value * twiddle
            done.value *= radix
        side = (side + count) % 2
    return side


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
