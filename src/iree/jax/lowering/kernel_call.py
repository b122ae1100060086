"""Runs a kernel from JAX."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.export import is_symbolic_dim
from jax.extend import core
from jax.interpreters import mlir
from jaxlib.mlir import ir

from iree.jax.compiler.kernels import builder, calls, nodes, statements, values
from iree.jax.compiler.kernels.statements import Array
from iree.jax.lowering import internals
from iree.jax.lowering.jax_ir import custom_call

# The shape of one item of the batch, and the dtype.
Type = tuple[Sequence[int], Any]

kernel_p = core.Primitive("iree_jax_kernel")
kernel_p.multiple_results = True
kernel_p.def_abstract_eval(lambda *_, results, **__: results)


def call(
    kernel: Callable[..., None],
    inputs: Sequence[jax.Array],
    outputs: Sequence[Type] = (),
    *,
    batch: Sequence[int] = (),
    updates: int = 0,
    shared: Sequence[jax.Array] = (),
    meaning: Mapping[str, Any] | None = None,
    parts: Any = 1,
    time: Any = None,
) -> list[jax.Array]:
    """Runs `kernel(*inputs, *shared, *outputs)` on each item of a batch, in parallel.

    The inputs begin with the axes of `batch`, and the `shared` ones do not. The kernel may change
    the first `updates` inputs, which are returned before the outputs. Outputs start undefined. It
    sees booleans as uint8. With a `meaning` that `loops.pieces` knows, the loop IR replaces it.

    Each item has `parts` workgroups, which must write different elements. `time` is that of all
    the work, in picoseconds. Without it, or if it is symbolic, it is guessed from the sizes.
    """
    count = math.prod(batch)
    given = [(x.shape[len(batch) :], x.dtype) for x in inputs]
    if not count:
        return [
            *inputs[:updates],
            *(jnp.zeros((*batch, *shape), dtype) for shape, dtype in outputs),
        ]

    with builder.building() as traced:
        item = statements.workgroup() // values.extent(parts)
        arrays = [_bind(type_, count, item) for type_ in given]
        arrays += [_bind((x.shape, x.dtype), 1, 0) for x in shared]
        arrays += [_bind(type_, count, item) for type_ in outputs]
        kernel(*arrays)

    # IREE cannot bind an empty array, so one element stands in for it.
    operands = [
        p if p.size else jnp.zeros(1, p.dtype) for x in (*inputs, *shared) for p in _planes(x)
    ]
    returned = [
        ((*batch, *shape), np.dtype(dtype)) for shape, dtype in (*given[:updates], *outputs)
    ]
    results = [
        jax.core.ShapedArray(shape if math.prod(shape) else (1,), plane)
        for shape, dtype in returned
        for plane in _plane_dtypes(dtype)
    ]
    dynamic = [size for result in results for size in result.shape if is_symbolic_dim(size)]
    planes = iter(
        kernel_p.bind(
            *operands,
            kernel=traced.finish(getattr(kernel, "__name__", "kernel").strip("_")),
            results=tuple(results),
            updates=sum(len(_plane_dtypes(dtype)) for _, dtype in given[:updates]),
            sizes=(count * parts, *dynamic, *traced.sizes),
            meaning=meaning and json.dumps(meaning),
            time=time if isinstance(time, int) else None,
        )
    )
    joined = [
        lax.complex(next(planes), next(planes)) if d.kind == "c" else next(planes)
        for _, d in returned
    ]
    return [
        x if math.prod(s) else jnp.zeros(s, d) for x, (s, d) in zip(joined, returned, strict=True)
    ]


def lower(ctx: Any, *operands: Any, kernel: nodes.Kernel, updates: int, **params: Any) -> Any:
    attributes = {
        calls.SERIALIZED: ir.StringAttr.get(nodes.serialize(kernel)),
        "updates": mlir.i64_attr(updates),
    }
    if params["meaning"]:
        attributes[calls.MEANING] = ir.StringAttr.get(params["meaning"])
    if params["time"] is not None:
        attributes[calls.TIME] = mlir.i64_attr(params["time"])
    sizes = internals.sizes_as_array(ctx, params["sizes"])
    return custom_call(ctx, calls.KERNEL_CALL, [*operands, sizes], attributes)


def _bind(type_: Type, count: int, item: values.Number) -> Array:
    shape, dtypes = tuple(map(values.extent, type_[0])), _plane_dtypes(np.dtype(type_[1]))
    size = count * math.prod(type_[0]) or 1
    planes = tuple(statements.next_binding(dtype, size) for dtype in dtypes)
    return Array(planes, statements.stored_dtype(dtypes[0]), shape, item * math.prod(shape))


def _planes(x: jax.Array) -> list[jax.Array]:
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def _plane_dtypes(dtype: np.dtype[Any]) -> list[np.dtype[Any]]:
    return [np.finfo(dtype).dtype] * 2 if dtype.kind == "c" else [dtype]
