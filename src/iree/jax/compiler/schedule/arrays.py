"""The memory of a kernel: its bindings, its stack and its scratch."""

import dataclasses
import functools
import itertools
from collections.abc import Hashable

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import builder, dtypes, nodes, statements
from iree.jax.compiler.loops import indices
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import Array, DType, Index
from iree.jax.compiler.plan.steps import Buffer, Role
from iree.jax.compiler.schedule.memory import Program
from iree.jax.compiler.schedule.strips import Strips


class Arrays:
    """Each home of an array is one flat array of the loop IR, which `memory` maps to the kernel's.

    With `strips`, a home that is no binding holds only the items of one strip.
    """

    def __init__(self, strips: Strips | None) -> None:
        self.strips, self.memory = strips, dict[Array, statements.Array]()
        self._flat: dict[Hashable, Array] = {}
        self._bound: set[Hashable] = set()
        self.tile = functools.cache(_tile)

    def bind(self, home: Hashable, array: Array) -> None:
        """Makes it the kernel's next operand or result."""
        self._bound.add(home)
        self._add(home, array, array.size, dtypes.bind(array.dtype, array.shape))

    def allocate(self, program: Program) -> Size:
        """Gives memory to all other homes. Returns the bytes of scratch, which it binds last."""
        placement, room = program.placement, choices.STACK_BYTES - choices.TILE_BYTES
        room -= program.stack_bytes
        starts = [0, *itertools.accumulate(placement.regions)]
        homes = dict.fromkeys(placement.homes.values())
        needs_scratch = False
        for home in (x for x in homes if x.role in (Role.REGISTER, Role.TEMPORARY)):
            array = program.arrays[home]
            length = home.nbytes // array.dtype.itemsize
            fits = self.strips and isinstance(length, int) and home.nbytes <= room
            if home.role is Role.REGISTER or fits:
                room -= home.nbytes if home.role is Role.TEMPORARY else 0
                self._add(home, array, length, dtypes.on_stack(array.dtype, max(length, 1)))
                continue
            region, offset = placement.spots[home]
            start = (
                starts[region]
                + offset
                + (statements.workgroup() * starts[-1] if self.strips else 0)
            )
            self._add(home, array, length, _in_scratch(array.dtype, start))
            needs_scratch = True
        if not needs_scratch:
            return 0
        nbytes = polynomials.apply("max", starts[-1], 1) * (
            self.strips.workgroups if self.strips else 1
        )
        statements.next_binding(np.dtype(np.int8), nbytes)
        return nbytes

    def _add(self, home: Hashable, array: Array, length: Size, memory: statements.Array) -> None:
        self._flat[home] = Array(array.dtype, (length,))
        self.memory[self._flat[home]] = memory.reshape(-1)

    def of(self, home: Buffer) -> statements.Array:
        return self.memory[self._flat[home]]

    def locate(self, home: Hashable, array: Array, index: Indices) -> tuple[Array, Index]:
        cut = self.strips
        if not cut or home in self._bound or array not in cut.batch.layouts:
            return self._flat[home], indices.ravel(index, array.shape)
        outer, item, inner = cut.batch.parts(array, index)
        length = cut.batch.layouts[array].sizes[1]
        parts = (outer, cut.length * length), (item, length), (cut.strip, -cut.length * length)
        return self._flat[home], indices.total([*parts, (inner, 1)])


def _tile(dtype: DType, length: int, number: int) -> statements.Array:
    """`number` tells apart the tiles that one nest needs."""
    return dtypes.on_stack(dtype, length)


def _in_scratch(dtype: DType, start: Size) -> statements.Array:
    stored = dtypes.stored_as(dtype)
    plane = builder.current().new_buffer(stored.name, 0, nodes.SCRATCH)
    return dataclasses.replace(
        dtypes.array_in(plane, dtype, (-1,)), offset=start // stored.itemsize
    )
