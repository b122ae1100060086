"""Memory for the arrays that a kernel computes on the way."""

import math
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import builder, dtypes, nodes, statements
from iree.jax.compiler.kernels.indices import Shape
from iree.jax.compiler.kernels.nodes import Buffer
from iree.jax.compiler.kernels.statements import Array

_ALIGNMENT = 64
# LLVM keeps small arrays on the stack in registers. A worker's stack is small.
_LARGEST_ON_STACK = 256
STACK_BYTES = 30 * 2**10


class Buffers:
    """Make it after binding the operands and results, and call `bind_scratch` last."""

    def __init__(self, is_serial: bool = False) -> None:
        self._is_serial = is_serial
        self._used = {nodes.STACK: 0, nodes.SCRATCH: 0}
        # Dynamic arrays share a binding for each dtype. This has it, and the length in use.
        self._dynamic: dict[np.dtype[Any], tuple[Buffer, Size]] = {}

    def new(self, value: ir.Value) -> Array:
        dtype, shape = ops.dtype(value), ops.shape(value)
        if ops.is_dynamic(value):
            return self._new_dynamic(dtype, shape)
        is_small = _bytes(dtype, shape) <= _LARGEST_ON_STACK
        return (is_small and self.on_stack(dtype, shape)) or self._take(nodes.SCRATCH, dtype, shape)

    def tile(self, dtype: np.dtype[Any], shape: Shape) -> Array:
        """A few vectors. Only a kernel with one workgroup may keep them in its scratch."""
        found = self.on_stack(dtype, shape)
        assert found or self._is_serial
        return found or self._take(nodes.SCRATCH, dtype, shape)

    def on_stack(self, dtype: np.dtype[Any], shape: Shape) -> Array | None:
        """Memory that each workgroup has to itself. None if there is too little."""
        is_static = isinstance(math.prod(shape), int)
        fits = is_static and self._used[nodes.STACK] + _bytes(dtype, shape) <= STACK_BYTES
        return self._take(nodes.STACK, dtype, shape) if fits else None

    def bind_scratch(self) -> list[ir.Type]:
        """The types of the results that hold the larger arrays."""
        lengths = [(dtype.itemsize, length) for dtype, (_, length) in self._dynamic.items()]
        if size := self._used[nodes.SCRATCH]:
            statements.next_binding(np.dtype(np.int8), size)
            lengths.append((1, size))
        return [ops.array_type([n * width], ir.IntegerType.get_signless(8)) for width, n in lengths]

    def _new_dynamic(self, dtype: np.dtype[Any], shape: Shape) -> Array:
        stored, size = dtypes.stored_as(dtype), math.prod(shape)
        plane, used = self._dynamic.get(stored) or (statements.next_binding(stored, size), 0)
        self._dynamic[stored] = plane, used + size
        return dtypes.array_in(plane, dtype, shape, used)

    def _take(self, space: str, dtype: np.dtype[Any], shape: Shape) -> Array:
        stored = dtypes.stored_as(dtype).name
        plane = builder.current().new_buffer(stored, math.prod(shape), space, self._used[space])
        self._used[space] += _bytes(dtype, shape)
        return dtypes.array_in(plane, dtype, shape)


def _bytes(dtype: np.dtype[Any], shape: Shape) -> int:
    return int(math.ceil(math.prod(shape) * dtype.itemsize / _ALIGNMENT) * _ALIGNMENT)
