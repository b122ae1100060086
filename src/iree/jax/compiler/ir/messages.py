"""Words errors so that they name the line of the user's Python that is at fault."""

import linecache
import traceback
from collections.abc import Sequence

from iree.compiler import ir

from iree.jax.compiler.ir.locations import Frame, origin, user_frame
from iree.jax.errors import CompileError


def refusal(op: ir.Operation | None, reason: str, *details: str) -> CompileError:
    """An error that names an operation as JAX does, and the line of Python that it came from."""
    primitive, frames = origin(op.location) if op else (None, [])
    what = f"`{primitive or op.name}`" if op else "the program"
    lines = [f"IREE cannot compile {what}{reason}.", *describe_user_frame(frames), *details]
    return CompileError("\n  ".join(lines))


def describe_user_frame(frames: Sequence[Frame]) -> list[str]:
    """The user's line of Python, as a list of at most one line."""
    if (frame := user_frame(frames)) is None:
        return []
    file, line, function = frame
    return [f"{file}:{line} in {function}: {linecache.getline(file, line).strip()}".rstrip(": ")]


def describe_raiser(error: BaseException) -> list[str]:
    """Likewise, for the line that an exception came through."""
    frames = traceback.extract_tb(error.__traceback__)
    return describe_user_frame([(x.filename, x.lineno or 0, x.name) for x in reversed(frames)])
