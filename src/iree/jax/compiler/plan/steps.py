"""The data of a plan."""

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from iree.jax.compiler.ir.polynomials import Size


class Role(enum.Enum):
    """Who provides a buffer's memory, and what the buffer's `key` is."""

    # A part of its procedure's arena.
    TEMPORARY = enum.auto()
    # Inside a kernel, a small array that has memory to itself, so that LLVM can do without that.
    REGISTER = enum.auto()
    # The caller's, by position. Only a donated argument may be overwritten.
    ARGUMENT = enum.auto()
    DONATED = enum.auto()
    # New memory that the caller gets, by position.
    RESULT = enum.auto()
    # A weight, or what the initializer has computed, by symbol. It never changes.
    CONSTANT = enum.auto()
    # A mutable global as the call finds it, by symbol.
    STATE = enum.auto()
    # New memory that becomes the global of that symbol once the call has succeeded.
    NEXT = enum.auto()
    # New memory for an operand or a result of a callback, by number.
    EXCHANGE = enum.auto()
    # An int32 that is set to stop the call.
    STOP_FLAG = enum.auto()


@dataclass(frozen=True, eq=False)
class Buffer:
    nbytes: Size
    role: Role = Role.TEMPORARY
    key: int | str = 0


class Port(NamedTuple):
    """An array that passes between a procedure and its caller or a callback."""

    buffer: Buffer
    shape: tuple[Size, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Launch:
    """Runs workgroups of one of the plan's kernels, in any order and on any threads.

    The kernel's arguments are the addresses of `buffers`, and then `sizes`. `time` is an estimate
    in picoseconds on one core, if there is one.
    """

    kernel: int
    workgroups: Size
    updated: tuple[Buffer, ...]
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    time: Size | None = None

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return *self.updated, *self.inputs, *self.outputs


@dataclass(frozen=True, eq=False)
class Copy:
    source: Buffer
    target: Buffer


@dataclass(frozen=True, eq=False)
class Swap:
    """Exchanges the memory of two temporary buffers, in place of a copy whose source is spent."""

    source: Buffer
    target: Buffer


@dataclass(frozen=True, eq=False)
class Clear:
    """Fills a buffer with zeros."""

    target: Buffer


@dataclass(frozen=True, eq=False)
class Branch:
    """Runs the arm that `choice` numbers, or else the last. That is an int32, or a boolean."""

    choice: Buffer
    arms: tuple["Steps", ...]


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `test`, and then `body` and itself again if the boolean `condition` is true.

    `iterations` is how often that happens, if the sizes decide it.
    """

    test: "Steps"
    condition: Buffer
    body: "Steps"
    iterations: Size | None = None


@dataclass(frozen=True, eq=False)
class Check:
    """Fails the call unless the int32 `status` is 0. It numbers `messages` from 1."""

    status: Buffer
    messages: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Callback:
    """Calls a function that the module imports, which may fail the call as a check does."""

    name: str
    operands: tuple[Port, ...]
    results: tuple[Port, ...]


@dataclass(frozen=True, eq=False)
class Call:
    """Runs one of the plan's subroutines, whose arena is `scratch`."""

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    scratch: Buffer
    can_be_stopped: bool = False


Step = Launch | Copy | Swap | Clear | Branch | Loop | Check | Callback | Call
Steps = tuple[Step, ...]


class Requirement(NamedTuple):
    """A call fails with `message`, before any step, if the size `holds` is 0."""

    holds: Size
    message: str


class Spot(NamedTuple):
    """Where in the arena a temporary buffer begins."""

    region: int
    offset: int


@dataclass(frozen=True)
class Procedure:
    """A function's steps over buffers, and the layout of its arena.

    Its sizes are polynomials, which `sizes.Evaluator` computes from the arguments' shapes. The
    arena is `regions`, one after another. Each is a multiple of 64 bytes, and the first is static.
    A result whose buffer is an argument's lies in that donated argument.
    """

    name: str
    arguments: tuple[Port, ...]
    results: tuple[Port, ...]
    steps: Steps
    # The new value of each global that it stores. If that is a STATE buffer, it is in place.
    stores: Mapping[str, Buffer] = field(default_factory=dict)
    # What each variable of the signature is, in terms of `sizes.dimension`.
    variables: Mapping[str, Size] = field(default_factory=dict)
    requirements: tuple[Requirement, ...] = ()
    regions: tuple[Size, ...] = (0,)
    spots: Mapping[Buffer, Spot] = field(default_factory=dict)

    @property
    def buffers(self) -> list[Buffer]:
        """All that its steps touch, in the order of their first use."""
        return list(dict.fromkeys(x for step in walk(self.steps) for x in touched(step)))

    @property
    def overwritten(self) -> list[Buffer]:
        """The state and the donated arguments that it changes in place."""
        found = (x for step in walk(self.steps) for x in written(step))
        return [x for x in dict.fromkeys(found) if x.role in (Role.STATE, Role.DONATED)]

    @property
    def can_be_stopped(self) -> bool:
        """Whether it has a loop, on the host or in a kernel, that watches the stop flag."""
        has_loop = any(
            isinstance(step, Loop) or (isinstance(step, Call) and step.can_be_stopped)
            for step in walk(self.steps)
        )
        return has_loop or any(x.role is Role.STOP_FLAG for x in self.buffers)


class KernelSource(NamedTuple):
    """A kernel's `code` from `kernels.native` or `.gpu`, the user's `lines`, and an estimated time.

    A GPU's thread group runs `per_group` of its workgroups.
    """

    name: str
    code: str
    lines: tuple[str, ...] = ()
    time: Size = 0
    per_group: int = 1


@dataclass(frozen=True)
class Plan:
    """All the procedures, kernels and tables of a module.

    The initializer runs once, and stores the first state and all constants that are computed. Any
    other CONSTANT buffer is one of `tables`, or else the weight of that symbol. For a mutable
    global, that weight is its first value.
    """

    initializer: Procedure
    procedures: Sequence[Procedure]
    subroutines: Mapping[str, Procedure]
    kernels: Sequence[KernelSource]
    tables: Mapping[str, bytes]

    @property
    def routines(self) -> list[Procedure]:
        return [self.initializer, *self.procedures, *self.subroutines.values()]


def copies(sources: Iterable[Buffer], targets: Iterable[Buffer]) -> list[Copy]:
    pairs = zip(sources, targets, strict=True)
    return [Copy(source, target) for source, target in pairs if target.nbytes != 0]


def carrying(
    following: Sequence[Buffer], carried: Sequence[Buffer], spare: Callable[[Buffer], Buffer]
) -> list[Copy]:
    """The copies that end an iteration. `spare` gives a new buffer like another."""
    pairs = [(x, old) for x, old in zip(following, carried, strict=True) if x is not old]
    # A value that moves to another's place must be read before its own place is written.
    staged = {x: spare(x) for x, _ in pairs if x in carried}
    moved = copies([staged.get(x, x) for x, _ in pairs], [old for _, old in pairs])
    return copies(staged, staged.values()) + moved


def blocks(step: Step) -> tuple[Steps, ...]:
    if isinstance(step, Loop):
        return step.test, step.body
    return step.arms if isinstance(step, Branch) else ()


def walk(steps: Steps) -> Iterator[Step]:
    """Each step, before those inside it."""
    for step in steps:
        yield step
        for block in blocks(step):
            yield from walk(block)


def may_fail(step: Step) -> bool:
    return isinstance(step, Check | Callback)


def read(step: Step) -> tuple[Buffer, ...]:
    """The buffers whose contents a step needs, apart from the steps inside it."""
    match step:
        case Launch():
            return *step.updated, *step.inputs
        case Copy(source) | Swap(source) | Branch(source) | Check(source):
            return (source,)
        case Loop():
            return (step.condition,)
        case Callback():
            return tuple(port.buffer for port in step.operands)
        case Call():
            return step.inputs
    return ()


def written(step: Step) -> tuple[Buffer, ...]:
    """The buffers that a step changes, apart from the steps inside it."""
    match step:
        case Launch():
            return *step.updated, *step.outputs
        case Copy() | Swap() | Clear():
            return (step.target,)
        case Callback():
            return tuple(port.buffer for port in step.results)
        case Call():
            return *step.outputs, step.scratch
    return ()


def touched(step: Step) -> tuple[Buffer, ...]:
    return *read(step), *written(step)
