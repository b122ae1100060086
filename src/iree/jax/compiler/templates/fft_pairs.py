"""Finds the arrays of pairs that a transform's planes are taken from, or are joined into.

Complex arguments and results lie in memory as pairs. The kernel reads and writes those itself,
which saves two of the four passes over a long transform's data.
"""

from collections.abc import Sequence
from typing import NamedTuple

from iree.compiler import ir

from iree.jax.compiler.ir import ops, view_axes

_SLICES = "stablehlo.slice", "stablehlo.real_dynamic_slice"


class Pairs(NamedTuple):
    """An array whose last axis has two elements. `planes` says which plane each belongs to."""

    array: ir.Value
    planes: tuple[int, ...]


def before(planes: Sequence[ir.Value]) -> Pairs | None:
    sources = list(map(_sliced_from, planes))
    if len(sources) != 2 or not sources[0] or not sources[1]:
        return None
    (array, first), (other, second) = sources[0], sources[1]
    return Pairs(array, (first, second)) if array == other and first != second else None


def after(planes: Sequence[ir.Value]) -> Pairs | None:
    """Only if nothing else uses the planes."""
    columns = list(map(_last_view, planes))
    users = [user for column in columns for user in ops.users(column)]
    if len(planes) != 2 or len(users) != 2 or users[0].name != "stablehlo.concatenate":
        return None
    joined = users[0]
    if set(joined.operands) != set(columns) or not _is_column_of(columns[0], joined.result):
        return None
    return Pairs(joined.result, tuple(map(columns.index, joined.operands)))


def erase_with_users(op: ir.Operation) -> None:
    """Erases a transform, and the operations that joined its planes into what `after` found."""
    for result in op.results:
        while users := ops.users(result):
            erase_with_users(users[0])
    op.erase()


def _sliced_from(plane: ir.Value) -> tuple[ir.Value, int] | None:
    """The array of pairs, and the place in each pair."""
    while (op := ops.producer(plane)) and view_axes.keeps_order(op):
        plane = op.operands[0]
    if not op or op.name not in _SLICES or not _is_column_of(plane, op.operands[0]):
        return None
    origins = view_axes.of(op)
    if not origins or origins[-1].moved or origins[-1].start not in (0, 1):
        return None
    return op.operands[0], origins[-1].start


def _last_view(plane: ir.Value) -> ir.Value:
    while len(users := ops.users(plane)) == 1 and view_axes.keeps_order(users[0]):
        if users[0].operands[0] != plane:
            break
        plane = users[0].result
    return plane


def _is_column_of(column: ir.Value, pairs: ir.Value) -> bool:
    if ops.is_unknown(column) or ops.is_unknown(pairs):
        return False
    shape = ops.shape(pairs)
    return shape[-1:] == (2,) and ops.shape(column) == (*shape[:-1], 1)
