"""Which of JAX's primitives, and which line of Python, an operation came from."""

import re
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from iree.compiler import ir

from iree.jax.compiler import ops

Frame = tuple[str, int, str]  # File, line and function.

_LIBRARIES = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")),
)
_OUR_PRIMITIVES = ("iree_jax_", "stock_")
_NUMBERED_FILE = "iree_jax_op"
_HEAVY = ("convolution", "custom_call", "dot_general", "mmt4d", "reduce", "reduce_window")
_FREE = ("broadcast_in_dim", "constant", "empty", "func", "global", "global_load", "reshape")
_LINES_PER_KERNEL = 3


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

    def user_lines(self, numbers: Sequence[int]) -> list[str]:
        """A few lines that these operations came from, those of the heaviest first."""
        kinds = {n: self.operations[n].name.rpartition(".")[2] for n in sorted(numbers)[::-1]}
        ranked = sorted(kinds, key=lambda n: (kinds[n] not in _HEAVY, kinds[n] in _FREE))
        working = [n for n in ranked if kinds[n] not in _FREE] or ranked
        frames = (user_frame(_frames(self._locations[n])) for n in working[:20])
        lines = (f"{Path(f[0]).name}:{f[1]} in {f[2]}" for f in frames if f)
        return list(dict.fromkeys(lines))[:_LINES_PER_KERNEL]


def numbers_in(text: str) -> list[int]:
    """The operations that IREE's IR or diagnostics point at, in order."""
    return list(dict.fromkeys(map(int, re.findall(rf'{_NUMBERED_FILE}"?:(\d+):', text))))


def user_frame(frames: Iterable[Frame]) -> Frame | None:
    """The innermost frame that is not in a library, or else the innermost."""
    innermost = None
    for frame in frames:
        if not frame[0].startswith(_LIBRARIES):
            return frame
        innermost = innermost or frame
    return innermost


def origin(location: ir.Location) -> tuple[str | None, list[Frame]]:
    """The JAX primitive that a location names, and its Python stack from the inside out."""
    calls = [
        call
        for name, child in _names(location)
        if not isinstance(child, ir.FileLineColLoc | ir.UnknownLoc)
        # Such as "jit(f)/sin" or "jit(f)/jvp(jit(solve))".
        for call in re.findall(r"[\w-]+", name)[-1:]
    ]
    primitive = next((call for call in calls if not call.startswith(_OUR_PRIMITIVES)), None)
    return primitive, list(_frames(location))


def _frames(location: ir.Location) -> Iterator[Frame]:
    for name, child in _names(location):
        if isinstance(child, ir.FileLineColLoc):
            yield child.filename, child.start_line, name.rpartition(".")[2]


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
