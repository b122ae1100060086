"""Python callbacks, lowered by the CPU's rules. On a GPU, IREE imports them as a module."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.experimental.checkify  # noqa: F401 (it defines the primitive `check`)
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from iree.jax.backend import storage
from iree.jax.backend.storage import Storage
from iree.jax.backend.types import TOKEN, ArrayType
from iree.jax.compiler.link import imports
from iree.jax.errors import CompileError, Error
from iree.jax.format.arrays import Array, as_bytes
from iree.jax.format.callbacks import symbol
from iree.jax.lowering import internals
from iree.jax.lowering.jax_ir import all_operations, call_target, replace, zeros
from iree.jax.runtime.binding import rt
from iree.jax.runtime.callbacks import host_module

_PRIMITIVES = ("check", "debug_callback", "debug_print", "io_callback", "pure_callback")
_TARGETS = ("xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback")

# jaxlib does not hand callbacks to a plugin. They wait here between lowering and compiling.
_lowered: weakref.WeakValueDictionary[int, Callable[..., Any]] = weakref.WeakValueDictionary()
_keys = itertools.count()


@dataclass(frozen=True)
class Callback:
    function: Callable[..., Any]
    operands: list[ArrayType]
    results: list[ArrayType]


def rules() -> dict[Any, internals.Rule]:
    return {p: partial(_lower, p) for p in map(internals.find_primitive, _PRIMITIVES)}


def _lower(primitive: Any, ctx: Any, /, *args: Any, **params: Any) -> Any:
    return internals.lower_as_cpu(primitive, _Registrar(ctx), ctx, *args, **params)


class _Registrar:
    """Stands in for JAX's list of callbacks. The last index of that is what a call is known by."""

    def __init__(self, ctx: Any) -> None:
        self._keep_alive = ctx.module_context.add_keepalive

    def append(self, function: Callable[..., Any]) -> None:
        self._key = next(_keys)
        _lowered[self._key] = function
        self._keep_alive(function)

    def __len__(self) -> int:
        return self._key + 1


def extract(module: Any) -> list[Callback]:
    """Turns each callback into an import, numbered by its place so that the cache can know it."""
    found: list[Callback] = []
    for op in [op for op in all_operations(module) if call_target(op) in _TARGETS]:
        if (function := _lowered.get(op.attributes["mhlo.backend_config"]["index"].value)) is None:
            raise CompileError("The program has a callback that was lowered for another backend.")
        operands, results = ([ArrayType.of(v.type) for v in vs] for vs in (op.operands, op.results))
        with ir.InsertionPoint(op), op.location:
            call = stablehlo.CustomCallOp(
                [x.type for x, type_ in zip(op.results, results, strict=True) if type_.nbytes],
                [x for x, type_ in zip(op.operands, operands, strict=True) if type_.nbytes],
                imports.IMPORT_CALL,
                has_side_effect=ir.BoolAttr.get(True),
            )
            call.attributes["name"] = ir.StringAttr.get(symbol(len(found)))
            returned = iter(call.results)
            values = [
                next(returned)
                if type_.nbytes
                else (op.operands[0] if type_.element == TOKEN else zeros(x.type))
                for x, type_ in zip(op.results, results, strict=True)
            ]
        replace(op, *values)
        found.append(Callback(function, operands, results))
    return found


def call(callback: Callback, storages: Iterable[Storage]) -> list[Array]:
    """Gives its results as they are stored. It takes and gives only the arrays that have bytes."""
    try:
        given = iter(storages)
        operands = [storage.read(next(given) if t.nbytes else None, t) for t in callback.operands]
        # Copies, because the memory will be reused and the callback may keep its arguments.
        pairs = zip(callback.function(*map(np.copy, operands)), callback.results, strict=True)
        return [as_bytes(np.asarray(x, t.stored_dtype)) for x, t in pairs if t.nbytes]
    except Exception as error:
        raise Error(f"A callback failed. {type(error).__name__}: {error}") from None


def as_module(callbacks: Sequence[Callback]) -> rt.VmModule:
    return host_module(
        (index, sum(t.nbytes > 0 for t in (*x.operands, *x.results)), partial(_serve, x))
        for index, x in enumerate(callbacks)
    )


def _serve(callback: Callback, *storages: Storage) -> None:
    results = call(callback, storages)
    for data, target in zip(results, storages[len(storages) - len(results) :], strict=True):
        storage.gpu().write(data, storage.buffer_of(target), 0)
