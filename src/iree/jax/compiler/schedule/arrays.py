"""The memory of a kernel: its bindings, its stack and its scratch."""

import collections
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
from iree.jax.compiler.loops.statements import Call, Compute
from iree.jax.compiler.plan.steps import Buffer, Launch, Role
from iree.jax.compiler.schedule import layouts
from iree.jax.compiler.schedule.layouts import Place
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
        self._layouts: dict[Hashable, layouts.Layout] = {}
        # Operands that the kernel first copies to its stack: the binding, the copy, and their type.
        self.staged: list[tuple[Hashable, Buffer, Array]] = []
        self.tile = functools.cache(_tile)

    def bind(self, home: Hashable, array: Array) -> None:
        """Makes it the kernel's next operand or result."""
        self._bound.add(home)
        self._add(home, array, array.size, dtypes.bind(array.dtype, array.shape))

    def allocate(self, program: Program) -> Size:
        """Gives memory to all other homes. Returns the bytes of scratch, which it binds last."""
        placement, room = program.placement, choices.STACK_BYTES - choices.TILE_BYTES
        room -= program.stack_bytes
        self._layouts = self._choose_layouts(program)
        for home in (x for x in program.inputs if x in self._layouts):
            if home.nbytes > room:
                del self._layouts[home]
            else:
                room -= home.nbytes
                self._stage(home, program.arrays[home])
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

    def of(self, home: Hashable) -> statements.Array:
        return self.memory[self._flat[home]]

    def locate(self, home: Hashable, array: Array, index: Indices) -> tuple[Array, Index]:
        return self._flat[home], self._place(home, array, index).position(self._layouts.get(home))

    def locate_own(self, array: Array, index: Indices) -> tuple[Array, Index]:
        """For an array that is its own home."""
        return self.locate(array, array, index)

    def _place(self, home: Hashable, array: Array, index: Indices) -> Place:
        """The place of an element in the part of its array that the kernel holds at a time."""
        cut = self.strips
        if not cut or home in self._bound or array not in cut.batch.layouts:
            return Place(home, index, array.shape)
        outer, inner = cut.batch.layouts[array]
        steps = list(indices.reshaped(index, array.shape, (*outer, cut.batch.count, *inner)))
        steps[len(outer)] = indices.total([(steps[len(outer)], 1), (cut.strip, -cut.length)])
        return Place(home, tuple(steps), (*outer, cut.length, *inner))

    def _choose_layouts(self, program: Program) -> dict[Hashable, layouts.Layout]:
        """Templates and other kernels take row-major arrays. A small operand can be copied."""
        homes, nests = program.placement.homes, list[layouts.Loops]()
        called, loaded = set[Buffer](), collections.Counter[Hashable]()
        for step, statement in program.statements.items():
            if isinstance(step, Launch) and isinstance(statement, Call):
                called.update(homes[x] for x in step.buffers)
            for whole in statement.nests if isinstance(statement, Compute) else ():
                nest = self.strips.part(whole) if self.strips else whole
                places = tuple(
                    self._place(homes[program.buffers[x.array]], x.array, x.index)
                    for x in nest.accesses
                )
                reduced = dict.fromkeys(x for reduce in nest.reductions for x in reduce.over)
                nests.append(layouts.Loops((*nest.axes, *reduced), places))
                for place in places:
                    loaded[place.home] += place.steps
        free = {x for x in homes.values() if x not in self._bound}
        free.update(x for x in program.inputs if self._may_stage(x, program.arrays[x], loaded[x]))
        return layouts.choose(nests, free - called)

    def _may_stage(self, operand: Buffer, array: Array, loads: int) -> bool:
        """Whether it is a small operand, common to all items, whose elements are loaded often."""
        if operand.role is not Role.ARGUMENT or (
            self.strips and array in self.strips.batch.layouts
        ):
            return False
        is_small = isinstance(array.nbytes, int) and array.nbytes <= choices.LARGEST_STAGED_OPERAND
        return is_small and loads >= 2 * array.size

    def _stage(self, home: Buffer, array: Array) -> None:
        binding = object()
        self._flat[binding] = self._flat[home]
        self._bound.add(binding)
        self._add(home, array, array.size, dtypes.on_stack(array.dtype, array.size))
        self.staged.append((binding, home, array))


def _tile(dtype: DType, length: int, number: int) -> statements.Array:
    """`number` tells apart the tiles that one nest needs."""
    return dtypes.on_stack(dtype, length)


def _in_scratch(dtype: DType, start: Size) -> statements.Array:
    stored = dtypes.stored_as(dtype)
    plane = builder.current().new_buffer(stored.name, 0, nodes.SCRATCH)
    return dataclasses.replace(
        dtypes.array_in(plane, dtype, (-1,)), offset=start // stored.itemsize
    )
