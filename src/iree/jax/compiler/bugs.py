"""Turns an exception of our own code into a CompileError that names the user's line."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from iree.compiler import ir

from iree.jax.compiler.ir import locations, messages, ops
from iree.jax.compiler.ir.locations import Frame
from iree.jax.compiler.unit import RegionKey
from iree.jax.errors import CompileError, Error, first_line

# These have their cause outside our code, and are no better for a second attempt.
NOT_BUGS = Error, MemoryError, OSError


class Bug(CompileError):
    """iree-jax itself has failed. `regions` are the fused regions that it was working on."""

    regions: Sequence[RegionKey] = ()


@contextlib.contextmanager
def reporting(
    step: str, frames: Callable[[], Sequence[Frame]], regions: Sequence[RegionKey] = ()
) -> Iterator[None]:
    """Raises `Bug` for an unexpected exception in the block. `frames` gives the user's stack."""
    try:
        yield
    except NOT_BUGS:
        raise
    except Exception as error:
        lines = f"A bug in iree-jax stopped {step}.", *messages.describe_user_frame(frames())
        bug = Bug("\n  ".join([*lines, describe(error)]))
        bug.regions = regions
        raise bug from error


def describe(error: Exception) -> str:
    """What was raised, and where."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(place.filename).name}:{place.lineno}"
    return f"{type(error).__name__} at {where}: {first_line(error)}"


def frames_in(module: ir.Module) -> list[Frame]:
    """The stack of the last operation that has one, for a step that blames no single one."""
    stacks = (locations.origin(op.location)[1] for op in reversed(ops.find(module.operation)))
    return next(filter(None, stacks), [])
