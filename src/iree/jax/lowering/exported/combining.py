"""Reductions, windows, scatters and sorts, as the primitives that their regions stand for."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.lowering import internals
from iree.jax.lowering.exported import forms
from iree.jax.lowering.exported.table import Table, require

Sizes = Sequence[int]

operation = Table()

# Given one of these and its identity, `lax` chooses a primitive such as `reduce_sum`.
_MONOIDS: dict[str, Callable[..., Any]] = {
    "add": lax.add,
    "and": lax.bitwise_and,
    "maximum": lax.max,
    "minimum": lax.min,
    "multiply": lax.mul,
    "or": lax.bitwise_or,
    "xor": lax.bitwise_xor,
}
_CUMULATIVE: dict[str, Callable[..., Any]] = {
    "add": lax.cumsum,
    "logaddexp": lax.cumlogsumexp,
    "maximum": lax.cummax,
    "minimum": lax.cummin,
    "multiply": lax.cumprod,
}
_SCATTERS: dict[str, Callable[..., Any]] = {
    "add": lax.scatter_add,
    "maximum": lax.scatter_max,
    "minimum": lax.scatter_min,
    "multiply": lax.scatter_mul,
    "replace": lax.scatter,
    "subtract": lax.scatter_sub,
}


def _reduction(operands: Sequence[Array], region: Any) -> tuple[Any, Any, Callable[..., Any]]:
    """The first three arguments of `lax.reduce` and `lax.reduce_window`."""
    count = len(operands) // 2
    if count == 1 and (monoid := _MONOIDS.get(forms.combiner(region.form, operands[0].dtype))):
        return operands[0], operands[1], monoid
    return list(operands[:count]), list(operands[count:]), lambda old, new: region(*old, *new)


@operation("stablehlo.reduce")
def _reduce(*operands: Array, dimensions: Sizes, regions: Any) -> Any:
    return lax.reduce(*_reduction(operands, *regions), dimensions)


@operation("stablehlo.reduce_window")
def _reduce_window(
    *operands: Array,
    window_dimensions: Sizes,
    window_strides: Sizes = (),
    base_dilations: Sizes = (),
    window_dilations: Sizes = (),
    padding: Any = None,
    regions: Any,
) -> Any:
    x, ones = operands[0], (1,) * operands[0].ndim
    pads = [(0, 0)] * x.ndim if padding is None else list(map(tuple, padding.tolist()))
    strides, *dilations = (s or ones for s in (window_strides, base_dilations, window_dilations))
    name = forms.combiner(regions[0].form, x.dtype) if len(operands) == 2 else ""
    is_dense = all(steps == ones for steps in (strides, *dilations))
    if name in _CUMULATIVE and is_dense and _is_identity(operands[1], name):
        for axis, size in enumerate(x.shape):
            for reverse, pad in ((False, (size - 1, 0)), (True, (0, size - 1))):
                running = [(size, pad) if a == axis else (1, (0, 0)) for a in range(x.ndim)]
                if list(zip(window_dimensions, pads, strict=True)) == running:
                    return _CUMULATIVE[name](x, axis, reverse)
    reduction = _reduction(operands, *regions)
    return lax.reduce_window(*reduction, window_dimensions, strides, pads, *dilations)


def _is_identity(start: Any, name: str) -> bool:
    if not isinstance(start, np.ndarray):
        return False
    low, high = -np.inf, np.inf
    if jnp.issubdtype(start.dtype, np.integer):
        low, high = jnp.iinfo(start.dtype).min, jnp.iinfo(start.dtype).max
    identities = {"add": 0, "multiply": 1, "minimum": high, "maximum": low, "logaddexp": low}
    return bool(start.item() == identities[name])


@operation("stablehlo.select_and_scatter")
def _select_and_scatter(
    x: Array,
    source: Array,
    start: Array,
    *,
    window_dimensions: Sizes,
    window_strides: Sizes = (),
    regions: Any,
) -> Any:
    select, scatter = (region.form for region in regions)
    require(select in (("GE", 0, 1), ("LE", 0, 1)), "a choice other than the extreme")
    adds = forms.combiner(scatter, x.dtype) == ("or" if x.dtype == np.bool_ else "add")
    require(adds and _is_identity(start, "add"), "anything but a sum")
    return internals.primitives()["select_and_scatter_add"].bind(
        source,
        x,
        select_prim=lax.ge_p if select[0] == "GE" else lax.le_p,
        window_dimensions=window_dimensions,
        window_strides=window_strides or (1,) * x.ndim,
        padding=((0, 0),) * x.ndim,
    )


@operation("stablehlo.scatter")
def _scatter(*operands: Array, scatter_dimension_numbers: Any, regions: Any) -> Any:
    require(len(operands) == 3, "several operands")
    (x, indices, updates), (region,), given = operands, regions, scatter_dimension_numbers
    require(given.index_vector_dim == indices.ndim - 1, "indices along another axis than the last")
    numbers = lax.ScatterDimensionNumbers(
        tuple(given.update_window_dims),
        tuple(given.inserted_window_dims),
        tuple(given.scattered_dims_to_operand_dims),
        tuple(given.input_batching_dims),
        tuple(given.scatter_indices_batching_dims),
    )
    name = forms.combiner(region.form, x.dtype)
    if x.dtype == np.bool_:
        name = {"or": "maximum", "and": "minimum"}.get(name, name)
    if name in _SCATTERS:
        return _SCATTERS[name](x, indices, updates, numbers, mode="drop")
    # `x.at[i].apply(f)` ignores the updates.
    require(not list(region.block.arguments[1].uses), "this way of combining updates")
    return lax.scatter_apply(
        x,
        indices,
        lambda old: region(old, old)[0],
        numbers,
        update_shape=updates.shape,
        mode="drop",
    )


@operation("stablehlo.sort")
def _sort(*operands: Array, dimension: int = -1, regions: Any) -> Any:
    form, dtypes = regions[0].form, [x.dtype for x in operands]
    counts = [n for n in range(1, len(dtypes) + 1) if form == forms.comparator(dtypes[:n])]
    require(counts, "a comparator other than that of `lax.sort`")
    return lax.sort(operands, dimension, is_stable=True, num_keys=counts[0])


@operation("chlo.top_k")
def _top_k(x: Array, *, k: int) -> Any:
    return lax.top_k(x, k)


@operation("ApproxTopK")
def _approx_top_k(
    x: Array,
    labels: Array,
    *_starts: Array,
    top_k: int,
    reduction_dim: int,
    recall_target: float,
    reduction_input_size_override: int,
    aggregate_to_topk: bool,
    is_fallback: bool = False,
    regions: Any,
) -> Any:
    form = regions[0].form
    require(form in (("GT", 0, 1), ("LT", 0, 1)), "a comparator other than JAX's")
    values, order = (lax.approx_max_k if form[0] == "GT" else lax.approx_min_k)(
        x, top_k, reduction_dim, recall_target, reduction_input_size_override, aggregate_to_topk
    )
    return values, jnp.take_along_axis(labels, order, reduction_dim, mode="clip")
