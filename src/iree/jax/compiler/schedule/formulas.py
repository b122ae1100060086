"""Lets a template compute an array of StableHLO element by element, as a matmul's epilogue does."""

from collections.abc import Iterable, Mapping, Sequence

from iree.compiler import ir

from iree.jax.compiler.ir import ops, table, view_axes
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import dtypes, statements
from iree.jax.compiler.kernels.indices import Index
from iree.jax.compiler.kernels.values import Value
from iree.jax.compiler.loops import indices, rewriting, support
from iree.jax.compiler.loops.elements import Reader
from iree.jax.compiler.loops.nodes import Array, Load, Shape
from iree.jax.compiler.schedule.evaluation import Scope


def sources(arrays: Iterable[ir.Value]) -> list[ir.Value]:
    """What a kernel must be given in order to read these, in a fixed order."""
    found: dict[ir.Value, None] = {}
    for array in arrays:
        op = ops.producer(array)
        found |= dict.fromkeys(sources(op.operands) if op and _is_read_through(op) else [array])
    return list(found)


def _is_read_through(op: ir.Operation) -> bool:
    if op.name in ("stablehlo.slice", "stablehlo.real_dynamic_slice"):
        found = view_axes.of(op) or ()
        return support.is_view(op) and all(x.step == 1 and x.moved is None for x in found)
    return op.name in (*table.named(Trait.FREE), "stablehlo.reshape") and support.is_view(op)


def bind(value: ir.Value) -> statements.Array:
    """The kernel's next operand or result, which has the type of `value`."""
    return dtypes.bind(ops.dtype(value), ops.shape(value))


class Formulas:
    """Binds `given` as the kernel's next operands, and computes what follows from them.

    The kernel itself supplies the elements of `own`, such as a matmul's accumulators.
    """

    def __init__(self, given: Sequence[ir.Value], own: ir.Value | None = None) -> None:
        self._reader = Reader()
        arrays = {x: Array(ops.dtype(x), ops.shape(x)) for x in (*given, own) if x is not None}
        self._reader.known |= arrays
        self._own = arrays.get(own)
        self._memory: Mapping[Array, statements.Array] = {
            arrays[x]: bind(x).reshape(-1) for x in given
        }

    def read(
        self, value: ir.Value, index: Index, shape: Shape | None = None, own: Value | None = None
    ) -> Value:
        """The index is into the array as if it were reshaped to `shape`."""
        known = self._reader.known
        for needed in ops.operands_first(value, lambda x: x.owner.operands, known):
            is_defined = self._reader.define([needed.owner.operation])
            assert is_defined
        shape = ops.shape(value) if shape is None else tuple(shape)
        axes, place = indices.over(shape)
        element = self._reader.read(value, indices.reshaped(place, shape, ops.shape(value)))
        steps = (step for step, size in zip(index, shape, strict=True) if size != 1)
        scope = Scope(self._memory, [element]).nested(dict(zip(axes, steps, strict=True)))
        loads = (x for x in rewriting.walk([element]) if isinstance(x, Load))
        scope.known |= {load: own for load in loads if load.array is self._own}
        found: Value = scope.value(element)
        return found
