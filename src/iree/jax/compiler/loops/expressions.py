"""Makes the expressions of the loop IR, and folds the arithmetic of integers that it can prove.

So a gather whose indices follow from `iota`, such as a reversal, becomes a plain strided load.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import dtypes
from iree.jax.compiler.loops import indices, nodes
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import (
    Apply,
    Array,
    Clamp,
    Constant,
    DType,
    Expression,
    Index,
    IndexValue,
    Load,
    Parameter,
    Reduce,
)

BOOL, _INT32, _INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
TRUE, FALSE = Constant(BOOL, 1), Constant(BOOL, 0)
# The operations that take their terms in any order.
ASSOCIATIVE = "add", "and", "maximum", "minimum", "multiply", "or", "xor"
# The other associative operations can take their start twice.
_IDENTITIES = {"add": 0, "multiply": 1, "xor": 0}

_ON_CONSTANTS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "and": operator.and_,
    "convert": int,
    "multiply": operator.mul,
    "or": operator.or_,
    "subtract": operator.sub,
    "xor": operator.xor,
}


def constant(number: Any, dtype: DType) -> Constant:
    """An integer wraps around."""
    if limits := nodes.range_of(dtype):
        low, high = limits
        return Constant(dtype, (int(number) - low) % (high - low + 1) + low)
    held = np.array(number).astype(dtypes.computed_as(dtype))
    return Constant(dtype, int(held.view(f"u{held.itemsize}")))


def value_of(x: Constant) -> np.ndarray[Any, Any]:
    """A constant as a scalar of the dtype that kernels compute it in."""
    held = dtypes.computed_as(x.dtype)
    return (
        np.array(x.value, held) if x.bounds else np.array(x.value, f"u{held.itemsize}").view(held)
    )


def is_zero(x: Expression) -> bool:
    return isinstance(x, Constant) and x.value == 0


def number(index: Index, dtype: DType) -> Expression:
    """An index as an element."""
    if dtype.kind not in "iu":
        return apply("convert", dtype, number(index, _INT64 if dtype.itemsize > 4 else _INT32))
    if not index.terms and isinstance(index.constant, int):
        return constant(index.constant, dtype)
    return IndexValue(dtype, index)


def load(array: Array, index: Indices) -> Expression:
    if array.data is not None and not any(
        i.terms or not isinstance(i.constant, int) for i in index
    ):
        return constant(array.data[tuple(i.constant for i in index)], array.dtype)
    return Load(array, index)


def select(truth: Expression, then: Expression, otherwise: Expression) -> Expression:
    return apply("select", then.dtype, truth, then, otherwise)


def both(a: Expression, b: Expression) -> Expression:
    return apply("and", BOOL, a, b)


def is_within(value: Expression, low: Size, high: Size) -> Expression:
    """Whether a signed integer lies from `low` to `high`."""
    least, most = (number(indices.of(x), value.dtype) for x in (low, high))
    return both(apply("compare GE", BOOL, value, least), apply("compare LE", BOOL, value, most))


def signed(index: Index) -> Expression:
    """An index as an integer that is wide enough."""
    return number(index, _INT32 if nodes.fits(index.bounds, _INT32) else _INT64)


def clamped(value: Expression, limit: Size) -> Index:
    """An integer as an index from 0 to `limit`."""
    while inner := _without_clamp(value, limit):
        value = inner
    assert value.bounds
    if limit == 0 or value.bounds[1] <= 0:
        return indices.ZERO
    if isinstance(limit, int) and value.bounds[0] >= limit:
        return indices.of(limit)
    if (index := _as_index(value)) and indices.is_below(index, limit + 1):
        return index
    return indices.of(Clamp(value, limit))


def _without_clamp(value: Expression, limit: Size) -> Expression | None:
    """The operand of a minimum or a maximum that a clamp after it makes needless."""
    if not isinstance(value, Apply) or value.name not in ("maximum", "minimum"):
        return None
    for bound, x in (value.arguments, value.arguments[::-1]):
        if isinstance(bound, Constant):
            is_above = isinstance(limit, int) and bound.value >= limit
            if bound.value <= 0 if value.name == "maximum" else is_above:
                return x
    return None


def apply(name: str, dtype: DType, *arguments: Expression) -> Expression:
    first, last = arguments[0], arguments[-1]
    if name == "select" and isinstance(first, Constant):
        return arguments[1] if first.value else last
    if (name == "select" and arguments[1] is last) or (name == "convert" and first.dtype == dtype):
        return last
    is_integral = name != "select" and first.bounds and nodes.range_of(dtype)
    return (is_integral and _folded(name, dtype, arguments)) or Apply(name, dtype, arguments)


def _folded(name: str, dtype: DType, arguments: Sequence[Expression]) -> Expression | None:
    a, b = arguments[0], arguments[-1]
    assert a.bounds and b.bounds
    if name.startswith("compare"):
        return _compared(name.split()[1], a.bounds, b.bounds)
    if name in ("maximum", "minimum"):
        low, high = (a, b) if a.bounds < b.bounds else (b, a)
        is_decided = low.bounds and high.bounds and low.bounds[1] <= high.bounds[0]
        return (high if name == "maximum" else low) if is_decided else None
    if dtype == BOOL:
        return _on_truths(name, a, b)
    if name in _ON_CONSTANTS and isinstance(a, Constant) and isinstance(b, Constant):
        return constant(_ON_CONSTANTS[name](*[a.value, b.value][: len(arguments)]), dtype)
    if (x := _as_index(a)) and (y := _as_index(b)) and (found := _linear(name, x, y)):
        return number(found, dtype) if nodes.fits(found.bounds, dtype) else None
    return None


def _compared(direction: str, a: tuple[int, int], b: tuple[int, int]) -> Expression | None:
    # The differences that there may be: below zero, zero, and above it.
    low, high = a[0] - b[1], a[1] - b[0]
    signs = [-1] * (low < 0) + [0] * (low <= 0 <= high) + [1] * (high > 0)
    outcomes = {getattr(operator, direction.lower())(sign, 0) for sign in signs}
    return constant(outcomes.pop(), BOOL) if len(outcomes) == 1 else None


def _on_truths(name: str, a: Expression, b: Expression) -> Expression | None:
    if name == "not" and isinstance(a, Constant):
        return FALSE if a.value else TRUE
    for known, other in ((a, b), (b, a)) if name in ("and", "or") else ():
        if isinstance(known, Constant):
            return other if known.value == (name == "and") else known
    return None


def _linear(name: str, a: Index, b: Index) -> Index | None:
    match name:
        case "convert":
            return a
        case "add" | "subtract":
            return indices.total([(a, 1), (b, 1 if name == "add" else -1)])
        case "multiply" if not a.terms or not b.terms:
            return indices.total([(a, b.constant) if a.terms else (b, a.constant)])
    return None


def _as_index(x: Expression) -> Index | None:
    if isinstance(x, Constant):
        return indices.of(x.value)
    return x.index if isinstance(x, IndexValue) and x.is_exact else None


@functools.cache
def combiner(name: str, dtype: DType) -> tuple[Expression]:
    """That of a reduction by one operation."""
    return (Apply(name, dtype, (Parameter(dtype, 0), Parameter(dtype, 1))),)


def operations_of(reduce: Reduce) -> list[str] | None:
    """For each result, the associative operation that combines its terms, if each has one."""
    names, count = [], len(reduce.combiner)
    for place, step in enumerate(reduce.combiner):
        own = {Parameter(step.dtype, place), Parameter(step.dtype, place + count)}
        if not isinstance(step, Apply) or step.name not in ASSOCIATIVE or {*step.operands} != own:
            return None
        names.append(step.name)
    return names


def identities(reduce: Reduce) -> list[Expression]:
    """What a part of a reduction starts from. StableHLO takes any start for an identity."""
    names = operations_of(reduce) or [""] * len(reduce.starts)
    pairs = zip(names, reduce.starts, strict=True)
    return [constant(_IDENTITIES[name], x.dtype) if name in _IDENTITIES else x for name, x in pairs]


def factors_of(reduce: Reduce) -> Sequence[Expression]:
    """The two of each term, if it is one sum of products. Otherwise none."""
    term = reduce.terms[0]
    if isinstance(term, Apply) and term.name == "multiply" and operations_of(reduce) == ["add"]:
        return term.arguments
    return ()
