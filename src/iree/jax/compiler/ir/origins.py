"""Says in one line where an operation came from: the user's line, the library's, and the scope.

Modules store these lines, so they have no absolute paths.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

from iree.compiler import ir

from iree.jax.compiler.ir import locations
from iree.jax.compiler.ir.locations import Frame

_MOST_LINES, _MOST_TRIED = 3, 20
_NOT_NAMED = "jax/", "jaxlib/", "iree/"
# What JAX adds to the names of scopes for its own transformations and control flow.
_JITTED = re.compile(r"\bp?jit\([^()]*\)")
_TRANSFORMED = re.compile(r"\w+\(([^()]*)\)")
_JAXS_OWN = re.compile(
    r"|while|body|body_pred|cond|branch_\d+_fun|scan|checkpoint|remat2?|rematted_computation"
    r"|closed_call|core_call|custom_(jvp|vjp)_call\w*|custom_linear_solve"
)


def lines(places: Iterable[ir.Location]) -> list[str]:
    """The first few distinct lines. A fused location stands for its parts, in their order."""
    parts = (x for y in places for x in (y.locations if isinstance(y, ir.FusedLoc) else [y]))
    found: dict[str, None] = {}
    for text in filter(None, map(line, itertools.islice(_distinct(parts), _MOST_TRIED))):
        found[text] = None
        if len(found) == _MOST_LINES:
            break
    return list(found)


def line(location: ir.Location) -> str:
    """Such as `run.py:7 in cost, through ott/geometry/geometry.py:123 in _softmax, scope a/b`."""
    _, frames = locations.origin(location)
    inner = list(itertools.takewhile(locations.is_in_library, frames))
    library = next(filter(None, map(_in_package, inner)), None)
    # JAX keeps only the innermost frames, which may all be a library's.
    user = locations.describe(frames) if len(inner) < len(frames) or not library else None
    stacks = list(locations.name_stacks(location))
    scope = _scope(stacks)
    parts = [
        ", through ".join(filter(None, (user, library))),
        scope and f"scope {scope}",
        "backward pass" * any("transpose(" in _JITTED.sub("", stack) for stack in stacks),
    ]
    return ", ".join(filter(None, parts))


def _distinct(places: Iterable[ir.Location]) -> Iterator[ir.Location]:
    seen = set()
    for place in places:
        if (key := place.attr) not in seen:
            seen.add(key)
            yield place


def _in_package(frame: Frame) -> str | None:
    path = locations.package_path(frame[0])
    return f"{path}:{frame[1]} in {frame[2]}" if path and not path.startswith(_NOT_NAMED) else None


def _scope(stacks: list[str]) -> str:
    """The user's and the libraries' names in stacks such as `jit(f)/while/body/jvp(a)/b/sin`."""
    text = "/".join(stack.rpartition("/")[0] for stack in reversed(stacks))
    text, count = _JITTED.sub("", text), 1
    while count:
        text, count = _TRANSFORMED.subn(r"\1", text)
    names = "".join(f"/{name}" for name in text.split("/") if not _JAXS_OWN.fullmatch(name))
    # A gradient repeats the scopes of its forward pass.
    return re.sub(r"(/.+?)\1+(?=/|$)", r"\1", names).removeprefix("/")
