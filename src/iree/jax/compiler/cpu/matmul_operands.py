"""Reads a `dot_general` or a convolution as a matmul of two strided matrices."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from iree.compiler import ir

from iree.jax.compiler.cpu import views
from iree.jax.compiler.cpu.views import Axis, View
from iree.jax.compiler.ir import ops


@dataclass(frozen=True)
class Operand:
    """`batch`, `free` and `depth` number the axes of `view`, of which `depth` are summed.

    `value` is the array that `view` shows, or None for the windows of a convolution.
    """

    value: ir.Value | None
    view: View
    batch: Sequence[int]
    free: Sequence[int]
    depth: Sequence[int]

    def axes(self, numbers: Sequence[int]) -> list[Axis]:
        return [self.view.axes[number] for number in numbers]

    def shape(self, numbers: Sequence[int]) -> list[int]:
        return [axis.size for axis in self.axes(numbers)]

    def size(self, numbers: Sequence[int]) -> int:
        return math.prod(self.shape(numbers))


def dot_axes(dot: ir.Operation, side: int) -> tuple[list[int], list[int], list[int]]:
    """The batch, free and summed axes of one operand."""
    numbers, name = ops.fields(dot.attributes["dot_dimension_numbers"]), ("lhs", "rhs")[side]
    batch, depth = (numbers.get(f"{name}_{k}_dimensions", []) for k in ("batching", "contracting"))
    free = [axis for axis in range(dot.operands[side].type.rank) if axis not in batch + depth]
    return batch, free, depth


def of_dot(dot: ir.Operation, side: int) -> Operand:
    return Operand(dot.operands[side], views.of(dot.operands[side]), *dot_axes(dot, side))


def of_convolution(convolution: ir.Operation) -> tuple[Operand, Operand]:
    """Its rule has left it static, with channels last and no padding. Groups are the batch."""
    x, kernel = views.of(convolution.operands[0]), convolution.operands[1]
    *window, inputs, outputs = kernel.type.shape
    (batch, *space, channels), places = x.axes, convolution.result.type.shape[1:-1]
    groups, spatial = channels.size // inputs, len(window)
    strides, dilations = (
        list(convolution.attributes[name]) if name in convolution.attributes else [1] * spatial
        for name in ("window_strides", "rhs_dilation")
    )

    def stepping(sizes: Sequence[int], steps: Sequence[int]) -> list[Axis]:
        return [Axis(n, s * a.stride) for n, s, a in zip(sizes, steps, space, strict=True)]

    axes = Axis(groups, inputs * channels.stride), batch, *stepping(places, strides)
    axes += *stepping(window, dilations), Axis(inputs, channels.stride)
    windows = dataclasses.replace(x, axes=axes)
    kernel = ops.reshape(kernel, [*window, inputs, groups, outputs // groups])
    return (
        Operand(None, windows, [0], range(1, spatial + 2), range(spatial + 2, len(axes))),
        Operand(kernel, views.of(kernel), [spatial + 1], [spatial + 2], range(spatial + 1)),
    )


def in_memory_order(left: Operand, right: Operand) -> tuple[Operand, Operand]:
    """The same matmul, summed in the order in which the left operand lies in memory."""
    order = sorted(range(len(left.depth)), key=lambda i: -abs(left.view.axes[left.depth[i]].stride))
    first, second = (
        dataclasses.replace(side, depth=[side.depth[i] for i in order]) for side in (left, right)
    )
    return first, second
