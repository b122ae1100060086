"""Decides where the arrays of a kernel lie, with the planner and the verifier of `plan`.

The block becomes steps over buffers, as a procedure does. A launch among them is a statement.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from iree.jax.compiler import choices
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.loops.nodes import Array
from iree.jax.compiler.loops.statements import Block, Branch, Loop, Statement
from iree.jax.compiler.plan import placing, steps, verifier
from iree.jax.compiler.plan.steps import Buffer, Copy, Launch, Port, Procedure, Role, Step


class Program:
    """A block as placed steps. `nbytes` gives the memory that an array needs at a time.

    Every workgroup computes all of the `common` results, so it must do so in memory of its own.
    `donated` pairs inputs with the results that take their memory, by their positions.
    """

    def __init__(
        self,
        block: Block,
        inputs: Sequence[Array],
        nbytes: Callable[[Array], Size],
        common: Container[Array] = (),
    ) -> None:
        self._block, self._inputs, self._nbytes, self._common = block, inputs, nbytes, common
        self.donated = self._find_heirs()
        # A result that cannot take its input's memory must not seem to.
        while lost := self._place():
            self.donated = {i: j for i, j in self.donated.items() if i not in lost}

    def _find_heirs(self) -> dict[int, int]:
        inputs = {x: position for position, x in enumerate(self._inputs)}
        origins = _origins(self._block.statements)
        found: dict[int, int] = {}
        for position, result in enumerate(self._block.results):
            if (origin := origins.get(result)) in inputs and not self._is_small(result):
                found.setdefault(inputs[origin], position)
        return found

    def _place(self) -> set[int]:
        block = self._block
        self.buffers: dict[Array, Buffer] = {}
        # An array of each buffer's type, and the statement behind each launch and loop.
        self.arrays: dict[Buffer, Array] = {}
        self.statements: dict[Step, Statement] = {}
        self.stack_bytes = 0
        # A result that nothing here reads is written where it belongs.
        self._unread = set(block.results).difference(*(x.inputs for x in block.statements))
        self._unread.difference_update(x for s in block.statements if s.blocks for x in s.results)
        roles = (
            Role.DONATED if i in self.donated else Role.ARGUMENT for i in range(len(self._inputs))
        )
        self.inputs = list(map(self._buffer, self._inputs, roles))
        self.buffers.update(zip(self._inputs, self.inputs, strict=True))
        self.results = [self._buffer(x, Role.RESULT) for x in block.results]
        self.steps = (*self._steps(block), *self._copies(block.results, self.results))
        ports = (
            tuple(Port(x, (), self.arrays[x].dtype) for x in xs)
            for xs in (self.inputs, self.results)
        )
        procedure = Procedure("a kernel", next(ports), next(ports), self.steps)
        self.placement = placing.place(procedure, self.donated, may_swap=False)
        verifier.verify(procedure, self.placement)
        homes = self.placement.homes
        return {i for i, j in self.donated.items() if homes[self.results[j]] is not self.inputs[i]}

    def _is_small(self, array: Array) -> bool:
        return isinstance(nbytes := self._nbytes(array), int) and nbytes <= choices.SMALL_BYTES

    def _buffer(self, array: Array, role: Role = Role.TEMPORARY) -> Buffer:
        nbytes = self._nbytes(array)
        is_own = role is Role.TEMPORARY and self._is_small(array) and array not in self._unread
        if is_own and (
            array in self._common or self.stack_bytes + nbytes <= choices.REGISTER_BYTES
        ):
            role, self.stack_bytes = Role.REGISTER, self.stack_bytes + nbytes
        self.arrays[buffer := Buffer(nbytes, role)] = array
        return buffer

    def _new(self, arrays: Sequence[Array]) -> tuple[Buffer, ...]:
        self.buffers.update((x, self._buffer(x)) for x in arrays)
        return self._of(arrays)

    def _of(self, arrays: Iterable[Array]) -> tuple[Buffer, ...]:
        return tuple(map(self.buffers.__getitem__, arrays))

    def _copies(self, arrays: Iterable[Array], targets: Iterable[Buffer]) -> list[Copy]:
        return steps.copies(self._of(arrays), targets)

    def _steps(self, block: Block) -> Iterator[Step]:
        for statement in block.statements:
            results = self._new(statement.results)
            updated = self._of(statement.bases)
            yield from self._copies(statement.bases.values(), updated)
            step: Step
            if isinstance(statement, Loop):
                self.buffers.update(zip(statement.carried, results, strict=True))
                test, body = (tuple(self._steps(x)) for x in statement.blocks)
                carrying = steps.carrying(self._of(statement.body.results), results, self._spare)
                step = steps.Loop(test, self.buffers[statement.test.results[0]], (*body, *carrying))
            elif isinstance(statement, Branch):
                arms = (
                    (*self._steps(x), *self._copies(x.results, results)) for x in statement.arms
                )
                step = steps.Branch(self.buffers[statement.choice], tuple(arms))
            else:
                outputs = tuple(x for x in results if x not in updated)
                step = Launch(0, 1, updated, self._of(statement.read), outputs, ())
            self.statements[step] = statement
            yield step

    def _spare(self, buffer: Buffer) -> Buffer:
        return self._buffer(self.arrays[buffer])


def _origins(
    statements: Iterable[Statement], known: Mapping[Array, Array] = {}
) -> dict[Array, Array]:
    """For each array that a chain of updates leads to, where that chain begins."""
    found = dict(known)
    for statement in statements:
        found |= {new: found.get(old, old) for new, old in statement.bases.items()}
        for arm in statement.arms if isinstance(statement, Branch) else ():
            inner, own = _origins(arm.statements, found), set(arm.inputs)
            for new, old in zip(statement.results, arm.results, strict=True):
                if old in inner or old in own:
                    found.setdefault(new, inner.get(old, old))
    return found
