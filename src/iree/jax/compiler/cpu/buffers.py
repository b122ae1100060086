"""Memory for the arrays that a kernel computes on the way."""

import math

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.kernels import builder, nodes, statements
from iree.jax.compiler.kernels.statements import Array

_ALIGNMENT = 64
# LLVM keeps small arrays on the stack in registers. IREE allows a kernel 32 KiB of stack.
_LARGEST_ON_STACK = 256
_STACK = 24 * 2**10


class Buffers:
    """Make it after binding the operands, and call `bind_scratch` last."""

    def __init__(self) -> None:
        self._used = {nodes.STACK: 0, nodes.SCRATCH: 0}

    def new(self, value: ir.Value) -> Array:
        shape = tuple(value.type.shape)
        is_small = _bytes(value, shape) <= _LARGEST_ON_STACK
        return (is_small and self.on_stack(value, shape)) or self._take(nodes.SCRATCH, value, shape)

    def on_stack(self, value: ir.Value, shape: tuple[int, ...]) -> Array | None:
        """Memory for a part of `value`, which each workgroup has to itself. None if it is full."""
        fits = self._used[nodes.STACK] + _bytes(value, shape) <= _STACK
        return self._take(nodes.STACK, value, shape) if fits else None

    def bind_scratch(self) -> list[ir.Type]:
        """The type of the result that holds the larger arrays, if there are any."""
        if not (size := self._used[nodes.SCRATCH]):
            return []
        statements.next_binding(np.dtype(np.int8), size)
        return [ir.RankedTensorType.get([size], ir.IntegerType.get_signless(8))]

    def _take(self, space: str, value: ir.Value, shape: tuple[int, ...]) -> Array:
        stored = statements.stored_dtype(ops.dtype(value)).name
        plane = builder.current().new_buffer(stored, math.prod(shape), space, self._used[space])
        self._used[space] += _bytes(value, shape)
        return Array((plane,), ops.dtype(value), shape)


def _bytes(value: ir.Value, shape: tuple[int, ...]) -> int:
    return math.ceil(math.prod(shape) * ops.dtype(value).itemsize / _ALIGNMENT) * _ALIGNMENT
