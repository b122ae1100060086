"""Reads a `dot_general` as a matmul of two strided matrices."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from iree.compiler import ir

from iree.jax.compiler import choices
from iree.jax.compiler.ir import contractions, ops, polynomials, signs, stablehlo
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.templates import views
from iree.jax.compiler.templates.views import Axis, View

_UNSIGNED = "iree_jax.lhs_is_unsigned", "iree_jax.rhs_is_unsigned"
# How `long_matmuls` takes an operand apart.
_CUTS = "stablehlo.reshape", "stablehlo.slice", "stablehlo.real_dynamic_slice"


@dataclass(frozen=True)
class Operand:
    """`batch`, `free` and `depth` number the axes of `view`, of which `depth` are summed.

    `value` is the array that `view` shows. If it `is_unsigned`, no finite element is negative.
    """

    value: ir.Value
    view: View
    batch: Sequence[int]
    free: Sequence[int]
    depth: Sequence[int]
    is_unsigned: bool = False

    def axes(self, numbers: Sequence[int]) -> list[Axis]:
        return [self.view.axes[number] for number in numbers]

    def shape(self, numbers: Sequence[int]) -> list[Size]:
        return [axis.size for axis in self.axes(numbers)]

    def size(self, numbers: Sequence[int]) -> Size:
        return math.prod(self.shape(numbers))

    def typical(self, numbers: Sequence[int]) -> int:
        return polynomials.typical(self.size(numbers))

    @property
    def is_windows(self) -> bool:
        """Whether it is the input of a convolution, which would grow if it were copied."""
        op = ops.producer(self.value)
        while op and op.name in _CUTS:
            op = ops.producer(op.operands[0])
        return bool(op and op.name == ops.WINDOWS)

    @property
    def spans_far(self) -> bool:
        """Whether one of its sums reaches over more memory than stays in the cache."""
        depth = ([polynomials.typical(n) for n in axis] for axis in self.axes(self.depth))
        reach = sum((size - 1) * abs(stride) for size, stride in depth)
        return reach > choices.CACHED_OPERAND_ELEMENTS

    @property
    def has_adjacent_columns(self) -> bool:
        (size, stride), *others = views.merged(self.axes(self.free))
        return not others and stride == 1 and isinstance(size, int)

    def copied(self) -> "Operand":
        """The operand in memory of its own, with the summed axes last."""
        value = stablehlo.transpose(self.value, [*self.batch, *self.free, *self.depth])
        free, depth, rank = len(self.batch), len(self.batch) + len(self.free), value.type.rank
        axes = range(free), range(free, depth), range(depth, rank)
        return Operand(value, views.whole(value), *axes, self.is_unsigned)


def of_dot(dot: ir.Operation, side: int) -> Operand:
    value, is_unsigned = dot.operands[side], _UNSIGNED[side] in dot.attributes
    return Operand(value, views.of(value), *contractions.axes(dot, side), is_unsigned)


def note_signs(module: ir.Module) -> None:
    """Marks the unsigned operands, since that no longer shows once their producers are fused."""
    unsigned = signs.unsigned(module.operation)
    for dot in ops.find(module.operation, "stablehlo.dot_general"):
        for name, operand in zip(_UNSIGNED, dot.operands, strict=True):
            if operand in unsigned:
                dot.attributes[name] = ir.UnitAttr.get()


def in_memory_order(left: Operand, right: Operand) -> tuple[Operand, Operand]:
    """The same matmul, summed in the order in which the left operand lies in memory."""
    strides = [abs(polynomials.typical(axis.stride)) for axis in left.axes(left.depth)]
    order = sorted(range(len(strides)), key=lambda i: -strides[i])
    first, second = (
        dataclasses.replace(side, depth=[side.depth[i] for i in order]) for side in (left, right)
    )
    return first, second
