"""The expressions of the loop IR. Equal ones are one object, so `is` compares them.

Make them with `indices` and `expressions`, which simplify.
"""

import functools
import math
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size

DType = np.dtype[Any]
Shape = tuple[Size, ...]
# The least and the greatest value, or None if they are not known.
Bounds = tuple[Size, Size] | None


@dataclass(frozen=True, eq=False)
class Array:
    """Row-major memory, which one statement defines. `data` has the elements of a small table."""

    dtype: DType
    shape: Shape
    data: np.ndarray[Any, Any] | None = field(default=None, repr=False)

    @functools.cached_property
    def size(self) -> Size:
        return math.prod(self.shape)

    @functools.cached_property
    def nbytes(self) -> Size:
        return self.size * self.dtype.itemsize


_NODES = weakref.WeakValueDictionary[tuple[Any, ...], Any]()


class _Interned(type):
    """Gives the node that exists already, if one has the same fields."""

    def __call__(cls, *fields: Any) -> Any:
        if (node := _NODES.get(key := (cls, *fields))) is None:
            node = _NODES.setdefault(key, super().__call__(*fields))
        return node


class Node(metaclass=_Interned):
    """`axes` are the loop variables that its value depends on."""

    operands: tuple["Node", ...] = ()
    axes: frozenset["Axis"] = frozenset()
    bounds: Bounds = None

    def _uses(self, operands: Iterable["Node"]) -> None:
        self.operands = tuple(operands)
        for operand in self.operands:
            if not operand.axes <= self.axes:
                self.axes = self.axes | operand.axes if self.axes else operand.axes


# The numbers of the axes that count a batch's items, what is left of an axis beside them, the
# strips in which they are run, and the items of a strip.
ITEM, BESIDE_ITEM, STRIP, WITHIN_STRIP = range(1000, 1004)


@dataclass(eq=False)
class Axis(Node):
    """A loop's variable, from 0 up to `size`. Those of reductions have negative numbers."""

    number: int
    size: Size

    def __post_init__(self) -> None:
        self.axes, self.bounds = frozenset([self]), (0, self.size - 1)


@dataclass(eq=False)
class Index(Node):
    """A constant plus multiples of axes, quotients, remainders and clamped numbers."""

    terms: tuple[tuple[Node, Size], ...]
    constant: Size

    def __post_init__(self) -> None:
        self._uses(term for term, _ in self.terms)
        low = high = self.constant
        for term, factor in self.terms:
            is_rising = polynomials.is_never_negative(factor)
            if not term.bounds or not (is_rising or polynomials.is_never_negative(-1 * factor)):
                return
            least, most = term.bounds if is_rising else term.bounds[::-1]
            low, high = low + least * factor, high + most * factor
        self.bounds = low, high

    def stride(self, axis: Axis) -> Size:
        """How far it moves with a step of an axis, apart from its terms that are not linear."""
        return next((factor for term, factor in self.terms if term is axis), 0)

    @functools.cached_property
    def irregular_axes(self) -> frozenset[Axis]:
        """Those on which it does not depend linearly."""
        others = (term.axes for term in self.operands if not isinstance(term, Axis))
        return frozenset().union(*others)


@dataclass(eq=False)
class Quotient(Node):
    """Of an index that is not negative."""

    index: Index
    divisor: Size

    def __post_init__(self) -> None:
        self._uses([self.index])
        if self.index.bounds:
            low, high = self.index.bounds
            whole = polynomials.exact_quotient(high + 1, self.divisor)
            if all(isinstance(x, int) for x in (low, high, self.divisor)):
                self.bounds = max(low, 0) // self.divisor, high // self.divisor
            elif whole is not None:
                self.bounds = 0, whole - 1


@dataclass(eq=False)
class Remainder(Node):
    """Of an index that is not negative."""

    index: Index
    divisor: Size

    def __post_init__(self) -> None:
        self._uses([self.index])
        self.bounds = 0, self.divisor - 1


class Expression(Node):
    """An element. The `bounds` of an integer or a boolean are numbers."""

    dtype: DType


