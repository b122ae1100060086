"""Arithmetic on the indices of the loop IR. What their bounds decide is never left to run time."""

import functools
import math
from collections.abc import Iterable, Sequence

from iree.jax.compiler.ir import polynomials, shapes
from iree.jax.compiler.ir.polynomials import Size, exact_quotient, is_never_negative
from iree.jax.compiler.loops.nodes import Axis, Index, Node, Quotient, Remainder, Shape

Indices = tuple[Index, ...]

ZERO = Index((), 0)


def of(x: Node | Size) -> Index:
    """A size, or a term such as an axis, as an index."""
    if isinstance(x, Index):
        return x
    return Index(((x, 1),), 0) if isinstance(x, Node) else Index((), x)


def total(parts: Iterable[tuple[Node, Size]], constant: Size = 0) -> Index:
    """The sum of a constant and of multiples of indices or terms."""
    factors: dict[Node, Size] = {}
    for part, factor in parts:
        if not isinstance(part, Index):
            factors[part] = factors.get(part, 0) + factor
            continue
        constant += part.constant * factor
        for term, own in part.terms:
            factors[term] = factors.get(term, 0) + own * factor
    terms = sorted((x for x in factors.items() if x[1] != 0), key=_rank)
    return _rejoined(Index(tuple(terms), constant))


def _rank(term: tuple[Node, Size]) -> float:
    return term[0].number if isinstance(term[0], Axis) else math.inf


def _rejoined(index: Index) -> Index:
    """Puts together again what a reshape has taken apart into a quotient and a remainder."""
    factors = dict(index.terms)
    for low, factor in index.terms:
        if not isinstance(low, Remainder):
            continue
        high, step = quotient(low.index, low.divisor), factor * low.divisor
        if high.terms and all(factors.get(x) == own * step for x, own in high.terms):
            return total([(index, 1), (low, -1 * factor), (high, -1 * step), (low.index, factor)])
        for middle, own in index.terms:
            if own == step and isinstance(middle, Remainder) and middle.index is high:
                both = remainder(low.index, low.divisor * middle.divisor)
                return total([(index, 1), (low, -1 * factor), (middle, -1 * own), (both, factor)])
    return index


def shifted(index: Node, offset: Size) -> Index:
    return total([(index, 1)], offset)


def is_below(index: Index, limit: Size) -> bool:
    """Whether it is known to lie from 0 up to a limit."""
    if not index.bounds:
        return False
    return is_never_negative(index.bounds[0]) and is_never_negative(limit - 1 - index.bounds[1])


def quotient(index: Index, divisor: Size) -> Index:
    """Of an index that is not negative."""
    if divisor == 1:
        return index
    whole, rest = _divided(index, divisor)
    if is_below(rest, divisor):
        return whole
    if not _is_natural(rest):
        whole, rest = ZERO, index
    if unit := _common_unit(rest, divisor):
        inner = quotient(_divided(rest, unit)[0], exact_quotient(divisor, unit))
    elif isinstance(term := _lone_term(rest), Quotient):
        inner = quotient(term.index, term.divisor * divisor)
    elif isinstance(term, Remainder) and (count := exact_quotient(term.divisor, divisor)):
        inner = remainder(quotient(term.index, divisor), count)
    else:
        inner = of(Quotient(rest, divisor))
    return total([(whole, 1), (inner, 1)])


def remainder(index: Index, divisor: Size) -> Index:
    """Of an index that is not negative."""
    if divisor == 1:
        return ZERO
    _, rest = _divided(index, divisor)
    if is_below(rest, divisor):
        return rest
    rest = rest if _is_natural(rest) else index
    if unit := _common_unit(rest, divisor):
        high, low = _divided(rest, unit)
        return total([(remainder(high, exact_quotient(divisor, unit)), unit), (low, 1)])
    if isinstance(term := _lone_term(rest), Remainder) and exact_quotient(term.divisor, divisor):
        return remainder(term.index, divisor)
    return of(Remainder(rest, divisor))


def _divided(index: Index, divisor: Size) -> tuple[Index, Index]:
    """`whole` and `rest`, with `index = whole * divisor + rest`. No term is in both."""
    parts = [(term, factor, exact_quotient(factor, divisor)) for term, factor in index.terms]
    is_static = isinstance(index.constant, int) and isinstance(divisor, int)
    count = index.constant // divisor if is_static else exact_quotient(index.constant, divisor) or 0
    whole = Index(tuple((term, n) for term, _, n in parts if n is not None), count)
    rest = tuple((term, factor) for term, factor, n in parts if n is None)
    return whole, Index(rest, index.constant - count * divisor)


def _common_unit(index: Index, divisor: Size) -> Size | None:
    """A factor of the divisor, of which the index has a multiple plus less than one more."""
    for _, factor in index.terms:
        is_proper = factor not in (1, divisor) and is_never_negative(factor)
        if (
            is_proper
            and exact_quotient(divisor, factor)
            and is_below(_divided(index, factor)[1], factor)
        ):
            return factor
    return None


def _is_natural(index: Index) -> bool:
    if index.bounds:
        return is_never_negative(index.bounds[0])
    return all(map(is_never_negative, (index.constant, *(factor for _, factor in index.terms))))


def _lone_term(index: Index) -> Node | None:
    is_lone = len(index.terms) == 1 and index.terms[0][1] == 1 and index.constant == 0
    return index.terms[0][0] if is_lone else None


def lone_axis(index: Index) -> Axis | None:
    """The axis of an index that is a multiple of it plus a constant."""
    term = index.terms[0][0] if len(index.terms) == 1 else None
    return term if isinstance(term, Axis) else None


def ravel(index: Sequence[Index], shape: Sequence[Size]) -> Index:
    return total(zip(index, shapes.row_major(shape), strict=True))


def unravel(position: Index, shape: Sequence[Size]) -> Indices:
    """The index of a position that lies within a shape."""
    index, strides = [ZERO] * len(shape), shapes.row_major(shape)
    for number, axis in enumerate(shapes.long_axes(shape)):
        step = quotient(position, strides[axis])
        index[axis] = remainder(step, shape[axis]) if number else step
    return tuple(index)


def reshaped(index: Indices, old: Shape, new: Shape) -> Indices:
    """The same element in another shape."""
    if old == new:
        return index
    found = [ZERO] * len(new)
    for ours, theirs in shapes.groups(old, new):
        position = ravel([index[a] for a in ours], [old[a] for a in ours])
        for axis, step in zip(theirs, unravel(position, [new[a] for a in theirs]), strict=True):
            found[axis] = step
    return tuple(found)


@functools.lru_cache(maxsize=2**12)
def over(shape: Shape, is_reduced: bool = False) -> tuple[tuple[Axis, ...], Indices]:
    """The axes of a loop over a shape, and the index that they make. A size of one has no axis.

    Equal shapes get the same axes, so that their expressions can be joined as they are.
    """
    long = shapes.long_axes(shape)
    axes = {a: Axis(n - len(long) if is_reduced else n, shape[a]) for n, a in enumerate(long)}
    return tuple(axes.values()), tuple(of(axes.get(a, 0)) for a in range(len(shape)))


def count(axes: Iterable[Axis]) -> Size:
    """The iterations of a loop over these."""
    return math.prod(axis.size for axis in axes)


def typical_count(axes: Iterable[Axis]) -> int:
    return math.prod(polynomials.typical(axis.size) for axis in axes)
