"""The statements of the loop IR. Each defines new arrays, and none changes what another sees."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from iree.compiler import ir

from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels.nodes import Kernel
from iree.jax.compiler.loops import expressions, indices, rewriting
from iree.jax.compiler.loops.indices import Indices
from iree.jax.compiler.loops.nodes import Apply, Array, Axis, Expression, Index, Load, Node, Reduce


@dataclass(frozen=True)
class Store:
    """Writes an element if `guard` holds. A `combiner`, such as "add", also takes the old one."""

    array: Array
    index: Indices
    value: Expression
    guard: Expression = expressions.TRUE
    combiner: str | None = None

    @property
    def position(self) -> Index:
        return indices.ravel(self.index, self.array.shape)


@dataclass(frozen=True, eq=False)
class Nest:
    """Does its stores at each index of its axes, after it has computed all their values.

    Any order will do, unless some axes are `ordered`, as those that list a scatter's places are.
    Then only the axes before those are independent, and the last axis takes no place twice.
    """

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    ordered: frozenset[Axis] = frozenset()

    @property
    def roots(self) -> list[Node]:
        return [x for store in self.stores for x in (store.guard, *store.index, store.value)]

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """Each comes after its operands."""
        return list(rewriting.walk(self.roots))

    @functools.cached_property
    def loads(self) -> list[Load]:
        return [node for node in self.nodes if isinstance(node, Load)]

    @property
    def accesses(self) -> list[Load | Store]:
        return [*self.loads, *self.stores]

    @functools.cached_property
    def reductions(self) -> list[Reduce]:
        return [node for node in self.nodes if isinstance(node, Reduce)]

    @functools.cached_property
    def operations(self) -> int:
        """A measure of its code."""
        return len(self.stores) + sum(isinstance(node, Apply | Load) for node in self.nodes)

    def changed(self, changes: rewriting.Changes, axes: Sequence[Axis] | None = None) -> "Nest":
        """With what `rewriting.rewritten` has found, and with new axes if it has replaced some."""

        def new(node: Node) -> Any:
            return changes.get(node, node)

        stores = (
            Store(x.array, tuple(map(new, x.index)), new(x.value), new(x.guard), x.combiner)
            for x in self.stores
        )
        ordered = frozenset().union(*(new(axis).axes for axis in self.ordered))
        return Nest(self.axes if axes is None else tuple(axes), tuple(stores), ordered)

    def substituted(self, values: Mapping[Axis, Index], axes: Sequence[Axis]) -> "Nest":
        return self.changed(rewriting.rewritten(self.roots, values), axes)


def unrolled(nest: Nest, axes: Sequence[Axis]) -> Nest:
    """With a copy of the stores for each index of these axes."""
    rest, stores = tuple(x for x in nest.axes if x not in axes), list[Store]()
    for step in itertools.product(*(range(axis.size) for axis in axes)):
        stores += nest.substituted(dict(zip(axes, map(indices.of, step), strict=True)), rest).stores
    return Nest(rest, tuple(stores), nest.ordered)


def filling(array: Array, element: Callable[[Indices], Expression]) -> Nest:
    """The nest that writes each element of an array."""
    axes, index = indices.over(array.shape)
    return Nest(axes, (Store(array, index, element(index)),))


@dataclass(frozen=True, eq=False)
class Block:
    statements: tuple["Statement", ...]
    results: tuple[Array, ...] = ()

    @functools.cached_property
    def inputs(self) -> list[Array]:
        """The arrays that it needs from around it."""
        own = {x for statement in self.statements for x in statement.results}
        read = (x for statement in self.statements for x in statement.inputs)
        return [x for x in dict.fromkeys([*read, *self.results]) if x not in own]


@dataclass(frozen=True, eq=False)
class Statement:
    """`op` is the operation of StableHLO that it stands for, or the last of several."""

    op: ir.Operation
    results: tuple[Array, ...]

    @functools.cached_property
    def inputs(self) -> list[Array]:
        inner = (x for block in self.blocks for x in block.inputs if x not in self._arguments)
        return list(dict.fromkeys([*self.in_memory, *self.read, *inner]))

    @property
    def bases(self) -> Mapping[Array, Array]:
        """For each result that begins as a copy of an input, that input. Few copies are made."""
        return {}

    @property
    def in_memory(self) -> Sequence[Array]:
        """The inputs that it needs as memory, rather than element by element."""
        return list(self.bases.values())

    @property
    def read(self) -> Sequence[Array]:
        """The inputs that it reads while it writes its results."""
        return ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    @property
    def has_effect(self) -> bool:
        return any(x.has_effect for block in self.blocks for x in block.statements)

    def with_blocks(self, blocks: Iterable[Block]) -> "Statement":
        return self

    @property
    def _arguments(self) -> Sequence[Array]:
        return ()


@dataclass(frozen=True, eq=False)
class Compute(Statement):
    """Runs nests that write different elements. They load a result only where they store it.

    `origins` are the operations that were fused into it. One that `is_pinned` keeps its memory,
    and `reason` says why it is not computed where it is read.
    """

    nests: tuple[Nest, ...]
    updated: Mapping[Array, Array] = field(default_factory=dict)
    origins: tuple[ir.Operation, ...] = ()
    is_pinned: bool = False
    reason: str = ""

    @property
    def bases(self) -> Mapping[Array, Array]:
        return self.updated

    @functools.cached_property
    def element(self) -> Expression | None:
        """Its one result as a function of the axes of `indices.over`, if it has that form."""
        return self.nests[0].stores[0].value if self.is_map and len(self.results) == 1 else None

    @functools.cached_property
    def is_map(self) -> bool:
        """Whether one nest writes one element of each result at each index, in their order."""
        stores = self.nests[0].stores
        if self.updated or len(self.nests) > 1 or len(stores) != len(self.results):
            return False
        return all(store.index == indices.over(store.array.shape)[1] for store in stores)

    @functools.cached_property
    def read(self) -> Sequence[Array]:
        loaded = dict.fromkeys(x.array for nest in self.nests for x in nest.loads)
        return [x for x in loaded if x not in self.results]


@dataclass(frozen=True, eq=False)
class AnyActive(Compute):
    """Whether any item of a batched loop goes on. An iteration changes none of the others.

    So a part of the items can be run by itself, to its own end.
    """


@dataclass(frozen=True, eq=False)
class Loop(Statement):
    """Both blocks see `carried`. `count` is the number of iterations, if that is known."""

    starts: tuple[Array, ...]
    carried: tuple[Array, ...]
    test: Block
    body: Block
    count: Size | None

    @property
    def bases(self) -> Mapping[Array, Array]:
        return dict(zip(self.results, self.starts, strict=True))

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.test, self.body

    def with_blocks(self, blocks: Iterable[Block]) -> "Loop":
        test, body = blocks
        return dataclasses.replace(self, test=test, body=body)

    @property
    def _arguments(self) -> Sequence[Array]:
        return self.carried


@dataclass(frozen=True, eq=False)
class Branch(Statement):
    """Runs the arm that `choice` numbers, or else the last. True chooses the first of two."""

    choice: Array
    arms: tuple[Block, ...]

    @property
    def in_memory(self) -> Sequence[Array]:
        return [self.choice]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.arms

    def with_blocks(self, blocks: Iterable[Block]) -> "Branch":
        return dataclasses.replace(self, arms=tuple(blocks))


@dataclass(frozen=True, eq=False)
class Call(Statement):
    """Runs a kernel that is scheduled already, such as a matmul. It updates its first operands.

    `sizes` are as `kernels.calls` lists them.
    """

    operands: tuple[Array, ...]
    updates: int
    kernel: Kernel
    sizes: tuple[Size, ...]

    @property
    def bases(self) -> Mapping[Array, Array]:
        return dict(zip(self.results[: self.updates], self.operands, strict=False))

    @property
    def in_memory(self) -> Sequence[Array]:
        return self.operands

    @property
    def read(self) -> Sequence[Array]:
        return self.operands[self.updates :]


@dataclass(frozen=True, eq=False)
class Host(Statement):
    """An operation that no kernel runs, such as a check, a callback or the store of a global."""

    operands: tuple[Array, ...]
    is_ordered: bool

    @property
    def in_memory(self) -> Sequence[Array]:
        return self.operands

    @property
    def has_effect(self) -> bool:
        return self.is_ordered


@dataclass(frozen=True, eq=False)
class Fused(Statement):
    """One kernel runs its block. With a `count`, it takes so many `items` apart."""

    block: Block
    count: Size | None = None

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.block,)


class Function(NamedTuple):
    """`sources` has the arrays that no statement defines. An empty one or a table has no value."""

    op: ir.Operation
    block: Block
    sources: Mapping[Array, ir.Value | None]


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Each statement, before those inside it."""
    for statement in statements:
        yield statement
        for block in statement.blocks:
            yield from walk(block.statements)


def nests_in(statements: Iterable[Statement]) -> Iterator[Nest]:
    return (nest for x in walk(statements) if isinstance(x, Compute) for nest in x.nests)


def without_unused(block: Block) -> Block:
    """Drops the statements and the stores whose results nothing needs. Inner blocks stay."""
    needed, kept = set(block.results), []
    for statement in reversed(block.statements):
        live = tuple(x for x in statement.results if x in needed)
        if not live and statement.results and not statement.has_effect:
            continue
        if isinstance(statement, Compute) and statement.is_map and live != statement.results:
            (nest,) = statement.nests
            nest = Nest(nest.axes, tuple(x for x in nest.stores if x.array in needed))
            statement = dataclasses.replace(statement, results=live, nests=(nest,))
        needed.update(statement.inputs)
        kept.append(statement)
    return Block(tuple(reversed(kept)), block.results)
