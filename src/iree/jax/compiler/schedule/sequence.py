"""Writes the statements of a kernel one after another, with their loops and branches."""

import dataclasses
from collections.abc import Hashable, Mapping

import numpy as np

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.nodes import Buffer as Binding
from iree.jax.compiler.kernels.values import Number, Value
from iree.jax.compiler.loops import indices
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import Array, Axis, Index, Load
from iree.jax.compiler.loops.statements import (
    Call,
    Compute,
    Loop,
    Nest,
    Statement,
    filling,
    walk,
)
from iree.jax.compiler.plan import steps
from iree.jax.compiler.plan.steps import Buffer, Copy, Launch, Steps
from iree.jax.compiler.schedule import costs, nests
from iree.jax.compiler.schedule.arrays import Arrays
from iree.jax.compiler.schedule.memory import Program
from iree.jax.compiler.schedule.reductions import Extents
from iree.jax.compiler.schedule.target import Target


def may_run_long(statement: Statement) -> bool:
    """Whether it is a loop that Ctrl-C should be able to end."""
    if not isinstance(statement, Loop):
        return False
    is_counted = all(x.count is not None for x in walk([statement]) if isinstance(x, Loop))
    time = costs.of_statement(statement)
    return not (is_counted and costs.is_under(time, choices.LONGEST_UNSTOPPABLE))


class Sequencer:
    """A loop that ends at the stop `flag` leaves unfinished values, which the plan discards."""

    def __init__(
        self,
        program: Program,
        arrays: Arrays,
        target: Target,
        flag: Binding | None,
        outer: Mapping[Axis, Number],
        extents: Extents,
    ) -> None:
        self.program, self._arrays, self._flag = program, arrays, flag
        self._homes = program.placement.homes
        self._site = nests.Site(target, arrays.memory, self._locate, arrays.tile, outer, extents)

    def write(self, block: Steps) -> None:
        cut = self._arrays.strips
        for step in block:
            statement = self.program.statements.get(step)
            if isinstance(step, Copy):
                source, target = self._homes[step.source], self._homes[step.target]
                self.copy(source, target, self.program.arrays[step.target])
            elif isinstance(step, steps.Loop) and statement:
                self._loop(step, may_run_long(statement))
            elif isinstance(step, steps.Branch):
                self._branch(step)
            elif isinstance(step, Launch) and isinstance(statement, Call):
                self._call(step, statement)
            else:
                assert isinstance(statement, Compute)
                for nest in statement.nests:
                    nests.write(cut.part(nest) if cut else nest, self._site)

    def _locate(self, array: Array, index: Indices) -> tuple[Array, Index]:
        return self._arrays.locate(self._homes[self.program.buffers[array]], array, index)

    def copy(self, source: Hashable, target: Hashable, array: Array) -> None:
        """Copies between two homes. It moves bits, since a conversion could change a NaN."""
        if source is target:
            return
        homes = source, target
        cut, nest = self._arrays.strips, filling(array, lambda index: Load(array, index))
        if cut and array in cut.batch.layouts:
            outer, inner = cut.batch.layouts[array]
            axes, index = indices.over((*outer, 1, *inner))
            place = len(indices.over(outer)[0])
            index = (*index[: len(outer)], indices.of(cut.batch.item), *index[len(outer) + 1 :])
            index = indices.reshaped(index, (*outer, cut.batch.count, *inner), array.shape)
            store = dataclasses.replace(nest.stores[0], index=index, value=Load(array, index))
            nest = cut.part(Nest((*axes[:place], cut.batch.item, *axes[place:]), (store,)))
        (store,) = nest.stores
        (given, read), (kept, written) = (self._arrays.locate(x, array, store.index) for x in homes)
        raw = {
            x: dataclasses.replace(memory, dtype=memory.stored_dtype, encoding=None)
            for x, memory in zip((given, kept), map(self._arrays.of, homes), strict=True)
        }
        store = dataclasses.replace(store, array=kept, index=(written,), value=Load(given, (read,)))
        site = dataclasses.replace(self._site, memory=raw, locate=lambda x, index: (x, index[0]))
        nests.write(Nest(nest.axes, (store,)), site)

    def _scalar(self, buffer: Buffer) -> Value:
        return self._arrays.of(self._homes[buffer]).load(0, None)

    def _loop(self, loop: steps.Loop, may_run_long: bool) -> None:
        def holds() -> Value:
            self.write(loop.test)
            truth = self._scalar(loop.condition)
            if not (self._flag and may_run_long):
                return truth
            start, word = values.constant(0), np.dtype(np.int32)
            goes_on: Value = (
                values.define("load_volatile", [start], word, buffers=(self._flag,)) == 0
            )
            return goes_on & truth  # type: ignore[no-any-return]

        with statements.while_(holds):
            self.write(loop.body)

    def _branch(self, branch: steps.Branch) -> None:
        choice, last = self._scalar(branch.choice), len(branch.arms) - 1
        if choice.dtype == values.BOOL:
            conditions = [choice, ~choice]
        else:
            conditions = [*(choice == arm for arm in range(last)), (choice < 0) | (choice >= last)]
        for condition, arm in zip(conditions, branch.arms, strict=True):
            with statements.when(condition):
                self.write(arm)

    def _call(self, launch: Launch, call: Call) -> None:
        arrays = [self._arrays.of(self._homes[x]) for x in launch.buffers]
        count, *sizes = call.sizes
        with statements.loop(0, count) as workgroup:
            statements.call(
                call.kernel, workgroup, sizes[len(sizes) - len(call.kernel.sizes) :], arrays
            )
