"""Follows named axes through StableHLO's operations.

A layout lists named axes in the order in which an array's elements lie, whatever its shape. So a
reshape keeps it, and one of the array's own axes may hold several names.
"""

import itertools
from collections.abc import Iterable

from iree.compiler import ir

from iree.jax.compiler.fusion.partitioner import Declined
from iree.jax.compiler.ir import ops, polynomials, reductions, view_axes
from iree.jax.compiler.ir.named_axes import Axes, Axis
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.loops import support

BARRIER, TRANSPOSE = "stablehlo.optimization_barrier", "stablehlo.transpose"


class NeedsSplit(Exception):
    """An array's axis ends within a named one, after `outer` of its steps."""

    def __init__(self, axis: Axis, outer: Size) -> None:
        self.axis, self.outer = axis, outer


def by_axis(value: ir.Value, layout: Axes) -> list[Axes]:
    """The names in each axis of an array."""
    rest, found = list(layout), []
    for size in ops.shape(value):
        own = []
        while size != 1:
            own.append(axis := rest.pop(0))
            if (quotient := polynomials.exact_quotient(size, axis.size)) is not None:
                size = quotient
            elif polynomials.exact_quotient(axis.size, size):
                raise NeedsSplit(axis, size)
            else:
                raise Declined("a reshape mixes its axes")
        found.append(tuple(own))
    return found


def joined(parts: Iterable[Axes]) -> Axes:
    return tuple(itertools.chain.from_iterable(parts))


def is_elementwise(op: ir.Operation) -> bool:
    return len(op.operands) == 1 if op.name == BARRIER else not support.against_elementwise(op)


def keeps_layout(op: ir.Operation) -> bool:
    """Whether its result has the elements of its first operand, in their order."""
    if not op.results or support.unsupported(*op.operands, *op.results):
        return False
    if (found := reductions.read(op)) and ops.size(op.result) == ops.size(op.operands[0]):
        return found.combiner == "add"
    return view_axes.keeps_order(op)


def after(op: ir.Operation, layout: Axes) -> Axes | None:
    """The layout of the result of a view or an elementwise operation, from an operand's."""
    if is_elementwise(op) or keeps_layout(op):
        return layout
    if op.name != TRANSPOSE:
        return None
    given = by_axis(op.operands[0], layout)
    return joined(given[axis] for axis in op.attributes["permutation"])


def before(op: ir.Operation, layout: Axes) -> Axes | None:
    """The layout of a view's operand, from its result's."""
    if keeps_layout(op):
        return layout
    if op.name not in (TRANSPOSE, "stablehlo.broadcast_in_dim") or not support.is_view(op):
        return None
    own = by_axis(op.result, layout)
    return joined(own[x.axis] for x in view_axes.of(op) or () if x.axis is not None)
