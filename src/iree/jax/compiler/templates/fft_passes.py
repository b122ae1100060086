"""The arithmetic of Fourier transforms, in place, on vectors that span several transforms.

The method is Cooley and Tukey's decimation in time.
"""

import collections
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import Array, Variable, loop
from iree.jax.compiler.kernels.values import Complex, Lanes, Number, multiply_add

# Up to this radix, a butterfly is written out. A larger one is a loop of quadratic time.
LARGEST_UNROLLED = 8
# The pairs of results that the loop sums at once. They take 12 of at least 16 registers.
_PAIRS_AT_ONCE = 3


@dataclass(frozen=True)
class Points:
    """Complex points in scratch memory. Each has a vector of real and one of imaginary parts."""

    vectors: Array
    lanes: int

    def __getitem__(self, point: Number) -> Complex:
        return Complex(self.read(2 * point), self.read(2 * point + 1))

    def __setitem__(self, point: Number, number: Complex) -> None:
        self.write(2 * point, number.real)
        self.write(2 * point + 1, number.imag)

    def read(self, vector: Number) -> Number:
        return self.vectors[vector, Lanes.of(0, self.lanes)]

    def write(self, vector: Number, value: Number) -> None:
        self.vectors[vector, Lanes.of(0, self.lanes)] = value


