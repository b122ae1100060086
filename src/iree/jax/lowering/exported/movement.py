"""Operations that rearrange and pick elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array, lax

from iree.jax.lowering.exported.table import Table, require

Sizes = Sequence[int]

operation = Table()
operation |= {
    "stablehlo.concatenate": lambda *xs, dimension: lax.concatenate(xs, dimension),
    # Not through `lax`'s functions, which count a negative start from the end.
    "stablehlo.dynamic_slice": lambda *xs, slice_sizes: lax.dynamic_slice_p.bind(
        *xs, slice_sizes=slice_sizes
    ),
    "stablehlo.dynamic_update_slice": lambda *xs: lax.dynamic_update_slice_p.bind(*xs),
    "stablehlo.iota": lambda *, iota_dimension, result: lax.broadcasted_iota(
        result.dtype, result.shape, iota_dimension
    ),
    "stablehlo.reshape": lambda x, *, result: lax.reshape(x, result.shape),
    "stablehlo.reverse": lambda x, *, dimensions: lax.rev(x, dimensions),
    "stablehlo.transpose": lambda x, *, permutation: lax.transpose(x, permutation),
}


@operation("stablehlo.broadcast_in_dim")
def _broadcast(x: Array, *, broadcast_dimensions: Sizes, result: Any) -> Array:
    if not result.shape:
        return x
    x = lax.transpose(x, np.argsort(broadcast_dimensions).tolist())
    return lax.broadcast_in_dim(x, result.shape, sorted(broadcast_dimensions))


@operation("stablehlo.slice")
def _slice(x: Array, *, start_indices: Sizes, limit_indices: Sizes, strides: Sizes) -> Array:
    return lax.slice(x, start_indices, limit_indices, strides)


@operation("stablehlo.pad")
def _pad(
    x: Array,
    filler: Array,
    *,
    edge_padding_low: Sizes,
    edge_padding_high: Sizes,
    interior_padding: Sizes,
) -> Array:
    pads = zip(edge_padding_low, edge_padding_high, interior_padding, strict=True)
    return lax.pad(x, filler, list(pads))


@operation("stablehlo.gather")
def _gather(x: Array, indices: Array, *, dimension_numbers: Any, slice_sizes: Sizes) -> Array:
    given = dimension_numbers
    require(given.index_vector_dim == indices.ndim - 1, "indices along another axis than the last")
    fields = lax.GatherDimensionNumbers._fields
    numbers = lax.GatherDimensionNumbers(*(tuple(getattr(given, field)) for field in fields))
    return lax.gather(x, indices, numbers, slice_sizes, mode="clip")
