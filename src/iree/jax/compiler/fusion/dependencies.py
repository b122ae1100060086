"""Orders the statements of a block, and gathers them into groups without making a cycle."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from iree.jax.compiler import choices
from iree.jax.compiler.loops.nodes import Array
from iree.jax.compiler.loops.statements import Statement

T = TypeVar("T")


def is_small(array: Array) -> bool:
    """Whether a copy of it costs next to nothing."""
    return isinstance(array.nbytes, int) and array.nbytes <= choices.SMALL_BYTES


def overwritten(statement: Statement) -> list[Array]:
    """The large inputs that it would rather be the last to need."""
    inner = (x for block in statement.blocks for s in block.statements for x in overwritten(s))
    found = (*statement.bases.values(), *(x for x in inner if x in statement.inputs))
    return [x for x in found if not is_small(x)]


def ancestors(statements: Sequence[Statement]) -> list[int]:
    """For each statement, those that must run before it, as bits by their positions."""
    found, made, effects = list[int](), dict[Array, int](), 0
    for position, statement in enumerate(statements):
        before = effects
        for array in statement.inputs:
            before |= made.get(array, 0)
        found.append(before)
        made |= dict.fromkeys(statement.results, before | 1 << position)
        effects = before | 1 << position if statement.has_effect else effects
    return found


def readers_first(
    statements: Sequence[Statement], wanted: Mapping[Statement, Sequence[Array]]
) -> list[Statement]:
    """An order in which each statement follows, if it can, all others that read what it wants."""
    if not any(wanted.values()):
        return list(statements)
    before, readers = ancestors(statements), dict[Array, list[int]]()
    for position, statement in enumerate(statements):
        for array in statement.inputs:
            readers.setdefault(array, []).append(position)
    order, done, waiting = list[Statement](), 0, 0

    def needs(position: int) -> Iterator[int]:
        while missing := before[position] & ~done:
            yield (missing & -missing).bit_length() - 1
        for reader in (x for array in wanted.get(statements[position], ()) for x in readers[array]):
            if not (done >> reader & 1 or (before[reader] | 1 << reader) & waiting):
                yield reader

    pending = [(-1, (x for x, _ in enumerate(statements) if not done >> x & 1))]
    while pending:
        position, rest = pending[-1]
        if (first := next(rest, None)) is not None:
            waiting |= 1 << first
            pending.append((first, needs(first)))  # type: ignore[arg-type]
        elif pending.pop()[0] >= 0:
            order.append(statements[position])
            done, waiting = done | 1 << position, waiting & ~(1 << position)
    return order


@dataclass(eq=False)
class Group(Generic[T]):
    """`state` is what a pass keeps about it. `before` has the groups that run first, as bits."""

    number: int
    state: T
    members: list[Statement] = field(default_factory=list)
    needs: dict["Group[T]", None] = field(default_factory=dict)
    before: int = 0


class Groups(Generic[T]):
    """Takes statements in their order. An update stays after the readers that it came after."""

    def __init__(self) -> None:
        self._groups: list[Group[T]] = []
        self.makers: dict[Array, Group[T]] = {}
        self.readers: dict[Array, dict[Group[T], None]] = {}
        self._last_effect: list[Group[T]] = []

    def _needs(self, statement: Statement) -> list[Group[T]]:
        makers = (self.makers[x] for x in statement.inputs if x in self.makers)
        readers = (group for x in overwritten(statement) for group in self.readers.get(x, ()))
        return list(dict.fromkeys([*makers, *readers, *self._last_effect]))

    def open_to(self, statement: Statement, groups: Iterable[Group[T]]) -> Iterator[Group[T]]:
        """Those of the groups that a statement could join, the latest first."""
        between = 0
        for need in self._needs(statement):
            between |= need.before
        ordered = sorted(set(groups), key=lambda group: -group.number)
        return (group for group in ordered if not between >> group.number & 1)

    def new(self, statement: Statement, state: T) -> Group[T]:
        self._groups.append(group := Group(len(self._groups), state))
        self.add(statement, group)
        return group

    def add(self, statement: Statement, group: Group[T]) -> None:
        before = group.before
        for need in (x for x in self._needs(statement) if x is not group):
            group.needs[need] = None
            before |= need.before | 1 << need.number
        if before != group.before and group.members:
            for later in self._groups:
                later.before |= before if later.before >> group.number & 1 else 0
        group.before = before
        group.members.append(statement)
        self.makers |= dict.fromkeys(statement.results, group)
        for array in statement.inputs:
            self.readers.setdefault(array, {})[group] = None
        self._last_effect = [group] if statement.has_effect else self._last_effect

    def ordered(self) -> Iterator[Group[T]]:
        """Each as early as its first statement was, if what it needs allows."""
        missing, users = [len(x.needs) for x in self._groups], [list[int]() for _ in self._groups]
        for group in self._groups:
            for need in group.needs:
                users[need.number].append(group.number)
        ready = [number for number, count in enumerate(missing) if not count]
        while ready:
            yield self._groups[number := heapq.heappop(ready)]
            for user in users[number]:
                missing[user] -= 1
                if not missing[user]:
                    heapq.heappush(ready, user)