def radices(length: int) -> list[int] | None:
    """The radix of each pass, or None if the length has a prime factor that is too large."""
    twos = (length & -length).bit_length() - 1
    found, length = [2 ** (twos % 3)] * (twos % 3 > 0) + [8] * (twos // 3), length >> twos
    for radix in range(3, choices.LARGEST_FFT_RADIX + 1, 2):
        while length % radix == 0:
            length //= radix
            found.append(radix)
    return found if length == 1 else None


def points_needed(length: int) -> int:
    """How many points of scratch memory a transform takes.

    A large radix keeps its terms after the transform's own, and a real spectrum has one more.
    """
    return length + max([1, *(x for x in radices(length) or [] if x > LARGEST_UNROLLED)])


def places(length: int) -> NDArray[np.int32]:
    """The point at which `transform` expects each element: that with its digits reversed."""
    return np.arange(length, dtype=np.int32).reshape((radices(length) or [])[::-1]).T.ravel()


def roots_of_unity(exponents: NDArray[np.integer], order: int) -> NDArray[np.complex128]:
    """exp(-2 pi i exponents / order). Whole quarters of the circle are taken out first, exactly."""
    quarters, rest = np.divmod(4 * exponents + order // 2, order)
    near_one = np.exp((rest - order // 2) * (-0.5j * np.pi / order))
    return np.asarray(near_one * np.array([1, -1j, -1, 1j])[quarters % 4])


def transform(x: Points, roots: Array) -> None:
    """Turns elements at their `places` into their spectrum. `roots` has all of that order."""
    length = roots.shape[0]
    passes, done = radices(length) or [], 1
    if passes and passes[0] <= LARGEST_UNROLLED:
        done = passes.pop(0)
        with loop(0, length, done) as start:
            for k, total in enumerate(_butterfly([x[start + k] for k in range(done)])):
                x[start + k] = total
    for radix, count in collections.Counter(passes).items():
        combine = _combine_few if radix <= LARGEST_UNROLLED else _combine_many
        with statements.scope():
            part = Variable(done)  # The length of the transforms that are finished.
            with loop(0, count):
                groups = length // radix // part.value
                with statements.loops([groups, part.value]) as (group, place):
                    start = group * radix * part.value + place
                    combine(x, roots, radix, start, part.value, place * groups)
                part.value *= radix
        done *= radix**count


def split_spectrum(x: Points, twists: Array, length: int) -> None:
    """Turns the spectrum of a real signal's pairs, taken as complex numbers, into its own."""
    x[length] = x[0]
    with loop(0, length // 2 + 1) as k:
        x[k], x[length - k] = _twisted(x[k] * 0.5, x[length - k] * 0.5, twists[k])


def join_spectrum(x: Points, twists: Array, length: int, slots: Array) -> None:
    """Undoes `split_spectrum`, and mirrors the result so that `transform` inverts it.

    `slots` has the vector at which each element begins.
    """
    for real in (0, length):
        x.write(2 * real + 1, 0)
    with loop(0, length // 2 + 1) as k:
        low, high = (values.as_index(slots[i]) // 2 for i in (k, length - k))
        x[high], x[low] = _twisted(x[low], x[high], twists[k].conjugate())


def twists(length: int) -> NDArray[np.complex128]:
    """The table of `split_spectrum` and `join_spectrum`."""
    return -1j * roots_of_unity(np.arange(length // 2 + 1), 2 * length)


def times(a: Complex, b: Complex) -> Complex:
    """A product with fewer roundings than `*` has. `b` may be a scalar."""
    real, imag = (values.like(a.real, part) for part in (b.real, b.imag))
    return Complex(
        multiply_add(a.real, real, -(a.imag * imag)), multiply_add(a.real, imag, a.imag * real)
    )


def _twisted(low: Complex, high: Complex, twist: Complex) -> tuple[Complex, Complex]:
    even, odd = _sum_and_difference(low, high.conjugate())
    first, second = _sum_and_difference(even, times(odd, twist))
    return first, second.conjugate()


def _combine_few(
    x: Points, roots: Array, radix: int, start: Number, stride: Number, turn: Number
) -> None:
    """One butterfly, whose term k is first multiplied by the root `k * turn`."""
    points = [start + stride * k for k in range(radix)]
    turned = (times(x[points[k]], roots[turn * k]) for k in range(1, radix))
    for point, total in zip(points, _butterfly([x[start], *turned]), strict=True):
        x[point] = total


def _combine_many(
    x: Points, roots: Array, radix: int, start: Number, stride: Number, turn: Number
) -> None:
    """As `_combine_few`, for an odd radix, with the loops of `_odd_butterfly` kept as loops."""
    length, half, first = roots.shape[0], radix // 2, x[start]
    with loop(1, half + 1) as k:
        terms = (times(x[start + stride * i], roots[turn * i]) for i in (k, radix - k))
        x[length + 2 * k - 1], x[length + 2 * k] = _sum_and_difference(*terms)
    with loop(0, half + 1, _PAIRS_AT_ONCE) as block:
        # The last block may repeat its last pair.
        pairs = [values.minimum(block + j, half) for j in range(_PAIRS_AT_ONCE)]
        zero = values.like(first, 0)
        totals = [(j, Variable(0), Variable(zero), Variable(zero)) for j in pairs]
        with loop(1, half + 1) as k:
            sum_, difference = x[length + 2 * k - 1], x[length + 2 * k]
            for j, angle, even, odd in totals:
                ahead = angle.value + j * (length // radix)
                angle.value = values.where(ahead < length, ahead, ahead - length)
                root = roots[angle.value]
                even.value = _add_multiple(even.value, sum_, root.real)
                odd.value = _add_multiple(odd.value, difference, root.imag)
        for j, _, even, odd in totals:
            low, high = _sum_and_difference(first + even.value, _times_i(odd.value))
            # Result 0 has no partner, and is written last.
            x[start + stride * values.where(j == 0, 0, radix - j)] = high
            x[start + stride * j] = values.where(j == 0, first + even.value, low)


def _butterfly(x: Sequence[Complex]) -> list[Complex]:
    """The transform of an odd number of values, or of 2, 4 or 8."""
    if len(x) % 2:
        return _odd_butterfly(x)
    halves = zip(_butterfly(x[::2]), _butterfly(x[1::2]), strict=True)
    pairs = [_turned_pair(even, odd, 8 * k // len(x)) for k, (even, odd) in enumerate(halves)]
    return [pair[side] for side in (0, 1) for pair in pairs]


def _turned_pair(a: Complex, b: Complex, eighths: int) -> tuple[Complex, Complex]:
    """`a` plus and minus `b`, which is first turned clockwise by eighths of the circle."""
    b = Complex(b.imag, -b.real) if eighths >= 2 else b
    if eighths % 2 == 0:
        return _sum_and_difference(a, b)
    b = Complex(b.real + b.imag, b.imag - b.real)
    return _add_multiple(a, b, math.sqrt(0.5)), _add_multiple(a, b, -math.sqrt(0.5))


def _odd_butterfly(x: Sequence[Complex]) -> list[Complex]:
    """The transform of an odd number of values.

    Terms k and n - k share their cosines and sines, and so do results k and n - k.
    """
    n, pairs = len(x), range(1, len(x) // 2 + 1)
    roots = roots_of_unity(np.arange(n), n).tolist()
    terms = {k: _sum_and_difference(x[k], x[n - k]) for k in pairs}
    results = {0: functools.reduce(Complex.__add__, (sum_ for sum_, _ in terms.values()), x[0])}
    for j in pairs:
        even, odd = x[0], terms[1][1] * roots[j].imag
        for k, (sum_, difference) in terms.items():
            even = _add_multiple(even, sum_, roots[j * k % n].real)
            odd = _add_multiple(odd, difference, roots[j * k % n].imag) if k > 1 else odd
        results[j], results[n - j] = _sum_and_difference(even, _times_i(odd))
    return [results[j] for j in range(n)]


def _sum_and_difference(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    return a + b, Complex(a.real - b.real, a.imag - b.imag)


def _times_i(a: Complex) -> Complex:
    return Complex(-a.imag, a.real)


def _add_multiple(total: Complex, term: Complex, factor: Number) -> Complex:
    factor = values.like(term.real, factor)
    return Complex(
        multiply_add(term.real, factor, total.real), multiply_add(term.imag, factor, total.imag)
    )
