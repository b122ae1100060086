"""Which of JAX's primitives, and which line of Python, an operation came from."""

import functools
import re
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from iree.compiler import ir

Frame = tuple[str, int, str]  # File, line and function.

_LIBRARIES = (
    str(Path(__file__).parents[2]),
    *(sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")),
)
_IN_PACKAGES = re.compile(r".*/(?:site|dist)-packages/(.+)")
_OUR_PRIMITIVES = ("iree_jax_", "stock_")


def describe(frames: Iterable[Frame]) -> str | None:
    """The user's line, in short."""
    frame = user_frame(frames)
    return f"{Path(frame[0]).name}:{frame[1]} in {frame[2]}" if frame else None


def is_in_library(frame: Frame) -> bool:
    return frame[0].startswith(_LIBRARIES) or package_path(frame[0]) is not None


@functools.lru_cache(maxsize=2**10)
def package_path(file: str) -> str | None:
    """An installed package's file, from the package's folder on."""
    found = _IN_PACKAGES.fullmatch(file.replace("\\", "/"))
    return found[1] if found else None


def primitive(op: ir.Operation) -> str:
    """An operation's name as JAX has it, if it has one."""
    return next(_primitives(op.location), op.name.removeprefix("stablehlo."))


def user_frame(frames: Iterable[Frame]) -> Frame | None:
    """The innermost frame that is not in a library, or else the innermost."""
    innermost = None
    for frame in frames:
        if not is_in_library(frame):
            return frame
        innermost = innermost or frame
    return innermost


def origin(location: ir.Location) -> tuple[str | None, list[Frame]]:
    """The JAX primitive that a location names, and its Python stack from the inside out."""
    return next(_primitives(location), None), list(_frames(location))


def name_stacks(location: ir.Location) -> Iterator[str]:
    """Such as "jit(f)/sin" or "jit(f)/jvp(jit(solve))": an operation's, and then its callers'."""
    for name, child in _names(location):
        if not isinstance(child, ir.FileLineColLoc | ir.UnknownLoc):
            yield name


def _primitives(location: ir.Location) -> Iterator[str]:
    for stack in name_stacks(location):
        calls = re.findall(r"[\w-]+", stack)[-1:]
        yield from (call for call in calls if not call.startswith(_OUR_PRIMITIVES))


def _frames(location: ir.Location) -> Iterator[Frame]:
    for name, child in _names(location):
        if isinstance(child, ir.FileLineColLoc):
            # Only its class tells one `__call__` from another.
            parts = name.split(".")[-2 if name.endswith(".__call__") else -1 :]
            yield child.filename, child.start_line, ".".join(parts)


def _names(location: ir.Location) -> Iterator[tuple[str, ir.Location]]:
    if isinstance(location, ir.NameLoc):
        yield location.name_str, location.child_loc
        yield from _names(location.child_loc)
    elif isinstance(location, ir.CallSiteLoc):
        yield from _names(location.callee)
        yield from _names(location.caller)
    elif isinstance(location, ir.FusedLoc):
        # Merged operations. Following all of them would take exponential time.
        yield from _names(location.locations[0])
