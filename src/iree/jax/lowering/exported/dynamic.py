"""Reads an operation that takes sizes as operands as the one that has them as attributes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from iree.jax.lowering.exported import sizes
from iree.jax.lowering.exported.table import require

# For each, its static form, and the attributes that its last operands stand for.
_FORMS = {
    "broadcast_in_dim": ("stablehlo.broadcast_in_dim", "shape"),
    "iota": ("stablehlo.iota", "shape"),
    "reshape": ("stablehlo.reshape", "shape"),
    "rng_bit_generator": ("stablehlo.rng_bit_generator", "shape"),
    "gather": ("stablehlo.gather", "slice_sizes"),
    "conv": ("stablehlo.convolution", "padding"),
    "top_k": ("chlo.top_k", "k"),
    "approx_top_k": ("ApproxTopK", "top_k"),
    "pad": ("stablehlo.pad", "edge_padding_low", "edge_padding_high", "interior_padding"),
    "reduce_window": (
        *("stablehlo.reduce_window", "window_dimensions", "window_strides"),
        *("base_dilations", "window_dilations", "padding"),
    ),
}
_STATIC_FORMS = {f"stablehlo.dynamic_{name}": form for name, form in _FORMS.items()}
_SLICE = "stablehlo.real_dynamic_slice"
_STATIC_FORMS[_SLICE] = "stablehlo.slice", "start_indices", "limit_indices", "strides"


class Form(NamedTuple):
    """`shape` is the last result's, if the operation lists it."""

    name: str
    operands: list[Any]
    attributes: dict[str, Any]
    shape: tuple[Any, ...] | None = None


def static_form(op: Any, name: str, attributes: dict[str, Any], values: Mapping[Any, Any]) -> Form:
    operands = [values[value] for value in op.operands]
    # The results of a custom call follow from its other operands.
    listings = attributes.pop("indices_of_shape_operands", ())
    operands = [x for index, x in enumerate(operands) if index not in listings]
    if name not in _STATIC_FORMS:
        return Form(name, operands, attributes)
    if name == _SLICE and sizes.items_of(operands[1]) is None:
        # The start depends on data, and JAX adds the sizes to it.
        sum_ = op.operands[2].owner
        is_sum = getattr(sum_, "name", "") == "stablehlo.add" and sum_.operands[0] == op.operands[1]
        is_dense = set(_known("strides", operands[3])) == {1}
        require(is_sum and is_dense, "a size that depends on data")
        given = {"slice_sizes": _known("slice_sizes", values[sum_.operands[1]])}
        return Form("stablehlo.dynamic_slice", [operands[0], *operands[1]], given)
    static, *keys = _STATIC_FORMS[name]
    attributes |= {key: _known(key, x) for key, x in zip(keys, operands[-len(keys) :], strict=True)}
    shape = attributes.pop("shape", None)
    return Form(static, operands[: -len(keys)], attributes, shape)


def _known(key: str, value: Any) -> Any:
    items = sizes.items_of(value)
    require(items is not None, "a size that depends on data, or on which of two sizes is larger")
    return items if key == "padding" else tuple(items) if np.ndim(items) else items[()]
