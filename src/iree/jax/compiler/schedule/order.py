"""Chooses a nest's loops, and the one that vectors lie along, by counting instructions.

The loops keep the order of the result's axes. The nest must be flat, as `shaping` leaves it.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import dtypes
from iree.jax.compiler.loops import expressions, indices, rewriting
from iree.jax.compiler.loops.nodes import COMBINING, Axis, Expression, Index, Load, Node, Reduce
from iree.jax.compiler.loops.statements import Nest
from iree.jax.compiler.schedule import costs, shaping
from iree.jax.compiler.schedule.target import Target


@dataclass(frozen=True)
class Dimension:
    """Axes that every index takes as one. Their loop binds the last, and the others are 0."""

    axes: tuple[Axis, ...]

    @property
    def axis(self) -> Axis:
        return self.axes[-1]

    @property
    def size(self) -> Size:
        return indices.count(self.axes)

    @property
    def typical(self) -> int:
        return indices.typical_count(self.axes)


class Order(NamedTuple):
    """Vectors of `width` lie along `vector`. With none, those of the reductions are their own.

    The loads in `turned` are adjacent along `partner`, and are transposed a tile at a time.
    """

    dimensions: Sequence[Dimension]
    vector: Dimension | None = None
    width: int = 1
    partner: Dimension | None = None
    turned: Sequence[Load] = ()


def dimensions(
    axes: Sequence[Axis], nodes: Iterable[Node], apart: Collection[Axis]
) -> list[Dimension]:
    """An axis in `apart` is never merged into the one before it."""
    used, found = [x for x in nodes if isinstance(x, Index) and x.terms], list[Dimension]()
    for axis in axes:
        before = found[-1].axis if found and axis not in apart else None
        if before and all(x.stride(before) == x.stride(axis) * axis.size for x in used):
            found[-1] = Dimension((*found[-1].axes, axis))
        else:
            found.append(Dimension((axis,)))
    return found


def of_nest(nest: Nest, target: Target, ragged: Collection[Axis]) -> Order:
    """The loops of the axes in `ragged` may end early."""
    scanned = shaping.scanned_axes(nest)
    pairs = itertools.pairwise(nest.axes)
    apart = {b for a, b in pairs if {a, b} & scanned or (a in nest.ordered) != (b in nest.ordered)}
    found = dimensions(nest.axes, nest.nodes, {*apart, *ragged})
    # A scan's total stays in a register.
    found.sort(key=lambda x: x.axis in scanned)
    candidates = [x for x in (found[-1:] if nest.ordered else found) if x.axis not in nest.ordered]
    options = [_along(nest, found, x, target) for x in reversed(candidates)]
    return min([*options, Order(found)], key=lambda order: _cost(nest, order, target))


def to_unroll(nest: Nest, order: Order, ragged: Collection[Axis]) -> list[Axis]:
    """The short axes inside the vector's loop. Unrolled, they share work and their stores join."""
    first = order.dimensions.index(order.vector) + 1 if order.vector else 0
    kept, axes = {*ragged, *nest.ordered, *shaping.scanned_axes(nest)}, list[Axis]()
    for dimension in reversed(order.dimensions[first:]):
        count = dimension.size * indices.count(axes)
        is_few = isinstance(count, int) and count <= choices.LONGEST_SHUFFLED_STRIDE
        is_few = is_few and count * nest.operations <= choices.MOST_UNROLLED_OPERATIONS
        if not is_few or not kept.isdisjoint(dimension.axes) or (nest.ordered and not order.vector):
            break
        axes[:0] = dimension.axes
    return axes


