"""Collects the steps of a plan that launches common kernels."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from iree.jax.backend.eager import movers, templates, views
from iree.jax.backend.eager.views import View
from iree.jax.compiler.plan.steps import (
    Buffer,
    Clear,
    Copy,
    KernelSource,
    Launch,
    Plan,
    Port,
    Procedure,
    Role,
    Step,
)
from iree.jax.compiler.planner import building, planning
from iree.jax.format.arrays import Array


class UncommonError(Exception):
    """The common kernels cannot run a program, or it has too much work for them."""


class Recorder:
    """`work` counts the elements that the steps pass over.

    `roundings` counts how often floats are rounded. A sum or a formula counts as twice.
    """

    def __init__(self, most_work: int) -> None:
        self.work = self.roundings = 0
        self._most_work = most_work
        self._steps: list[Step] = []
        self._kernels: dict[KernelSource, int] = {}
        self._tables: dict[str, bytes] = {}
        self._wholes: dict[View, Buffer] = {}
        self._no_places = self.constant(np.zeros((), movers.PLACE))

    def count(self, work: int) -> None:
        self.work += work
        if self.work > self._most_work:
            raise UncommonError

    def constant(self, array: Array) -> View:
        return View.of(self._table(array.tobytes()), array.dtype, array.shape)

    def iota(self, length: int) -> View:
        found = View.new(np.dtype(np.int32), [length])
        self.launch(movers.iota(), outputs=[found.buffer], sizes=[length])
        self.count(length)
        return found

    def whole(self, view: View) -> Buffer:
        """A buffer with just the view's elements, in row-major order. It must not be changed."""
        if view.is_whole:
            return view.buffer
        if view not in self._wholes:
            self._wholes[view] = self.gather(view).buffer
        return self._wholes[view]

    def reshaped(self, view: View, shape: Sequence[int]) -> View:
        long, kept = ([i for i, n in enumerate(x) if n != 1] for x in (view.shape, shape))
        if [view.shape[i] for i in long] == [shape[i] for i in kept]:
            return view.transposed(long).broadcast(shape, kept)
        return View.of(self.whole(view), view.dtype, shape)

    def copy(self, view: View) -> View:
        """A new array that may be changed."""
        found = View.new(view.dtype, view.shape)
        self._steps.append(Copy(self.whole(view), found.buffer))
        return found

    def zeros(self, dtype: np.dtype[Any], shape: Sequence[int]) -> View:
        """A new array that may be changed."""
        found = View.new(dtype, shape)
        self._steps.append(Clear(found.buffer))
        return found

    def gather(self, view: View, places: View | None = None) -> View:
        """Reads each element from as much further on as `places`, of the same shape, says."""
        found = View.new(view.dtype, view.shape)
        places, walk = self._walk(view, places)
        kernel = movers.read(view.dtype.itemsize)
        self.launch(kernel, [], [view.buffer, places.buffer], [found.buffer], walk)
        return found

    def store(self, target: View, source: View, places: View | None = None) -> None:
        """Writes into a view of an array that may be changed. `places` is as for `gather`."""
        if source.size:
            places, walk = self._walk(target, places)
            inputs = [places.buffer, self.whole(source)]
            self.launch(movers.write(target.dtype.itemsize), [target.buffer], inputs, [], walk)

    def places(self, shape: Sequence[int], starts: Iterable[tuple[View, int, int]]) -> View:
        """Each of `starts` has an axis's indices, the highest that it allows, and its stride."""
        found = self.zeros(movers.PLACE, shape)
        for indices, highest, stride in starts:
            if highest:
                kernel, given = movers.add_places(indices.dtype), [found.size, highest, stride]
                self.launch(kernel, [found.buffer], [self.whole(indices)], [], given)
                self.count(found.size)
        return found

    def compute(
        self,
        operation: str,
        operands: Sequence[tuple[View, str]],
        results: Sequence[tuple[View, str]],
        lengths: dict[str, int],
    ) -> None:
        """Runs a template. Each array is taken as one with the axes that its letters name.

        The results are new arrays.
        """
        types = (tuple((x.dtype.name, axes) for x, axes in side) for side in (operands, results))
        plan = templates.plan(template := templates.Template(operation, *types))
        (procedure,) = plan.procedures
        if plan.initializer.steps:
            raise UncommonError
        size = templates.evaluator(template, tuple(n for _, n in sorted(lengths.items())))

        scratch = {x: Buffer(size(x.nbytes)) for x in procedure.spots}

        def ours(buffer: Buffer) -> Buffer:
            if buffer.role is Role.ARGUMENT:
                return self.whole(operands[int(buffer.key)][0])
            if buffer.role is Role.RESULT:
                return results[int(buffer.key)][0].buffer
            if buffer.role is Role.CONSTANT:
                return self._table(plan.tables[str(buffer.key)])
            return scratch[buffer]

        for step in procedure.steps:
            if isinstance(step, Copy):
                self._steps.append(Copy(ours(step.source), ours(step.target)))
            elif isinstance(step, Launch):
                updated, inputs, outputs = (
                    [*map(ours, x)] for x in (step.updated, step.inputs, step.outputs)
                )
                given, workgroups = list(map(size, step.sizes)), size(step.workgroups)
                self.launch(plan.kernels[step.kernel], updated, inputs, outputs, given, workgroups)
            else:
                raise UncommonError

    def launch(
        self,
        kernel: KernelSource,
        updated: Sequence[Buffer] = (),
        inputs: Sequence[Buffer] = (),
        outputs: Sequence[Buffer] = (),
        sizes: Sequence[int] = (),
        workgroups: int = 1,
    ) -> None:
        number = self._kernels.setdefault(kernel, len(self._kernels))
        buffers = tuple(updated), tuple(inputs), tuple(outputs)
        self._steps.append(Launch(number, workgroups, *buffers, tuple(sizes)))

    def finish(self, arguments: Sequence[View], results: Sequence[View]) -> Plan:
        outputs = []
        for position, view in enumerate(results):
            buffer = Buffer(view.size * view.dtype.itemsize, Role.RESULT, position)
            self._steps.append(Copy(self.whole(view), buffer))
            outputs.append(Port(buffer, view.shape, view.dtype))
        inputs = tuple(Port(x.buffer, x.shape, x.dtype) for x in arguments)
        # In one order for all programs, so that those with the same kernels share their linking.
        kernels = sorted(self._kernels)
        numbers = {self._kernels[kernel]: number for number, kernel in enumerate(kernels)}
        steps = tuple(
            dataclasses.replace(x, kernel=numbers[x.kernel]) if isinstance(x, Launch) else x
            for x in self._steps
        )
        main = planning.planned(Procedure("main", inputs, tuple(outputs), steps))
        return Plan(Procedure(building.INITIALIZER, (), (), ()), [main], {}, kernels, self._tables)

    def _table(self, data: bytes) -> Buffer:
        self._tables[symbol := hashlib.sha256(data).hexdigest()] = data
        return Buffer(len(data), Role.CONSTANT, symbol)

    def _walk(self, view: View, places: View | None) -> tuple[View, list[int]]:
        """The places, and the sizes with which a mover walks over a view."""
        places = places or self._no_places.broadcast(view.shape)
        shape, strides = views.merged(view.shape, view.strides, places.strides)
        if (spare := movers.RANK - len(shape)) < 0:
            raise UncommonError
        self.count(view.size)
        padded = (n for x in (shape, *strides) for n in (*[int(x is shape)] * spare, *x))
        return places, [view.offset, *padded]
