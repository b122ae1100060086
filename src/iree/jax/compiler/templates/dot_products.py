"""The microkernels of integer matmuls, by instruction set.

All read the same layout, in which a lane of 32 bits holds four adjacent weights of one column.
"""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from iree.jax.compiler.kernels import shuffles, values
from iree.jax.compiler.kernels.values import Number, Value
from iree.jax.compiler.templates.quantizing import INT4, INT4_OFFSET
from iree.jax.compiler.templates.quantizing import SHORT_GROUP as GROUP

# The weights in a lane.
WORD = 4
_SIGNED_STEPS, _UNSIGNED_STEPS = 127, 254
_INT32, _INT16, _INT8 = map(np.dtype, (np.int32, np.int16, np.int8))


class DotProduct(NamedTuple):
    """An instruction that multiplies `terms` pairs in each lane of 32 bits, and sums them.

    It wants `offset` added to each weight. One that `accumulates` adds to its first operand. One
    that has a `widening` intrinsic sums in 16 bits, which a group of int4 weights cannot overflow.
    With int8 weights it `limits_pairs`.
    A `matrix` intrinsic multiplies two rows by two columns, with eight terms. Activations are
    rounded to `steps` on either side of zero.
    """

    feature: str
    lanes: int
    terms: int
    intrinsic: str
    accumulates: bool = False
    offset: int = 0
    widening: str = ""
    matrix: str = ""
    steps: int = _SIGNED_STEPS

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"i{WORD // self.terms}")

    @property
    def limits_pairs(self) -> bool:
        """Whether two adjacent activations must share the `steps`, or 16 bits could overflow.

        That costs them a third of a bit on average, and saves a third of the instructions.
        """
        return bool(self.widening) and self.offset != INT4_OFFSET

    @property
    def parts(self) -> int:
        """The words of activations that meet one lane of weights."""
        return WORD // self.terms

    @property
    def words(self) -> int:
        """How many words of 32 bits a group's activations take."""
        return GROUP // self.terms

    def start(self, correction: Value) -> Value:
        if self.widening and not self.limits_pairs:
            return values.filled(0, _INT16, 2 * self.lanes)
        return values.filled(correction if self.offset else 0, _INT32, self.lanes)

    def split(self, weights: Value) -> list[Value]:
        """Splits lanes of weights into an operand for each of the `parts`."""
        wide = values.reinterpreted(weights, self.dtype)
        if self.parts == 1:
            return [wide]
        shift = "shift_right_logical" if self.offset else "shift_right_arithmetic"
        highest = values.like(wide, 8 * (self.parts - 1))
        lefts = (values.like(wide, 8 * n) for n in reversed(range(self.parts)))
        return [values.apply(shift, values.apply("shift_left", wide, n), highest) for n in lefts]

    def add(self, total: Value, weights: Value, word: Value) -> Number:
        """Adds the products of `weights` and `word`, which holds one activation for each term."""
        words = values.filled(word, _INT32, self.lanes)
        if not self.intrinsic:
            return total + weights * words
        pair = weights, values.reinterpreted(words, self.dtype)
        # On x86 the first operand is the unsigned one.
        pair = pair[::-1] if self.steps == _UNSIGNED_STEPS else pair
        if self.accumulates:
            return values.intrinsic(self.intrinsic, total, total, *pair)
        sums = values.intrinsic(self.intrinsic, values.filled(0, _INT16, 2 * self.lanes), *pair)
        return total + (self._widened(sums) if self.limits_pairs else sums)

    def add_matrices(
        self, totals: Sequence[Value], weights: Sequence[Value], words: Value
    ) -> list[Value]:
        """Adds two steps of two rows to their sums, which are in the order of `interleave`."""
        rows, steps = values.reinterpreted(words, _INT8), shuffles.joined(*weights)
        columns = (shuffles.shuffled(steps, [n, n + 4, n + 1, n + 5]) for n in (0, 2))
        return [
            values.intrinsic(self.matrix, total, total, rows, values.reinterpreted(pair, _INT8))
            for total, pair in zip(totals, columns, strict=True)
        ]

    def finish(self, total: Value, correction: Value) -> Number:
        return total if total.dtype == _INT32 else self._widened(total) + correction

    def _widened(self, sums: Value) -> Value:
        model = values.filled(0, _INT32, self.lanes)
        return values.intrinsic(self.widening, model, sums, values.like(sums, 1))


def interleave(first: Value, second: Value) -> list[Value]:
    """Two rows of four columns as two matrices of two by two, or the reverse."""
    both = shuffles.joined(first, second)
    return [shuffles.shuffled(both, [n, n + 1, n + 4, n + 5]) for n in (0, 2)]


def _in_16_bits(feature: str, lanes: int, products: str, widening: str) -> DotProduct:
    first, second = (f"llvm.x86.{name}" for name in (products, widening))
    return DotProduct(feature, lanes, 4, first, offset=128, widening=second)


_SDOT = DotProduct("dotprod", 4, 4, "llvm.aarch64.neon.sdot", accumulates=True)
# The best first. Those of one architecture have one offset, so that they can share weights.
_DOT_PRODUCTS = (
    DotProduct("avx512vnni", 16, 4, "llvm.x86.avx512.vpdpbusd.512", accumulates=True, offset=128),
    _in_16_bits("avx512bw", 16, "avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
    _in_16_bits("avx2", 8, "avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    _in_16_bits("ssse3", 4, "ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
    _SDOT,
)


def choose(
    features: Container[str], lanes: int, dtype: np.dtype[Any], is_unsigned: bool
) -> DotProduct:
    """The best instruction among a CPU's `features` for weights of `dtype`.

    An instruction with an unsigned operand gives one more bit to activations that are unsigned.
    """
    usable = (x for x in _DOT_PRODUCTS if x.feature in features and x.lanes == lanes)
    found = next(usable, DotProduct("", lanes, 1, ""))
    if found == _SDOT and "i8mm" in features:
        found = found._replace(matrix="llvm.aarch64.neon.smmla")
    if dtype == INT4:
        return found._replace(offset=INT4_OFFSET)
    return (
        found._replace(offset=0, steps=_UNSIGNED_STEPS) if is_unsigned and found.offset else found
    )
