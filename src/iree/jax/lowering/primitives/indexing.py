"""Gathers, scatters and slices. IREE checks no index, and supports few kinds of scatter."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler import choices
from iree.jax.compiler.kernels import statements, values
from iree.jax.compiler.kernels.statements import each, loops, when
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.registry import (
    Rules,
    at_most,
    is_complex,
    is_float,
    is_key,
    stock,
)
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
    """As a lookup: IREE's own fails on unsigned types, and after a strided slice.

    What may be a weight is left to the compiler, which can pack it if it is still a view.
    """
    if is_float(x) and all(isinstance(size, int) and 0 < size < 2**31 for size in x.shape):
        reversed_: Array = stock("rev", x, dimensions=dimensions)
        return reversed_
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


class Axes(NamedTuple):
    """The axes of a scatter's operand that an index moves along, and those that a window spans.

    `batched` pairs an axis of the operand with one of the indices.
    """

    indexed: list[int]
    spanned: list[int]
    batched: list[list[int]]


# Takes what `scatter_in_order` does.
Method = Callable[[str | None, Array, Array, Array, Axes, bool], Array]


def add_scatters(rules: Rules, method: Method) -> None:
    rules("scatter")(functools.partial(_scatter, method=method))
    for name in COMBINERS:
        rules(f"scatter-{name[:3]}")(functools.partial(_scatter_with, name, method=method))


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
    unique_indices: bool,
    method: Method,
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
        indices, unique_indices = _clamp(indices, 0, highs), False
    elif indices.dtype != np.int32:
        indices = _clamp(indices, -1, [high + 1 for high in highs])
    batch_axes = [axis for axis in range(updates.ndim) if axis not in numbers.update_window_dims]
    updates = updates.transpose(*batch_axes, *numbers.update_window_dims)
    batched = zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    axes = Axes(
        list(map(int, numbers.scatter_dims_to_operand_dims)),
        spanned,
        [list(map(int, pair)) for pair in batched],
    )
    return method(combiner, x, indices, updates, axes, unique_indices)


def _scatter_on_cpu(
    combiner: str | None, x: Array, indices: Array, updates: Array, axes: Axes, _: bool
) -> Array:
    copies = _count_copies(combiner, x, indices, updates, axes)
    if combiner and copies > 1:
        return _scatter_into_copies(combiner, x, indices, updates, axes, copies)
    return scatter_in_order(combiner, x, indices, updates, axes)


def _count_copies(
    combiner: str | None, x: Array, indices: Array, updates: Array, axes: Axes
) -> int:
    """How many threads should scatter into arrays of their own. It depends only on the shapes."""
    # A narrow float's sum depends too much on its order.
    is_free = x.dtype.kind in "biu" or x.dtype in (np.float32, np.float64)
    if combiner not in ("add", "minimum", "maximum") or not is_free or axes.batched:
        return 1
    if is_dynamic(x, updates) or updates.size < choices.FEWEST_SHARED_UPDATES:
        return 1
    longest = max(indices.shape[:-1], default=1)
    most = min(updates.size // (x.size * choices.UPDATES_PER_COPIED_ELEMENT), longest)
    return int(min(1 << max(most.bit_length() - 1, 0), choices.FEWEST_WORKGROUPS))


def _scatter_into_copies(
    combiner: str, x: Array, indices: Array, updates: Array, axes: Axes, copies: int
) -> Array:
    """Scatters each part of the updates into an array of its own, and then combines those."""
    axis = int(np.argmax(indices.shape[:-1]))
    each, rest = divmod(indices.shape[axis], copies)

    def in_parts(y: Array) -> Array:
        whole = lax.slice_in_dim(y, 0, copies * each, axis=axis)
        return jnp.moveaxis(
            whole.reshape(*y.shape[:axis], copies, each, *y.shape[axis + 1 :]), axis, 0
        )

    shifted = Axes([a + 1 for a in axes.indexed], [a + 1 for a in axes.spanned], [[0, 0]])
    blank = jnp.full((copies, *x.shape), _neutral(combiner, x.dtype), x.dtype)
    parts = scatter_in_order(combiner, blank, in_parts(indices), in_parts(updates), shifted)
    x = functools.reduce(getattr(jnp, combiner), parts, x)
    if not rest:
        return x
    last = (lax.slice_in_dim(y, copies * each, None, axis=axis) for y in (indices, updates))
    return scatter_in_order(combiner, x, next(last), next(last), axes)


def _neutral(combiner: str, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "b":
        return combiner == "minimum"
    if dtype.kind == "f":
        return {"add": -0.0, "minimum": np.inf, "maximum": -np.inf}[combiner]
    return dtype.type(
        {"add": 0, "minimum": np.iinfo(dtype).max, "maximum": np.iinfo(dtype).min}[combiner]
    )


def scatter_in_order(
    combiner: str | None,
    x: Array,
    indices: Array,
    updates: Array,
    axes: Axes,
    is_unique: bool = False,
) -> Array:
    """The updates' axes list the places, as those of the indices do, and then span windows.

    If it `is_unique`, no windows overlap, and so any order will do.
    """
    window = dict(zip(axes.spanned, updates.shape[indices.ndim - 1 :], strict=True))
    highs = [x.shape[axis] - window.get(axis, 1) for axis in axes.indexed]
    has_rows = x.ndim - 1 in window
    combine = COMBINERS[combiner][x.dtype == bool] if combiner else None

    def scatter(x: statements.Array, indices: statements.Array, updates: statements.Array) -> None:
        with loops(indices.shape[:-1]) as item:
            corner: list[values.Number] = [0] * len(x.shape)
            inside: values.Number = values.constant(True, values.BOOL)
            for axis, source in axes.batched:
                corner[axis] = item[source]
            for k, axis in enumerate(axes.indexed):
                corner[axis] = values.as_index(indices[*item, k])
                inside &= (corner[axis] >= 0) & (corner[axis] <= highs[k])
            sizes = list(map(values.extent, window.values()))
            with when(inside), loops(sizes[: len(sizes) - has_rows]) as outer:
                for inner in ([j] for j in each(0, sizes[-1], (8,))) if has_rows else [[]]:
                    steps = dict(zip(window, (*outer, *inner), strict=True))
                    at = tuple(steps.get(axis, 0) + start for axis, start in enumerate(corner))
                    new = updates[*item, *steps.values()]
                    x[at] = combine(x[at], new) if combine else new

    meaning = {"kind": "scatter", "combiner": combiner, "is_unique": is_unique, **axes._asdict()}
    known = None if mixes_parts(combiner, x) else meaning
    return call(scatter, [x, indices, updates], updates=1, meaning=known)[0]


def mixes_parts(combiner: str | None, x: Array) -> bool:
    """Whether the real and the imaginary parts of a scatter depend on each other."""
    return is_complex(x) and combiner not in (None, "add", "subtract")


add_scatters(rule, _scatter_on_cpu)
