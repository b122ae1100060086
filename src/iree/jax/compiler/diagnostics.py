"""Turns a failure of iree-compile into an error about the user's Python, with a reproducer."""

import linecache
import re
import shlex
import signal
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from iree.compiler import ir

from iree.jax.compiler import cache, ops
from iree.jax.errors import CompileError

_LIBRARIES = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")),
)
_ERROR = re.compile(r"^(?:(?P<file>.+?):(?P<line>\d+):\d+: )?error: (?P<message>.*)", re.MULTILINE)
_CALLER = re.compile(r"^(?P<file>.+?):(?P<line>\d+):\d+: note: called from", re.MULTILINE)
_OUR_PRIMITIVES = ("iree_jax_", "stock_")

Frame = tuple[str, int, str]  # File, line and function.


def failure(
    module: ir.Module, flags: Sequence[str], target: str, key: str, status: int, log: str
) -> CompileError:
    error = _ERROR.search(log)
    culprit = _culprit(module, log, error) if error else None
    if error:
        cause = error["message"][:300]
    elif status < 0:
        cause = f"iree-compile died of {signal.Signals(-status).name}"
    else:
        cause = next(iter(log.splitlines()), f"iree-compile exited with {status}")
    details = [f"IREE says: {cause}", _leave_reproducer(module, flags, key, log)]
    return refusal(culprit, f" for target {target}", *details)


def refusal(op: ir.Operation | None, reason: str, *details: str) -> CompileError:
    """An error that names an operation as JAX does, and the line of Python that it came from."""
    primitive, frames = _origin(op.location) if op else (None, [])
    what = f"`{primitive or op.name}`" if op else "the program"
    lines = [f"IREE cannot compile {what}{reason}.", *describe_user_frame(frames), *details]
    return CompileError("\n  ".join(lines))


def describe_user_frame(frames: Sequence[Frame]) -> list[str]:
    """The innermost frame that is not in a library, as a list of at most one line."""
    users = [frame for frame in frames if not frame[0].startswith(_LIBRARIES)] or frames
    return [
        f"{file}:{line} in {function}: {linecache.getline(file, line).strip()}".rstrip(": ")
        for file, line, function in users[:1]
    ]


def _culprit(module: ir.Module, log: str, error: re.Match[str]) -> ir.Operation | None:
    """The operation whose Python stack the diagnostic prints."""
    if not error["file"]:
        return None
    following = _ERROR.search(log, error.end())
    notes = _CALLER.finditer(log, error.end(), following.start() if following else len(log))
    stack = {(found["file"], int(found["line"])) for found in (error, *notes)}
    matches = []
    for op in ops.find(module.operation):
        places = [frame[:2] for frame in _origin(op.location)[1]]
        if places[:1] == [(error["file"], int(error["line"]))]:
            matches.append(((op.name in error["message"], len(stack.intersection(places))), op))
    # Of equals, the last: an operation comes after the constants and casts that prepare it.
    return max(reversed(matches), key=lambda match: match[0])[1] if matches else None


def _origin(location: ir.Location) -> tuple[str | None, list[Frame]]:
    """The JAX primitive that a location names, and its Python stack from the inside out."""
    calls: list[str] = []
    frames: list[Frame] = []
    for name, child in _names(location):
        if isinstance(child, ir.FileLineColLoc):
            frames.append((child.filename, child.start_line, name.rpartition(".")[2]))
        elif not isinstance(child, ir.UnknownLoc):
            # Such as "jit(f)/sin" or "jit(f)/jvp(jit(solve))".
            calls += re.findall(r"[\w-]+", name)[-1:]
    return next((call for call in calls if not call.startswith(_OUR_PRIMITIVES)), None), frames


def _names(location: ir.Location) -> Iterator[tuple[str, ir.Location]]:
    if isinstance(location, ir.NameLoc):
        yield location.name_str, location.child_loc
        yield from _names(location.child_loc)
    elif isinstance(location, ir.CallSiteLoc):
        yield from _names(location.callee)
        yield from _names(location.caller)
    elif isinstance(location, ir.FusedLoc):
        for part in location.locations:
            yield from _names(part)


def _leave_reproducer(module: ir.Module, flags: Sequence[str], key: str, log: str) -> str:
    cache.trim()
    try:
        try:
            folder = cache.folder() / f"repro-{key[:12]}"
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            folder = Path(tempfile.mkdtemp(prefix="iree-jax-repro-"))
        with (folder / "module.mlir").open("wb") as file:
            module.operation.print(file=file, binary=True, enable_debug_info=True)
        lines = [*flags, f"-o={folder / 'module.vmfb'}"]
        (folder / "flags").write_text("".join(f"{shlex.quote(line)}\n" for line in lines))
        (folder / "log").write_text(log)
    except OSError as error:
        return f"No reproducer could be written: {error}"
    return (
        f"To reproduce: {shlex.join(['iree-compile', f'@{folder}/flags', f'{folder}/module.mlir'])}"
    )
