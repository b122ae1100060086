"""Reads a `dot_general` as a matmul of two strided matrices."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from iree.compiler import ir

from iree.jax.compiler.ir import contractions, ops, polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.templates import views
from iree.jax.compiler.templates.views import Axis, View


@dataclass(frozen=True)
class Operand:
    """`batch`, `free` and `depth` number the axes of `view`, of which `depth` are summed.

    `value` is the array that `view` shows.
    """

    value: ir.Value
    view: View
    batch: Sequence[int]
    free: Sequence[int]
    depth: Sequence[int]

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
        return bool(op and op.name == ops.WINDOWS)


def of_dot(dot: ir.Operation, side: int) -> Operand:
    return Operand(dot.operands[side], views.of(dot.operands[side]), *contractions.axes(dot, side))


def in_memory_order(left: Operand, right: Operand) -> tuple[Operand, Operand]:
    """The same matmul, summed in the order in which the left operand lies in memory."""
    strides = [abs(polynomials.typical(axis.stride)) for axis in left.axes(left.depth)]
    order = sorted(range(len(strides)), key=lambda i: -strides[i])
    first, second = (
        dataclasses.replace(side, depth=[side.depth[i] for i in order]) for side in (left, right)
    )
    return first, second
