"""Gathers, scatters and slices. IREE checks no index, and supports few kinds of scatter."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import each, loops, when
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.registry import Rules, at_most, is_complex, is_key, stock
from iree.jax.lowering.primitives.sizes import as_int32
from iree.jax.lowering.primitives.sliding import is_dynamic

rule = Rules()

_Mode = lax.GatherScatterMode


def _clamp(indices: Array, low: int, highs: Sequence[int] | int) -> Array:
    """Indices of any integer type as int32, within bounds."""
    if indices.dtype.itemsize >= 4:
        top, bottom = np.iinfo(np.int32).max, 0 if indices.dtype.kind == "u" else low
        indices = jnp.clip(indices, indices.dtype.type(bottom), indices.dtype.type(top))
    return jnp.clip(
        indices.astype(np.int32), low, jnp.array(jax.tree.map(as_int32, highs), np.int32)
    )


@rule("gather")
def _gather(x: Array, indices: Array, **params: Any) -> Any:
    shape = jax.eval_shape(functools.partial(lax.gather_p.bind, **params), x, indices).shape
    if not is_key(x) and 0 in shape:
        return jnp.zeros(shape, x.dtype)
    # For this mode JAX masks the result of another gather, which comes back here.
    if params["mode"] != _Mode.FILL_OR_DROP:
        axes = params["dimension_numbers"].start_index_map
        indices = _clamp(indices, 0, [x.shape[a] - params["slice_sizes"][a] for a in axes])
    return stock("gather", x, indices, **params)


def _starts(starts: Sequence[Array], whole: Sequence[int], part: Sequence[int]) -> list[Array]:
    return [
        jnp.int32(0) if n == size else _clamp(i, 0, n - size)
        for i, n, size in zip(starts, whole, part, strict=True)
    ]


@rule("dynamic_slice")
def _dynamic_slice(x: Array, *starts: Array, slice_sizes: tuple[int, ...]) -> Any:
    if slice_sizes == x.shape:
        return x
    return stock(
        "dynamic_slice", x, *_starts(starts, x.shape, slice_sizes), slice_sizes=slice_sizes
    )


@rule("dynamic_update_slice")
def _dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Any:
    # IREE would fold these two cases, and then the result would not be a buffer of its own.
    if update.shape == x.shape:
        return update
    if not update.size:
        return x
    return stock("dynamic_update_slice", x, update, *_starts(starts, x.shape, update.shape))


@rule("rev")
def _reverse(x: Array, *, dimensions: Sequence[int]) -> Array:
    """As a lookup: IREE's own fails on unsigned types, and after a strided slice."""
    for axis in dimensions:
        if not at_most(size := x.shape[axis], 1):
            places = as_int32(size - 1) - lax.iota(np.int32, size)
            x = jnp.take(as_table(x, axis), places, axis, mode="clip")
    return x


def as_table(x: Array, axis: int, spare: float = 0) -> Array:
    """JAX refuses a lookup along an axis that may be empty, so that gets a spare element."""
    if at_most(1, x.shape[axis]):
        return x
    return lax.pad(x, jnp.full((), spare, x.dtype), [(0, int(i == axis), 0) for i in range(x.ndim)])


def take_along(x: Array, indices: Array, axis: int) -> Array:
    """`take_along_axis`, for an array of which any axis may be empty."""
    if all(at_most(1, size) or at_most(size, 0) for size in x.shape):
        return jnp.take_along_axis(x, indices, axis, mode="clip")
    shape = list(x.shape)
    shape[axis] = indices.shape[axis]
    places = [lax.broadcasted_iota(np.int32, shape, i) for i in range(x.ndim)]
    places[axis] = indices
    return functools.reduce(as_table, range(x.ndim), x).at[tuple(places)].get(mode="clip")


def _ordered(pick: Callable[..., Any], prefers_new: Callable[..., Any]) -> Callable[..., Any]:
    """Complex numbers are ordered by their real parts first."""

    def combine(old: values.Number, new: values.Number) -> values.Number:
        if not isinstance(old, values.Complex):
            return pick(old, new)
        tied = old.real == new.real
        keeps = values.where(tied, prefers_new(old.imag, new.imag), prefers_new(old.real, new.real))
        return values.where(keeps, old, new)

    return combine


# For numbers, and for booleans.
COMBINERS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "add": (operator.add, operator.or_),
    "subtract": (operator.sub, operator.ne),
    "multiply": (operator.mul, operator.and_),
    "minimum": (_ordered(values.minimum, operator.lt), operator.and_),
    "maximum": (_ordered(values.maximum, operator.gt), operator.or_),
}


