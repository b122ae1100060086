"""A module's globals, and the operations that declare, load and store them."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import complex_arrays, ops
from iree.jax.format.arrays import Array, ArraySpec, Deferred, viewed_as

LOAD = "ml_program.global_load"
STORE = "ml_program.global_store"
_LARGEST_READABLE = 2**13


@dataclass(frozen=True, eq=False)
class Global:
    """A weight or a piece of state. `path` is the user's name, and a `value` of None is zeros."""

    symbol: str
    path: str
    spec: ArraySpec
    value: Array | Deferred | None
    mutable: bool = False
    # Whether it is made from a global that is not readable.
    is_opaque: bool = False

    @property
    def is_readable(self) -> bool:
        """Whether a pass may depend on its value. The cache's key covers no other values."""
        return not self.mutable and not self.is_opaque and self.spec.nbytes <= _LARGEST_READABLE

    @property
    def has_data(self) -> bool:
        return self.value is not None and self.value.nbytes > 0

    @property
    def data(self) -> Array:
        if isinstance(self.value, Deferred):
            return self.value.make()
        return np.zeros(self.spec.shape, self.spec.dtype) if self.value is None else self.value

    @property
    def stored_spec(self) -> ArraySpec:
        return self.spec.as_real()

    @property
    def stored_value(self) -> Array:
        return viewed_as(self.data, self.stored_spec)


_STOP = "iree_jax$stop"
# A kernel's long loop reads this. The plan turns it into the flag that the runtime sets.
STOP_FLAG = Global(_STOP, _STOP, ArraySpec.of(np.zeros(1, np.int32)), None, mutable=True)


def load(global_: Global) -> ir.Value:
    reference = {"global": ir.FlatSymbolRefAttr.get(global_.symbol)}
    value = ops.build(LOAD, ops.tensor_type(global_.stored_spec), **reference)
    return complex_arrays.from_pairs(value) if global_.spec.dtype.kind == "c" else value


def store(global_: Global, value: ir.Value) -> None:
    value = complex_arrays.to_pairs(value) if global_.spec.dtype.kind == "c" else value
    ir.Operation.create(STORE, [], [value], {"global": ir.FlatSymbolRefAttr.get(global_.symbol)})


def symbol_of(load_or_store: ir.Operation) -> str:
    return str(load_or_store.attributes["global"].value)


@contextlib.contextmanager
def initializer(module: ir.Module) -> Iterator[None]:
    """What is inserted here runs when the module is loaded."""
    type_ = {"function_type": ir.TypeAttr.get(ir.FunctionType.get([], []))}
    # IREE puts the constants that it outlines before their first user, and needs them before all.
    with ir.InsertionPoint.at_block_begin(module.body):
        op = ir.Operation.create("util.initializer", attributes=type_, regions=1)
    with ir.InsertionPoint(op.regions[0].blocks.append()):
        yield
        ir.Operation.create("util.return")


def declare(global_: Global) -> None:
    type_ = ops.tensor_type(global_.stored_spec)
    value = ops.dense(global_.stored_value) if global_.has_data else ops.filled(type_, 0)
    attributes = {
        "sym_name": ir.StringAttr.get(global_.symbol),
        "sym_visibility": ir.StringAttr.get("private"),
        "type": ir.TypeAttr.get(type_),
        "value": value,
    }
    if global_.mutable:
        attributes["is_mutable"] = ir.UnitAttr.get()
    ir.Operation.create("ml_program.global", attributes=attributes)
