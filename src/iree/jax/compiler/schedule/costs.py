"""The cost model: how long the loop IR takes on one core.

Times are picoseconds, and polynomials if sizes are dynamic.
"""

import functools
import weakref
from collections.abc import Iterable

from iree.jax.compiler import choices, estimates
from iree.jax.compiler.ir import polynomials
from iree.jax.compiler.ir.polynomials import Size
from iree.jax.compiler.kernels import dtypes, functions
from iree.jax.compiler.loops import indices, rewriting
from iree.jax.compiler.loops.nodes import (
    Apply,
    Array,
    Axis,
    Clamp,
    DType,
    IndexValue,
    Load,
    Node,
    Scan,
)
from iree.jax.compiler.loops.statements import Branch, Call, Compute, Loop, Nest, Statement

GATHER = choices.LANES * choices.GATHERED_ELEMENT

_TIMES: weakref.WeakKeyDictionary[Nest, Size] = weakref.WeakKeyDictionary()


def instructions(node: Node) -> int:
    """Of a node by itself, apart from its accesses to memory."""
    if isinstance(node, Apply):
        return _instructions(node.name, node.dtype, len(node.arguments))
    return 2 if isinstance(node, Clamp) else 12 if isinstance(node, Scan) else 0


@functools.cache
def _instructions(name: str, dtype: DType, operands: int) -> int:
    if name in functions.BY_NAME and (name != "remainder" or dtype.kind not in "iu"):
        return functions.length(name, dtypes.computed_as(dtype), operands)
    return choices.DIVISION if name in ("divide", "remainder", "rsqrt", "sqrt") else 1


def of_arithmetic(node: Node) -> int:
    """For a vector of `choices.LANES`."""
    is_wide = isinstance(node, Apply) and node.arguments[-1].dtype.itemsize > 4
    return instructions(node) * choices.INSTRUCTION * (1 + is_wide)


def of_access(array: Array) -> int:
    """For a vector of adjacent elements, in a pass through the array."""
    nbytes = polynomials.typical(array.nbytes)
    each = next((t for most, t in choices.BYTE_TIMES if nbytes <= most), choices.BYTE_FROM_MEMORY)
    return max(choices.LANES * array.dtype.itemsize * each, choices.INSTRUCTION)


def is_short(axis: Axis) -> bool:
    return isinstance(axis.size, int) and axis.size <= choices.SHORT_AXIS


def vector_axis(axes: Iterable[Axis]) -> Axis | None:
    """The one that vectors most likely lie along."""
    return next((x for x in reversed(list(axes)) if not is_short(x)), None)


def is_gathered(load: Load, axis: Axis | None) -> bool:
    """Whether data decides where each of its elements along an axis lies."""
    terms = (term for index in load.index for term in index.operands)
    return any(isinstance(x, Clamp) and axis in x.axes and not _is_edge(x) for x in terms)


def _is_edge(clamp: Clamp) -> bool:
    """Whether it only keeps an axis within a window. The scheduler cuts the loop there."""
    return isinstance(clamp.value, IndexValue) and bool(indices.lone_axis(clamp.value.index))


def of_nest(nest: Nest) -> Size:
    if nest not in _TIMES:
        outer = [x for x in nest.nodes if x.axes <= {*nest.axes}]
        time = _of_loop(outer, nest.axes, [x.array for x in nest.stores])
        is_scalar = nest.ordered and nest.axes[-1] in nest.ordered
        time *= choices.LANES // 2 if is_scalar else 1
        for reduce in nest.reductions:
            inner = (x for x in rewriting.walk([reduce]) if not x.axes <= {*nest.axes})
            time += _of_loop(inner, (*(x for x in nest.axes if x in reduce.axes), *reduce.over), [])
        _TIMES[nest] = time
    return _TIMES[nest]


def _of_loop(nodes: Iterable[Node], axes: tuple[Axis, ...], stored: list[Array]) -> Size:
    """Each array passes through the caches once, however many loads there are of it."""
    along, count = vector_axis(axes), indices.typical_count(axes)
    step, passing = 0, dict.fromkeys(stored)
    for node in nodes:
        if along and along not in node.axes:
            continue
        step += of_arithmetic(node)
        if isinstance(node, Load):
            step += GATHER if is_gathered(node, along) else choices.INSTRUCTION // 2
            if 4 * indices.typical_count(node.axes) > count:
                passing[node.array] = None
    each = -(-(step + sum(map(of_access, passing))) // choices.LANES)
    steps = indices.count(axes)
    return each * (max(steps, choices.LANES) if isinstance(steps, int) else steps)


def of(statements: Iterable[Statement]) -> Size:
    return sum(map(of_statement, statements))


def of_statement(statement: Statement) -> Size:
    """A loop counts with all its iterations, and a branch as its longest arm."""
    match statement:
        case Compute(nests=nests):
            return sum(map(of_nest, nests))
        case Call(op=op):
            return estimates.of_operation(op)
        case Loop():
            return iterations(statement) * of_iteration(statement)
        case Branch(arms=arms):
            return max((of(arm.statements) for arm in arms), key=polynomials.typical)
    return sum(of(block.statements) for block in statement.blocks)


def iterations(loop: Loop) -> Size:
    return choices.GUESSED_ITERATIONS if loop.count is None else loop.count


def of_iteration(loop: Loop) -> Size:
    return of(loop.test.statements) + of(loop.body.statements)


def is_under(time: Size, limit: int) -> bool:
    """At all sizes."""
    return isinstance(time, int) and time < limit