@rule("scatter")
def _scatter(x: Array, indices: Array, updates: Array, *, update_jaxpr: Any, **params: Any) -> Any:
    if jnp.issubdtype(x.dtype, jax.dtypes.extended):
        return _scatter_opaque(x, indices, updates, **params)
    if update_jaxpr is None or update_jaxpr.outvars[0] is update_jaxpr.invars[-1]:
        return _scatter_with(None, x, indices, updates, **params)
    # `x.at[i].apply(f)`, which applies f once for each time that an element is named.
    hits = _scatter_with(
        "add",
        jnp.zeros(x.shape, np.int32),
        indices,
        jnp.ones(updates.shape, np.int32),
        **params,
    )
    apply = jnp.vectorize(
        lambda v: jax.core.eval_jaxpr(update_jaxpr, params["update_consts"], v, v)[0]
    )
    result: Array = lax.fori_loop(
        0, hits.max(initial=0), lambda i, y: jnp.where(i < hits, apply(y), y), x
    )
    return result


def _scatter_opaque(x: Array, indices: Array, updates: Array, **params: Any) -> Any:
    """A kernel cannot hold PRNG keys and the like, so it scatters the updates' positions."""
    if at_most(updates.size, 0):
        return x
    positions = lax.iota(np.int32, updates.size).reshape(updates.shape)
    unset = jnp.full(x.shape, -1, np.int32)
    chosen = _scatter_with(None, unset, indices, positions, **params)
    return lax.select(chosen >= 0, updates.reshape(-1)[jnp.maximum(chosen, 0)], x)


def _scatter_with(
    combiner: str | None,
    x: Array,
    indices: Array,
    updates: Array,
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    mode: Any,
    **_: Any,
) -> Array:
    """Applies the updates in order and in place. A window that is partly outside is dropped."""
    if not x.size or not updates.size:
        return x
    numbers = dimension_numbers
    collapsed = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    spanned = [axis for axis in range(x.ndim) if axis not in collapsed]
    window = {a: updates.shape[u] for a, u in zip(spanned, numbers.update_window_dims, strict=True)}
    highs = [x.shape[axis] - window.get(axis, 1) for axis in numbers.scatter_dims_to_operand_dims]
    # With static sizes, JAX writes the gradient of `x[i]` as an update of a slice, which clamps.
    stands_for_a_slice = mode == _Mode.PROMISE_IN_BOUNDS and indices.ndim == 1 and is_dynamic(x)
    if mode == _Mode.CLIP or stands_for_a_slice:
        indices = _clamp(indices, 0, highs)
    else:
        indices = _clamp(indices, -1, [high + 1 for high in highs])
    batch_axes = [axis for axis in range(updates.ndim) if axis not in numbers.update_window_dims]
    updates = updates.transpose(*batch_axes, *numbers.update_window_dims)
    has_rows = x.ndim - 1 in window
    combine = COMBINERS[combiner][x.dtype == bool] if combiner else None

    def scatter(x: statements.Array, indices: statements.Array, updates: statements.Array) -> None:
        with loops(indices.shape[:-1]) as item:
            corner: list[values.Number] = [0] * len(x.shape)
            inside: values.Number = values.constant(True, values.BOOL)
            for axis, source in zip(
                numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True
            ):
                corner[axis] = item[source]
            for k, axis in enumerate(numbers.scatter_dims_to_operand_dims):
                corner[axis] = values.as_index(indices[*item, k])
                inside &= (corner[axis] >= 0) & (corner[axis] <= highs[k])
            sizes = list(map(values.extent, window.values()))
            with when(inside), loops(sizes[: len(sizes) - has_rows]) as outer:
                for inner in ([j] for j in each(0, sizes[-1], (8,))) if has_rows else [[]]:
                    steps = dict(zip(window, (*outer, *inner), strict=True))
                    at = tuple(steps.get(axis, 0) + start for axis, start in enumerate(corner))
                    new = updates[*item, *steps.values()]
                    x[at] = combine(x[at], new) if combine else new

    batched = zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    meaning = {
        "kind": "scatter",
        "combiner": combiner,
        "indexed": list(map(int, numbers.scatter_dims_to_operand_dims)),
        "spanned": spanned,
        "batched": [list(map(int, pair)) for pair in batched],
    }
    mixes_parts = is_complex(x) and combiner not in (None, "add", "subtract")
    (result,) = call(
        scatter, [x, indices, updates], updates=1, meaning=None if mixes_parts else meaning
    )
    return result


for _name in COMBINERS:
    rule(f"scatter-{_name[:3]}")(functools.partial(_scatter_with, _name))
