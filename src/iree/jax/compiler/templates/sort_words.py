"""Turns the elements of a sort into words, which are signed integers in the same order, and back.

Equal words stand for equal bits, so words need no stable sort.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import indices, values
from iree.jax.compiler.kernels.statements import Array, Variable, while_
from iree.jax.compiler.kernels.values import Number, Value, bitcast, convert
from iree.jax.compiler.templates.sort_runs import bisect

POSITION = np.dtype(np.int32)


def total_order(bits: Value) -> Number:
    """Turns the bits of a float into a signed integer in IEEE's total order, and back."""
    largest = 2 ** (8 * np.dtype(bits.dtype).itemsize - 1) - 1
    return values.where(bits < 0, bits ^ largest, bits)


@dataclass(frozen=True)
class Integers:
    """Integers of 32 or 64 bits, whose sorted values are wanted."""

    source: np.dtype[Any]

    @property
    def word(self) -> np.dtype[Any]:
        return np.dtype(f"i{self.source.itemsize}")

    @property
    def result(self) -> np.dtype[Any]:
        return self.source

    def encode(self, x: Value, place: Number) -> Number:
        return bitcast(x, self.word) ^ self._bias

    def decode(self, word: Value) -> Number:
        return bitcast(word ^ self._bias, self.source)

    @property
    def _bias(self) -> int:
        return np.iinfo(self.word).min if self.source.kind == "u" else 0


@dataclass(frozen=True)
class Floats(Integers):
    """Floats of 32 or 64 bits. Their words are in IEEE's total order, but with all NaNs last.

    For JAX all NaNs are equal, and so are zeros and subnormal numbers. Such ties keep their order.
    """

    def encode(self, x: Value, place: Number) -> Number:
        return total_order(bitcast(x, self.word)) - self._fraction

    def decode(self, word: Value) -> Number:
        return bitcast(total_order(word + self._fraction), self.source)

    def is_odd_tie(self, x: Value) -> Number:
        """Whether it ties with the usual zero or the usual NaN, but has other bits."""
        bits = bitcast(x, self.word)
        is_usual = (bits == 0) | (bits == self._bits_of(np.nan))
        return (self._is_zero(x) | self._is_nan(x)) & ~is_usual

    def restore_ties(self, given: Array, result: Array) -> None:
        """Writes the zeros and the NaNs of a row over those of the sorted row, in their order."""
        (length,) = given.shape

        def first(rank: int) -> Value:
            """Where the sorted row reaches a rank in the total order."""
            least = rank - self._fraction
            return bisect(0, length, lambda i: self.encode(result[i], 0) >= least)

        normal, infinity = self._fraction + 1, self._bits_of(np.inf)
        zeros, nans = (first(-normal), first(normal)), (first(infinity + 1), length)
        for (start, stop), ties in ((zeros, self._is_zero), (nans, self._is_nan)):
            _copy_chosen(given, ties, result, start, stop)

    def _is_zero(self, x: Value) -> Number:
        return self._magnitude(x) <= self._fraction

    def _is_nan(self, x: Value) -> Number:
        return self._magnitude(x) > self._bits_of(np.inf)

    def _magnitude(self, x: Value) -> Number:
        return bitcast(x, self.word) & np.iinfo(self.word).max

    def _bits_of(self, number: float) -> int:
        return int(np.array(number, self.source).view(self.word))

    @property
    def _fraction(self) -> int:
        """The bits of a fraction. So many NaNs are negative, and wrap round to the top."""
        return int(2 ** np.finfo(self.source).nmant - 1)


@dataclass(frozen=True)
class Positions:
    """Integer keys of up to 32 bits, whose order is wanted. A word has a key above its position."""

    source: np.dtype[Any]
    word: np.dtype[Any]
    result = POSITION

    @classmethod
    def of(cls, key: np.dtype[Any], length: Size) -> "Positions":
        fits = isinstance(length, int) and length << 8 * key.itemsize <= 2**32
        return cls(key, np.dtype(np.int32 if fits else np.int64))

    def encode(self, x: Value, place: Number) -> Number:
        position = convert(values.constant(indices.start_of(place)), self.word)
        if x.lanes > 1:
            position += values.counting(x.lanes, self.word)
        bias = np.iinfo(self.word).min if self.source.kind == "u" else 0
        return (convert(x, self.word) * self._positions | position) ^ bias

    def decode(self, word: Value) -> Number:
        return convert(word & (self._positions - 1), POSITION)

    @property
    def _positions(self) -> int:
        return 1 << 8 * (self.word.itemsize - self.source.itemsize)


Encoding = Integers | Positions


def _copy_chosen(
    source: Array, is_chosen: Callable[[Value], Value], target: Array, start: Number, stop: Number
) -> None:
    """Fills a range of `target`. Each element is written, since a branch would be mispredicted."""
    i, place = Variable(0), Variable(start)
    with while_(lambda: place.value < stop):
        target[place.value] = x = source[i.value]
        place.value += values.where(is_chosen(x), 1, 0)
        i.value += 1