def _along(nest: Nest, found: Sequence[Dimension], vector: Dimension, target: Target) -> Order:
    axis, lanes = vector.axis, target.lanes
    loads = [x for x in nest.loads if x.axes <= {*nest.axes} or not nest.reductions]
    far = [x for x in loads if _access(x.index[0], axis, lanes) >= lanes]
    widest = max(_width(x) for x in nest.nodes if isinstance(x, Expression) and _counts(x, nest))
    if vector is found[-1] and not nest.ordered and not shaping.scanned_axes(nest):
        side = lanes * 4 // max(widest, 4)
        most = choices.TILE_BYTES // (side * side * max(widest, 4))
        for partner in found[-2::-1]:
            turned = [x for x in far if _is_turned(x.index[0], axis, partner.axis)][:most]
            if turned and partner.typical > choices.SHORT_AXIS:
                return Order(found, vector, side, partner, turned)
    positions = [x.index[0] for x in nest.accesses]
    if all(_access(x, axis, lanes) <= 1 for x in positions):
        lanes *= max(4 // widest, 1)
    is_brief = nest.operations <= choices.LONGEST_COPIED_BODY
    if nest.reductions:
        # Reductions that need nothing of each other share their loops.
        alike = [x for x in nest.reductions if x.axes == nest.reductions[0].axes]
        first = [
            x for x in alike if not any(isinstance(y, Reduce) for y in rewriting.walk(x.operands))
        ]
        if len(_inside(nest.reductions)) <= 2 * choices.LONGEST_COPIED_BODY:
            totals = max(sum(len(x.terms) for x in first), 1)
            lanes = _with_accumulators(lanes, vector, totals, widest)
    elif isinstance(vector.size, int) and vector.size * widest <= choices.SMALL_BYTES:
        # Without a loop, LLVM can keep a small array in registers. And a load from two vectors
        # that overlap would wait until both are in the cache.
        is_ragged = vector.size % lanes and vector.size < 2 * lanes
        if is_brief or (is_ragged and nest.operations <= choices.MOST_UNROLLED_OPERATIONS // 2):
            lanes = max(lanes, 1 << (vector.size - 1).bit_length())
    return Order(found, vector, lanes)


def _counts(node: Expression, nest: Nest) -> bool:
    """Whether its dtype matters to the width of a vector."""
    return bool(node.axes) or any(node is store.value for store in nest.stores)


def _width(node: Expression) -> int:
    return dtypes.computed_as(node.dtype).itemsize


def _with_accumulators(lanes: int, along: Dimension, totals: int, widest: int) -> int:
    """A width at which several registers take the steps of a reduction in turn."""
    most = choices.ACCUMULATORS if isinstance(along.size, int) else choices.ACCUMULATORS // 2
    factor = min(most * 4 // max(widest, 4) // totals, along.typical // lanes)
    return lanes << max(factor.bit_length() - 1, 0)


def _is_turned(position: Index, axis: Axis, partner: Axis) -> bool:
    return position.stride(partner) == 1 and not position.irregular_axes & {axis, partner}


def _cost(nest: Nest, order: Order, target: Target) -> float:
    """Instructions for each element of the result."""
    own, lanes = frozenset(nest.axes), min(order.width, target.lanes)
    axis = order.vector.axis if order.vector else None
    reduced = {x for reduce in nest.reductions for x in reduce.over}
    outer = [x for x in nest.nodes if x.axes & own and not x.axes & reduced]
    step: float = _steps([x for x in outer if x not in order.turned], axis, lanes)
    step += choices.TRANSPOSING * len(order.turned)
    if not order.vector or not axis:
        return step + len(nest.stores) + sum(of_reductions([x], target)[1] for x in nest.reductions)
    joined = indices.count(to_unroll(nest, order, ())) * len(nest.stores)
    for store in nest.stores:
        each = _access(store.index[0], axis, lanes)
        is_joined = (
            store.index[0].stride(axis) == joined and axis not in store.index[0].irregular_axes
        )
        is_masked = axis in store.guard.axes and each > 1
        step += 1 if each <= 1 else 2 if is_joined or each == 2 else lanes * (2 + 3 * is_masked)
    for reduce in nest.reductions:
        each = max(_steps(_inside([reduce]), axis, lanes), choices.LATENCY * lanes // order.width)
        step += each * indices.typical_count(reduce.over)
    return step * _share(order.vector, lanes)


def of_reductions(
    reductions: Sequence[Reduce], target: Target, ragged: Collection[Axis] = ()
) -> tuple[Order, float]:
    """For reductions over the same axes that give one result each. Also gives their cost."""
    over, nodes, lanes = reductions[0].over, _inside(reductions), target.lanes
    found, count = dimensions(over, nodes, ragged), indices.typical_count(over)
    best = Order(found), float(count * max(_steps(nodes, None, 1), choices.LATENCY))
    totals = [x for reduce in reductions for x in reduce.terms]
    for vector in found if all(map(expressions.operations_of, reductions)) else ():
        cost = count * _steps(nodes, vector.axis, lanes) * _share(vector, lanes)
        if (cost := cost + choices.ACROSS_LANES * len(totals)) <= best[1]:
            width = min(lanes, 1 << (vector.typical - 1).bit_length())
            if len(nodes) <= 2 * choices.LONGEST_COPIED_BODY:
                # With fewer steps than this, a wider vector would only take longer to combine.
                part = (
                    Dimension((Axis(0, vector.size // 4),))
                    if isinstance(vector.size, int)
                    else None
                )
                widest = max(map(_width, totals))
                width = _with_accumulators(width, part, len(totals), widest) if part else width
            best = Order([*(x for x in found if x is not vector), vector], vector, width), cost
    return best


def _inside(reductions: Sequence[Reduce]) -> list[Node]:
    """What each step of the reductions computes."""
    nodes = rewriting.walk(x for reduce in reductions for x in (*reduce.terms, *reduce.combiner))
    return [x for x in nodes if not x.axes.isdisjoint([*reductions[0].over, COMBINING])]


def _share(vector: Dimension, lanes: int) -> float:
    """The vectors for each element."""
    return math.ceil(vector.typical / lanes) / vector.typical


def _steps(nodes: Iterable[Node], axis: Axis | None, lanes: int) -> int:
    total = 0
    for node in nodes:
        total += costs.instructions(node)
        if isinstance(node, Load):
            total += _access(node.index[0], axis, lanes) if axis else 1
    return total


def _access(position: Index, axis: Axis, lanes: int) -> int:
    """The instructions that load a vector along an axis."""
    stride = position.stride(axis)
    if axis in position.irregular_axes or not isinstance(stride, int):
        return lanes
    if stride in (0, 1, -1):
        return 1 + (stride < 0)
    is_near = abs(polynomials.typical(stride)) <= choices.SHORT_AXIS
    return min(abs(stride) + 1, lanes - 1) if is_near else lanes
