"""Fourier transforms of any length, in O(n log n). IREE's own takes only real powers of two."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.export import is_symbolic_dim
from jax.extend import core
from jaxlib.mlir import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir.fft_calls import FFT_CALL, TRANSFORM, Transform
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import Variable, each, loop, while_
from iree.jax.compiler.kernels.values import as_index
from iree.jax.compiler.templates.fft_passes import radices
from iree.jax.lowering.jax_ir import custom_call
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.registry import Rules, at_most
from iree.jax.lowering.primitives.sizes import as_int32

rule = Rules()

lines_p = core.Primitive("iree_jax_fft")
lines_p.multiple_results = True
lines_p.def_abstract_eval(
    lambda plane, *_, transform: [
        ShapedArray(shape, plane.dtype) for shape in transform.result_shapes(plane.shape)
    ]
)

# Transforms as many of each row's first elements as its last operand says, a power of two.
radix_two_p = core.Primitive("iree_jax_radix_two")
radix_two_p.def_abstract_eval(lambda x, roots, length: x)

# The kernel's vectors span lines, so it wants this many.
_FEWEST_LINES = 8
# A vector's worth of lines of this length takes half of a second-level cache of 1 MB.
_LONGEST_LINE = 2**12
# Up to this length, even a single line is not worth the two kernels of the four-step method.
# A loop of real transforms of 128 points takes 1.5 times as long without that method.
_LONGEST_LONE_LINE = 32
_WIDTHS = (16, 4)
_SQUARES_AT_ONCE = 2**10


def lower(ctx: Any, *planes: Any, transform: Transform) -> Any:
    return custom_call(ctx, FFT_CALL, planes, {TRANSFORM: ir.StringAttr.get(transform.serialize())})


@rule("fft")
def _fft(x: Array, *, fft_type: lax.FftType, fft_lengths: Sequence[int]) -> Array:
    kinds, size = lax.FftType, fft_lengths[-1]
    if not x.size or not size:
        sizes = {kinds.RFFT: size // 2 + 1, kinds.IRFFT: size}
        dtype = x.real.dtype if fft_type == kinds.IRFFT else jnp.result_type(x, 1j)
        return jnp.zeros((*x.shape[:-1], sizes.get(fft_type, size)), dtype)
    along = _inverse if fft_type in (kinds.IFFT, kinds.IRFFT) else _transform
    if fft_type != kinds.IRFFT:
        x = _from_real(x) if fft_type == kinds.RFFT else along(x)
    for axis in range(-len(fft_lengths), -1):
        x = along(x, axis)
    return _to_real(x, size) if fft_type == kinds.IRFFT else x


def _from_real(x: Array) -> Array:
    """The first half of the spectrum of each row."""
    *batch, size = x.shape
    if not _can_be_halved(math.prod(batch), size):
        if _is_worth_halving(x.size, size):
            return _from_pairs(x)
        return _transform(lax.complex(x, jnp.zeros_like(x)))[..., : size // 2 + 1]
    transform = Transform(size // 2, from_rows=True, to_rows=True, from_real=True)
    return _by_kernel(x.reshape(1, math.prod(batch), size), transform).reshape(
        *batch, size // 2 + 1
    )


def _to_real(x: Array, size: Any) -> Array:
    """The inverse of `_from_real`."""
    *batch, half = x.shape
    if not _can_be_halved(math.prod(batch), size):
        if _is_worth_halving(math.prod(batch) * size, size):
            return _to_pairs(x)
        return _inverse(with_mirror_image(x, size)).real
    transform = Transform(size // 2, from_rows=True, to_rows=True, to_real=True, divisor=size)
    return _by_kernel(x.reshape(1, math.prod(batch), half), transform).reshape(*batch, size)


def _from_pairs(x: Array) -> Array:
    """As `_from_real`, by a transform of each row's pairs, taken as complex numbers."""
    pairs = x.reshape(*x.shape[:-1], x.shape[-1] // 2, 2)
    z = _transform(lax.complex(*(lax.index_in_dim(pairs, i, x.ndim, False) for i in (0, 1))))
    first = z[..., :1]
    low, high = (
        lax.complex(y, jnp.zeros_like(y)) for y in _sum_and_difference(first.real, first.imag)
    )
    return jnp.concatenate([low, _twisted(z[..., 1:], is_inverse=False), high], -1)


def _to_pairs(x: Array) -> Array:
    """The inverse of `_from_pairs`."""
    first = lax.complex(*_sum_and_difference(x[..., :1].real / 2, x[..., -1:].real / 2))
    z = _inverse(jnp.concatenate([first, _twisted(x[..., 1:-1], is_inverse=True)], -1))
    pairs = jnp.concatenate([z.real[..., None], z.imag[..., None]], -1)
    return pairs.reshape(*z.shape[:-1], 2 * z.shape[-1])


def _twisted(inner: Array, is_inverse: bool) -> Array:
    """Turns the spectrum of a signal's pairs into its own, or back, but for the ends of each."""
    half = inner.shape[-1] + 1
    even, odd = _sum_and_difference(inner, jnp.flip(inner, -1).conj())
    root = roots_of_unity(jnp.arange(1, half, dtype=np.int32), 2 * half, inner.dtype)
    twist = lax.complex(root.imag, root.real if is_inverse else -root.real)
    return _scaled(even + twist * odd, 2)


def _sum_and_difference(a: Array, b: Array) -> tuple[Array, Array]:
    return a + b, a - b


def _is_worth_halving(elements: Any, size: Any) -> bool:
    is_even = not is_symbolic_dim(size) and size % 2 == 0 and size > 2
    return is_even and not at_most(elements, choices.FEWEST_HALVED_POINTS - 1)


def _can_be_halved(lines: Any, size: Any) -> bool:
    return _is_smooth(size) and size % 2 == 0 and _fits_kernel(lines, size // 2)


def _is_smooth(size: Any) -> bool:
    return not is_symbolic_dim(size) and radices(size) is not None


def _fits_kernel(lines: Any, size: int) -> bool:
    is_few = at_most(lines, _FEWEST_LINES - 1)
    return size <= (_LONGEST_LONE_LINE if is_few else _LONGEST_LINE) or radices(size) == [size]


def with_mirror_image(x: Array, size: Any) -> Array:
    """The whole spectrum of a real signal, from its first half."""
    if not is_symbolic_dim(size):
        return jnp.concatenate([x, jnp.flip(x[..., 1 : (size + 1) // 2], -1).conj()], -1)
    # JAX cannot prove that such a slice fits a symbolic size.
    places = jnp.arange(size, dtype=np.int32)
    whole = jnp.take(x, jnp.minimum(places, size - places), -1, mode="clip")
    return jnp.where(places <= size // 2, whole, whole.conj())


def _inverse(x: Array, axis: int = -1) -> Array:
    """Swapping the planes before and after a transform inverts it, and computes nothing."""
    swapped = _transform(lax.complex(x.imag, x.real), axis, x.shape[axis])
    return lax.complex(swapped.imag, swapped.real)


def _scaled(x: Array, divisor: Any) -> Array:
    return lax.complex(x.real / divisor, x.imag / divisor)


def _transform(x: Array, axis: int = -1, divisor: Any = 1) -> Array:
    """The forward transform along an axis, which counts from the end, over a divisor."""
    count, size, columns = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis:][1:])
    if size == 1:
        return x
    if not _is_smooth(size):
        method = _bluestein_of_symbolic_length if is_symbolic_dim(size) else _bluestein
        spectrum = method(x.swapaxes(axis, -1)).swapaxes(axis, -1)
        return spectrum if divisor == 1 else _scaled(spectrum, divisor)
    if not at_most(columns, _FEWEST_LINES - 1) and size <= _LONGEST_LINE:
        transform = Transform(size, divisor=divisor)
        return _by_kernel(x.reshape(count, size, columns), transform).reshape(x.shape)
    if columns == 1:
        return _along_rows(x.reshape(count, size), divisor).reshape(x.shape)
    rows = x.reshape(count, size, columns).mT.reshape(count * columns, size)
    return _along_rows(rows, divisor).reshape(count, columns, size).mT.reshape(x.shape)


def _along_rows(x: Array, divisor: int) -> Array:
    count, size = x.shape
    if _fits_kernel(count, size):
        transform = Transform(size, from_rows=True, to_rows=True, divisor=divisor)
        return _by_kernel(x.reshape(1, count, size), transform).reshape(x.shape)
    # The four-step method: a row is a matrix, which is transformed along both of its axes.
    height = max(d for d in range(1, min(math.isqrt(size), _LONGEST_LINE) + 1) if size % d == 0)
    width = size // height
    half = _by_kernel(x.reshape(count, height, width), Transform(height, turns=True))
    if width <= _LONGEST_LINE:
        return _by_kernel(half, Transform(width, from_rows=True, divisor=divisor)).reshape(x.shape)
    whole = _along_rows(half.reshape(count * height, width), divisor)
    return whole.reshape(half.shape).mT.reshape(x.shape)


def _by_kernel(x: Array, transform: Transform) -> Array:
    planes = lines_p.bind(*([x] if transform.from_real else [x.real, x.imag]), transform=transform)
    result: Array = planes[0] if transform.to_real else lax.complex(*planes)
    return result


def roots_of_unity(exponents: Array, order: Any, dtype: Any) -> Array:
    """exp(-2 pi i exponents / order). The angle is reduced exactly, in integers."""
    real = np.finfo(dtype).dtype
    order = order if isinstance(order, int) else jnp.int32(order)
    period = order if isinstance(order, int) else order.astype(real)
    quadrant = jnp.round(exponents.astype(real) * (4 / period)).astype(np.int32)
    angle = (4 * exponents - quadrant * order).astype(real) * (math.pi / 2 / period)
    sin, cos, is_odd = lax.sin(angle), lax.cos(angle), quadrant & 1 == 1
    sin, cos = jnp.where(is_odd, cos, sin), jnp.where(is_odd, -sin, cos)
    return lax.complex(jnp.where(quadrant & 2, -cos, cos), jnp.where(quadrant & 2, sin, -sin))


def _bluestein(x: Array) -> Array:
    """A transform of any length, as a convolution with a chirp of a convenient length."""
    size = x.shape[-1]
    padded = min(odd << ((2 * size - 2) // odd).bit_length() for odd in (1, 3, 5, 9, 15))
    chirp = _chirp(size, x.dtype)
    gap = jnp.zeros(padded - 2 * size + 1, x.dtype)
    response = _transform(jnp.concatenate([chirp, gap, jnp.flip(chirp[1:])]).conj())
    spectrum = _transform(jnp.pad(x * chirp, [(0, 0)] * (x.ndim - 1) + [(0, padded - size)]))
    return _inverse(spectrum * response)[..., :size] * chirp


def _bluestein_of_symbolic_length(x: Array) -> Array:
    """The convolution's length is a power of two, which no shape can be. Arrays leave room."""
    size = x.shape[-1]
    padded = 1 << (32 - lax.clz(as_int32(4 * size) // 2 - 2))
    roots = roots_of_unity(lax.iota(np.int32, 2 * size), padded, x.dtype)

    def transform(y: Array) -> Array:
        result: Array = radix_two_p.bind(y, roots, padded)
        return result

    chirp, places = _chirp(size, x.dtype), lax.iota(np.int32, 4 * size)
    distances = jnp.minimum(places, padded - places)
    wrapped = jnp.where(distances < size, jnp.take(chirp, distances, mode="clip").conj(), 0)
    spectrum = transform(jnp.pad(x * chirp, [(0, 0)] * (x.ndim - 1) + [(0, 3 * size)]))
    convolved = transform((spectrum * transform(wrapped)).conj())[..., :size].conj()
    return _scaled(convolved, padded.astype(x.real.dtype)) * chirp


def _chirp(size: Any, dtype: Any) -> Array:
    """Its exponents are squares modulo its period, which are kept from overflowing."""

    def squares(result: statements.Array) -> None:
        first, period = statements.workgroup() * _SQUARES_AT_ONCE, 2 * result.shape[0]
        wide, modulus = (
            values.convert(values.constant(x), np.dtype(np.int64)) for x in (first, period)
        )
        square = Variable(as_index(wide * wide % modulus))
        with loop(first, values.minimum(first + _SQUARES_AT_ONCE, result.shape[0])) as k:
            result[k] = square.value
            square.value = (square.value + 2 * k + 1) % period

    parts = (size + _SQUARES_AT_ONCE - 1) // _SQUARES_AT_ONCE
    return roots_of_unity(call(squares, [], [((size,), np.int32)], parts=parts)[0], 2 * size, dtype)


@rule("radix_two")
def _by_stockham(x: Array, roots: Array, length: Array) -> Array:
    outputs = [(x.shape[-1:], x.dtype), ((2, x.shape[-1]), x.dtype)]
    return call(_radix_two, [x], outputs, batch=x.shape[:-1], shared=[roots, length[None]])[0]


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
