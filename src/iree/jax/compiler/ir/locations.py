"""Which of JAX's primitives, and which line of Python, an operation came from."""

import functools
import re
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from iree.compiler import ir

from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.table import Trait

Frame = tuple[str, int, str]  # File, line and function.

_LIBRARIES = (
    str(Path(__file__).parents[2]),
    *(sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")),
)
_IN_PACKAGES = re.compile(r".*/(?:site|dist)-packages/(.+)")
_OUR_PRIMITIVES = ("iree_jax_", "stock_")
_NUMBERED_FILE = "iree_jax_op"
_HEAVY = table.named(Trait.CONTRACTION | Trait.REDUCTION)
_FREE = (
    *table.named(Trait.FREE),
    *("stablehlo.reshape", "tensor.empty", "func.func", "ml_program.global_load"),
)


class Numbering:
    """Replaces each operation's location by a number, which IREE's transformations hand on."""

    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self.operations = ops.find(module.operation)
        self._locations = [op.location for op in self.operations]
        # This also reaches the arguments of blocks.
        ops.run_passes(module, "strip-debuginfo")
        for number, op in enumerate(self.operations):
            op.location = ir.Location.file(_NUMBERED_FILE, number, 0)

    def undo(self) -> None:
        for op, location in zip(self.operations, self._locations, strict=True):
            op.location = location

    def restore(self, later: ir.Module) -> None:
        """Gives JAX's locations back to what IREE has made of the module."""

        @functools.cache
        def original(numbered: ir.Attribute) -> ir.Location:
            numbers = numbers_in(str(numbered))
            return self._locations[numbers[0]] if numbers else ir.Location.from_attr(numbered)

        for op in ops.find(later.operation):
            op.location = original(op.location.attr)

    def heaviest_first(self, numbers: Sequence[int]) -> list[ir.Location]:
        """The locations of those of these operations that do work."""
        names = {n: self.operations[n].name for n in sorted(numbers)[::-1]}
        ranked = sorted(names, key=lambda n: (names[n] not in _HEAVY, names[n] in _FREE))
        working = [n for n in ranked if names[n] not in _FREE] or ranked
        return [self._locations[n] for n in working]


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


def numbers_in(text: str) -> list[int]:
    """The operations that IREE's IR or diagnostics point at, in order."""
    return list(dict.fromkeys(map(int, re.findall(rf'{_NUMBERED_FILE}"?:(\d+):', text))))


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
