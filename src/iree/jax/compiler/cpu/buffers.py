"""Memory for the arrays that a kernel computes on the way."""

import math

import numpy as np
from iree.compiler import ir

from iree.jax.compiler import ops
from iree.jax.compiler.kernels import statements, values, writer
from iree.jax.compiler.kernels.statements import Array

_ALIGNMENT = 64
# LLVM keeps small arrays on the stack in registers. IREE allows a kernel 32 KiB of stack.
_LARGEST_ON_STACK = 256
_STACK = 24 * 2**10


class Buffers:
    """Make it after binding the operands, and call `bind_scratch` last."""

    def __init__(self) -> None:
        self._writer = writer.current()
        self._binding = writer.binding_name(len(self._writer.memrefs))
        self._declarations: list[str] = []
        self._stack = self._scratch = 0

    def new(self, value: ir.Value) -> Array:
        shape = tuple(value.type.shape)
        is_small = _bytes(value, shape) <= _LARGEST_ON_STACK
        return (is_small and self.on_stack(value, shape)) or self._in_scratch(value, shape)

    def on_stack(self, value: ir.Value, shape: tuple[int, ...]) -> Array | None:
        """Memory for a part of `value`, which each workgroup has to itself. None if it is full."""
        if self._stack + _bytes(value, shape) > _STACK:
            return None
        self._stack += _bytes(value, shape)
        array = self._named(value, shape)
        ((name, type_),) = array.planes
        plain = f"memref<1x{math.prod(shape)}x{values.Value('', array.dtype).type}>"
        self._declarations += [
            f"{name}_plain = memref.alloca() : {plain}",
            f"{name} = memref.cast {name}_plain : {plain} to {type_}",
        ]
        return array

    def _in_scratch(self, value: ir.Value, shape: tuple[int, ...]) -> Array:
        array = self._named(value, shape)
        ((name, type_),) = array.planes
        place = f"{self._binding}[{name}_offset] : !stream.binding"
        self._declarations += [
            f"{name}_offset = arith.constant {self._scratch} : index",
            f"{name} = stream.binding.subspan {place} -> {type_}",
        ]
        self._scratch += _bytes(value, shape)
        return array

    def _named(self, value: ir.Value, shape: tuple[int, ...]) -> Array:
        dtype = statements.stored_dtype(ops.dtype(value))
        plane = self._writer.new_name(), statements.memref_type(dtype, math.prod(shape))
        return Array((plane,), dtype, shape)

    def bind_scratch(self) -> list[ir.Type]:
        """The type of the result that holds the larger arrays, if there are any."""
        self._writer.lines[:0] = self._declarations
        if not self._scratch:
            return []
        statements.next_binding(np.dtype(np.int8), self._scratch)
        return [ir.RankedTensorType.get([self._scratch], ir.IntegerType.get_signless(8))]


def _bytes(value: ir.Value, shape: tuple[int, ...]) -> int:
    return math.ceil(math.prod(shape) * ops.dtype(value).itemsize / _ALIGNMENT) * _ALIGNMENT