@dataclass(eq=False)
class Clamp(Node):
    """An integer as an index, brought within 0 and `limit`. Gathers and scatters have these."""

    value: Expression
    limit: Size

    def __post_init__(self) -> None:
        self._uses([self.value])
        self.bounds = 0, self.limit


@dataclass(eq=False)
class Constant(Expression):
    """`value` is an integer, or the bits of a float in the dtype that kernels compute it in."""

    dtype: DType
    value: int

    def __post_init__(self) -> None:
        self.bounds = (self.value, self.value) if range_of(self.dtype) else None


@dataclass(eq=False)
class IndexValue(Expression):
    """An index as an integer. It `is_exact` if it is known to fit its dtype."""

    dtype: DType
    index: Index

    def __post_init__(self) -> None:
        self._uses([self.index])
        self.is_exact = fits(self.index.bounds, self.dtype)
        self.bounds = self.index.bounds if self.is_exact else range_of(self.dtype)


@dataclass(eq=False)
class Load(Expression):
    array: Array
    index: tuple[Index, ...]

    def __post_init__(self) -> None:
        self._uses(self.index)
        self.dtype, self.bounds = self.array.dtype, range_of(self.array.dtype)


@dataclass(eq=False)
class Apply(Expression):
    """An elementwise operation, by the name that `kernels.elementwise` knows it by."""

    name: str
    dtype: DType
    arguments: tuple[Expression, ...]

    def __post_init__(self) -> None:
        self._uses(self.arguments)
        self.bounds = range_of(self.dtype)
        if self.bounds and self.name in ("convert", "maximum", "minimum"):
            given = [x.bounds for x in self.arguments if x.bounds]
            if given and all(fits(x, self.dtype) for x in given):
                pick = max if self.name == "maximum" else min
                self.bounds = pick(low for low, _ in given), pick(high for _, high in given)


# What the parameters of a combiner depend on, so that nothing takes them out of their reduction.
COMBINING = Axis(-(2**16), 1)


@dataclass(eq=False)
class Parameter(Expression):
    """In the combiner of a reduction: one of the totals so far, or after those, of the terms."""

    dtype: DType
    number: int

    def __post_init__(self) -> None:
        self.axes, self.bounds = COMBINING.axes, range_of(self.dtype)


@dataclass(eq=False)
class Reduce(Node):
    """Combines `starts` with the `terms` at each index of the axes `over`. No term holds another.

    A sum of floats is added in blocks of `block` terms, for its precision.
    """

    over: tuple[Axis, ...]
    terms: tuple[Expression, ...]
    starts: tuple[Expression, ...]
    combiner: tuple[Expression, ...]
    block: int

    def __post_init__(self) -> None:
        self._uses([*self.terms, *self.starts, *self.combiner])
        self.axes -= {*self.over, COMBINING}


@dataclass(eq=False)
class Total(Expression):
    """One of the results of a reduction."""

    reduce: Reduce
    number: int

    def __post_init__(self) -> None:
        self._uses([self.reduce])
        self.dtype = self.reduce.starts[self.number].dtype
        self.bounds = range_of(self.dtype)


@dataclass(eq=False)
class Scan(Expression):
    """Combines the terms up to this step of an axis, by the associative operation `name`."""

    name: str
    along: Axis
    term: Expression

    def __post_init__(self) -> None:
        self._uses([self.term])
        self.axes |= self.along.axes
        self.dtype, self.bounds = self.term.dtype, range_of(self.term.dtype)


@functools.cache
def range_of(dtype: DType) -> tuple[int, int] | None:
    """None for floats."""
    if dtype.kind == "b":
        return 0, 1
    return (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) if dtype.kind in "iu" else None


def fits(bounds: Bounds, dtype: DType) -> bool:
    """Whether all numbers within the bounds are known to be values of a dtype."""
    if not bounds or not (limits := range_of(dtype)):
        return False
    return all(isinstance(x, int) and limits[0] <= x <= limits[1] for x in bounds)
