"""What compiling a program gives. All but `code` and `weights` can be written as JSON."""

from dataclasses import dataclass
from typing import NamedTuple

from iree.jax.format.arrays import Array


class Call(NamedTuple):
    """A call of the program's callback of that `number`, with the slots of its arrays."""

    number: int
    operands: list[int]
    results: list[int]


@dataclass(frozen=True)
class Routine:
    """How to run one procedure of a plan.

    A run's memory is a list of slots: its arguments, a new block for each of `allocations`, and
    its arena. `bindings` pairs registers with the slots whose addresses they get. `events` has,
    for each status of the runner's, a message to fail with or a callback.
    """

    start: int
    allocations: list[int]
    arena: int
    bindings: list[tuple[int, int]]
    results: list[int | None]
    events: list[str | Call]
    # Whether it has enough work to wake the workers for.
    is_shared: bool
    # A value of `stops.ATTRIBUTE`, if it has loops.
    stop: str | None


@dataclass(frozen=True)
class Built:
    """`overwritten` lists the arguments that the code writes to or returns."""

    code: bytes
    weights: dict[str, Array]
    driver: str
    overwritten: list[int]


@dataclass(frozen=True)
class CpuCode(Built):
    """`code` is the runner with the kernels. The `weights`, in order, are the initializer's slots.

    `operands` and `spare` are places in the frame, which ends with the spare registers.
    """

    initializer: Routine
    main: Routine
    operands: int
    spare: int
    # After so many calls, the program is worth tuning. None if it is tuned, or never will be.
    calls_until_hot: int | None = None


@dataclass(frozen=True)
class GpuCode(Built):
    """`code` is a module, whose `main` takes and returns the arrays that have bytes."""
