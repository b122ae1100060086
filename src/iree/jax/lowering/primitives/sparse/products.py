"""Products of a BCOO or BCSR matrix with a dense array.

JAX's own rules, a lookup and a scatter, serve for batches of matrices and for dense blocks.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from iree.jax.compiler import choices
from iree.jax.lowering.primitives.registry import Rules, at_most, widened
from iree.jax.lowering.primitives.sparse import product_kernels as kernels
from iree.jax.lowering.primitives.sparse.known import Integers
from iree.jax.lowering.primitives.sparse.product_kernels import Entries, Rows

rule = Rules()

_INT32 = np.iinfo(np.int32)


def _serves_product(*operands: Any, dimension_numbers: Any, lhs_spinfo: Any, **params: Any) -> bool:
    """Whether it is of one matrix, which `vmap` may have given axes of length one."""
    data, *pattern, x = operands
    (contracted, _), (batched, _) = dimension_numbers
    batch = len(batched)
    return (
        (len(lhs_spinfo.shape), data.ndim, len(contracted)) == (batch + 2, batch + 1, 1)
        and pattern[0].shape[batch + 1 :] == (2,) * (len(pattern) == 1)
        and all(y.shape[:batch] == (1,) * batch for y in (data, *pattern))
        and _fits_kernels(
            [data.dtype, x.dtype, _result_dtype(data, x, **params)],
            [*lhs_spinfo.shape, data.size, *x.shape],
        )
    )


def _serves_sampling(a: Any, b: Any, places: Any, *, dimension_numbers: Any) -> bool:
    (contracted, _), (batched, _) = dimension_numbers
    return (
        (a.ndim, b.ndim, places.shape[1:], len(contracted), len(batched)) == (2, 2, (2,), 1, 0)
        and a.dtype == b.dtype
        and not at_most(a.shape[contracted[0]], choices.LONGEST_UNSAMPLED_SUM)
        and _fits_kernels([a.dtype], [*a.shape, *b.shape, places.size])
    )


SERVES: dict[str, Callable[..., bool]] = {
    "bcoo_dot_general": _serves_product,
    "bcsr_dot_general": _serves_product,
    "bcoo_dot_general_sampled": _serves_sampling,
}


@rule("bcoo_dot_general")
def _bcoo_product(data: Array, places: Array, x: Array, **params: Any) -> Array:
    return _product(data, x, _by_entries(as_indices(places).reshape(-1, 2), params), **params)


@rule("bcsr_dot_general")
def _bcsr_product(data: Array, columns: Array, starts: Array, x: Array, **params: Any) -> Array:
    columns, starts = (as_indices(y).reshape(-1) for y in (columns, starts))
    if _kept(params)[0]:
        places = jnp.stack([rows_of_entries(starts, columns.shape[0]), columns], 1)
        return _product(data, x, _by_entries(places, params), **params)
    return _product(
        data, x, lambda data, x: kernels.times_rows(Rows(data, columns, starts), x), **params
    )


@rule("bcoo_dot_general_sampled")
def _sampled(a: Array, b: Array, places: Array, *, dimension_numbers: Any) -> Array:
    pairs = zip((a, b), dimension_numbers[0], strict=True)
    left, right = (jnp.moveaxis(widened(x), axis, 1) for x, (axis,) in pairs)
    return kernels.sampled(left, right, as_indices(places)).astype(a.dtype)


def with_known_coordinates(data: Any, places: Any, x: Any, **params: Any) -> Any:
    if not isinstance(places, np.ndarray) or not _serves_product(data, places, x, **params):
        return None
    return _by_known_rows(list(places.reshape(-1, 2).T), params)


def with_known_rows(data: Any, columns: Any, starts: Any, x: Any, **params: Any) -> Any:
    is_known = isinstance(columns, np.ndarray) and isinstance(starts, np.ndarray)
    if not is_known or not _serves_product(data, columns, starts, x, **params):
        return None
    marks = np.bincount(np.clip(starts.ravel().astype(np.int64), 0, columns.size))
    rows = np.pad(marks, (0, columns.size))[: columns.size].cumsum() - 1
    return _by_known_rows([rows, columns.ravel()], params)


def as_indices(x: Array) -> Array:
    """Integers as int32. What lies outside every axis stays outside."""
    if not np.can_cast(x.dtype, np.int32):
        bounds = max(_INT32.min, np.iinfo(x.dtype).min), _INT32.max
        x = jnp.clip(x, *map(x.dtype.type, bounds))
    return x.astype(np.int32)


def rows_of_entries(starts: Array, count: Any) -> Array:
    return jnp.zeros(count, np.int32).at[starts].add(1, mode="drop").cumsum() - 1


def _product(data: Array, x: Array, multiply: Callable[..., Array], **params: Any) -> Array:
    """Applies `multiply` to the values as a vector and to `x` as a matrix."""
    (_, (contracted,)), (_, batched) = params["dimension_numbers"]
    dtype = _result_dtype(data, x, **params)
    x = jnp.moveaxis(x, (contracted, *batched), range(1 + len(batched)))
    matrix = x.reshape(x.shape[0], math.prod(x.shape[1:]))
    result = multiply(*(widened(y.astype(dtype)) for y in (data.reshape(-1), matrix)))
    return jnp.moveaxis(result.reshape(result.shape[0], *x.shape[1:]), 0, len(batched)).astype(
        dtype
    )


def _by_entries(places: Array, params: dict[str, Any]) -> Callable[[Array, Array], Array]:
    side, height, _ = _kept(params)

    def multiply(data: Array, x: Array) -> Array:
        matrix, row_bytes = Entries(data, places, side, height), x.shape[1] * x.dtype.itemsize
        if at_most(row_bytes, choices.WIDEST_PARTIAL_ROW):
            return kernels.times_entries(matrix, x)
        is_wide = at_most(choices.NARROWEST_SORTED_ROW, row_bytes)
        if is_wide and at_most(choices.SMALLEST_SORTED_RESULT, height * row_bytes):
            return kernels.times_rows(kernels.sorted_into_rows(matrix), x)
        # The compiler fuses this lookup into the scatter.
        terms = data[:, None] * x.at[places[:, 1 - side]].get(mode="fill", fill_value=0)
        return jnp.zeros((height, x.shape[1]), x.dtype).at[places[:, side]].add(terms, mode="drop")

    return multiply


def _by_known_rows(coordinates: list[Integers], params: dict[str, Any]) -> Any:
    """The product, as a function that has the entries sorted into the rows of its result."""
    side, height, depth = _kept(params)
    if not isinstance(height, int) or not isinstance(depth, int):
        return None
    rows, columns = (
        _from_start(coordinates[side], height),
        _from_start(coordinates[1 - side], depth),
    )
    starts = np.pad(np.bincount(rows, minlength=height)[:height].cumsum(), (1, 0)).astype(np.int32)
    if not starts[-1]:
        return None
    order = np.argsort(rows, kind="stable")[: starts[-1]].astype(np.int32)
    is_sorted, columns = np.array_equal(order, np.arange(len(order))), columns[order]

    def multiply(data: Array, x: Array) -> Array:
        data = data if is_sorted else jnp.take(data, order, mode="clip")
        return kernels.times_rows(Rows(data, columns, starts, bool(columns.max() < depth)), x)

    def sparse_product(data: Array, *rest: Array) -> Array:
        return _product(data, rest[-1], multiply, **params)

    return sparse_product


def _from_start(indices: Integers, size: int) -> Integers:
    """Indices from 0 up, with `size` for each one that is outside the axis."""
    wide = np.where(indices < size, indices, 0).astype(np.int64)
    is_inside = (indices < size) & (wide >= -size)
    return np.where(is_inside, wide % size, size).astype(np.int32)


def _kept(params: dict[str, Any]) -> tuple[int, Any, Any]:
    """Which of the matrix's two axes the result keeps, its size, and the size of the other."""
    shape, (contracted,) = params["lhs_spinfo"].shape, params["dimension_numbers"][0][0]
    side = len(shape) - 1 - contracted
    return side, shape[side - 2], shape[contracted]


def _result_dtype(data: Any, x: Any, *, preferred_element_type: Any, **_: Any) -> Any:
    return np.dtype(preferred_element_type or jnp.promote_types(data.dtype, x.dtype))


def _fits_kernels(dtypes: list[Any], sizes: list[Any]) -> bool:
    are_numbers = all(x.kind in "iufc" or x == jnp.bfloat16 for x in dtypes)
    is_narrow = any(jnp.issubdtype(x, jnp.floating) and x.itemsize == 1 for x in dtypes)
    are_sized = all(0 < n < _INT32.max - 1 for n in sizes if isinstance(n, int))
    return are_numbers and not is_narrow and are_sized
