"""What the host does, as statements of C that tell which variables they read and write."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

BUFFER = "Buffer"


@dataclass(frozen=True, order=True)
class Variable:
    """A global is a member of the instance, and lasts from call to call."""

    name: str
    type: str
    is_global: bool = False

    @property
    def value(self) -> "Expression":
        return Expression(self.name, frozenset([self]), bound=lambda known: known[self])


@dataclass(frozen=True)
class Expression:
    """C without effects, which binds as tightly as a cast. `number` is a literal's value.

    `bound` gives the most that a size, or a buffer's size, can be, from the same of each variable.
    """

    text: str
    reads: frozenset[Variable] = frozenset()
    number: int | None = None
    bound: Callable[[Mapping[Variable, float]], float] = field(
        default=lambda _: math.inf, compare=False
    )

    @property
    def buffers(self) -> frozenset[Variable]:
        return frozenset(variable for variable in self.reads if variable.type == BUFFER)


Operand = Expression | int


def expression(operand: Operand) -> Expression:
    if isinstance(operand, Expression):
        return operand
    text = "INT64_MIN" if operand == -(2**63) else str(operand)
    return Expression(text, number=operand, bound=lambda _: operand)


def compose(
    template: str, *operands: Operand, bound: Callable[..., float] = lambda *_: math.inf
) -> Expression:
    """Fills the braces of `template`, as `str.format` does. `bound` takes the operands' bounds."""
    parts = [expression(operand) for operand in operands]
    used = (part for i, part in enumerate(parts) if "{}" in template or f"{{{i}}}" in template)
    return Expression(
        template.format(*(part.text for part in parts)),
        frozenset().union(*(part.reads for part in used)),
        bound=lambda known: bound(*(part.bound(known) for part in parts)),
    )


def listing(type_: str, items: Sequence[Operand]) -> Expression:
    """Two arguments of a helper: an array and its length."""
    return compose(f"LIST({type_}{', {}' * len(items)})", *items) if items else Expression("NONE")


@dataclass(frozen=True, eq=False)
class Assignment:
    """A buffer then lies in the memory of one of those that `value` reads, or in the weights."""

    target: Variable
    value: Expression


@dataclass(frozen=True, eq=False)
class Allocation:
    """Gives `target` memory of its own, of `value` bytes."""

    target: Variable
    value: Expression


@dataclass(frozen=True, eq=False)
class Call:
    """A call that can fail. It may write an integer to `target`."""

    value: Expression
    target: Variable | None = None


Step = Assignment | Allocation | Call


@dataclass(eq=False)
class Jump:
    """Its `moves` all read before any of them writes."""

    condition: Expression | None
    block: "Block"
    moves: list[Assignment]


@dataclass(eq=False)
class Block:
    """After the steps it takes the first jump whose condition holds. Without jumps it returns."""

    steps: list[Step] = field(default_factory=list)
    jumps: list[Jump] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Routine:
    blocks: list[Block]

    def steps(self) -> Iterator[Step]:
        """With the moves of the jumps."""
        for block in self.blocks:
            yield from block.steps
            yield from (move for jump in block.jumps for move in jump.moves)

    def drop_unused_variables(self) -> None:
        """C compilers warn of those."""
        sources: dict[Variable, list[Expression]] = {}
        pending = [j.condition for block in self.blocks for j in block.jumps if j.condition]
        for step in self.steps():
            if isinstance(step, Assignment) and not step.target.is_global:
                sources.setdefault(step.target, []).append(step.value)
            else:
                pending.append(step.value)
        while pending:
            pending += (value for read in pending.pop().reads for value in sources.pop(read, ()))
        for block in self.blocks:
            block.steps = [step for step in block.steps if step.target not in sources]
            for jump in block.jumps:
                jump.moves = [move for move in jump.moves if move.target not in sources]


@dataclass(frozen=True)
class Schedule:
    """`initializer` runs once, and then the procedures, by name, in any order.

    `messages` are those of the program's checks.
    """

    initializer: Routine
    procedures: dict[str, Routine]
    globals: list[Variable]
    kernels: list[str]
    messages: Sequence[str] = ()

    @property
    def routines(self) -> list[Routine]:
        return [self.initializer, *self.procedures.values()]
