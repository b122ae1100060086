"""Builds StableHLO's simple operations, at static and at dynamic sizes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.ops import Size

_PADDING = ("edge_padding_low", "edge_padding_high", "interior_padding")


def splat(type_: ir.Type, number: float) -> ir.Value:
    element = type_.element_type
    scalar = (ir.FloatAttr if isinstance(element, ir.FloatType) else ir.IntegerAttr).get
    value = ir.DenseElementsAttr.get_splat(type_, scalar(element, number))
    return ops.build("stablehlo.constant", type_, value=value)


def sized(name: str, value: ir.Value, shape: Sequence[Size], **attributes: Any) -> ir.Value:
    """Inserts one of `ops.DYNAMIC_FORMS`, in the form that its result's type needs."""
    result = ops.reshaped_type(value, shape)
    if result.has_static_shape or result.encoding is not None:
        return ops.build(name, result, value, **attributes)
    return ops.build(ops.DYNAMIC_FORMS[name], result, value, ops.listing(shape), **attributes)


def reshape(value: ir.Value, shape: Sequence[Size]) -> ir.Value:
    return sized("stablehlo.reshape", value, shape)


def broadcast(value: ir.Value, shape: Sequence[Size], axes: Iterable[int]) -> ir.Value:
    return sized("stablehlo.broadcast_in_dim", value, shape, broadcast_dimensions=ops.ints(axes))


def transpose(value: ir.Value, order: Sequence[int]) -> ir.Value:
    result = ops.reshaped_type(value, [ops.shape(value)[axis] for axis in order])
    return ops.build("stablehlo.transpose", result, value, permutation=ops.ints(order))


def window(value: ir.Value, starts: Sequence[Size], part: Sequence[Size]) -> ir.Value:
    """The slice with these sizes."""
    ends = [start + size for start, size in zip(starts, part, strict=True)]
    bounds = {"start_indices": starts, "limit_indices": ends, "strides": [1] * len(part)}
    return _with_amounts(
        "slice", "real_dynamic_slice", ops.reshaped_type(value, part), [value], bounds
    )


def pad_with_zeros(value: ir.Value, padded: Sequence[Size]) -> ir.Value:
    """Lengthens the axes at their ends."""
    if tuple(padded) == ops.shape(value):
        return value
    added, none = [a - b for a, b in zip(padded, ops.shape(value), strict=True)], [0] * len(padded)
    operands = [value, splat(ops.reshaped_type(value, []), 0)]
    amounts = dict(zip(_PADDING, (none, added, none), strict=True))
    return _with_amounts("pad", "dynamic_pad", ops.reshaped_type(value, padded), operands, amounts)


def summed(value: ir.Value, axes: Sequence[int]) -> ir.Value:
    zero = splat(ops.reshaped_type(value, []), 0)
    kept = [size for axis, size in enumerate(ops.shape(value)) if axis not in axes]
    result, attributes = ops.reshaped_type(value, kept), {"dimensions": ops.ints(axes)}
    op = ir.Operation.create("stablehlo.reduce", [result], [value, zero], attributes, regions=1)
    with ir.InsertionPoint(body := op.regions[0].blocks.append(zero.type, zero.type)):
        added = ops.build("stablehlo.add", zero.type, *body.arguments)
        ir.Operation.create("stablehlo.return", operands=[added])
    return op.result


def padding(pad: ir.Operation) -> list[list[int]]:
    """The amounts before, after and between the elements."""
    return [list(pad.attributes[name]) for name in _PADDING]


def _with_amounts(
    static: str,
    dynamic: str,
    result: ir.Type,
    operands: Sequence[ir.Value],
    amounts: Mapping[str, Sequence[Size]],
) -> ir.Value:
    if all(isinstance(size, int) for listed in amounts.values() for size in listed):
        attributes = {name: ops.ints(listed) for name, listed in amounts.items()}
        return ops.build(f"stablehlo.{static}", result, *operands, **attributes)
    type_ = ir.RankedTensorType.get([result.rank], ir.IntegerType.get_signless(64))
    given = [ops.sizes(listed, type_) for listed in amounts.values()]
    return ops.build(f"stablehlo.{dynamic}", result, *operands, *given)


def barrier(value: ir.Value) -> ir.Value:
    """The same buffer under a new name, which IREE neither folds nor fuses across."""
    return ops.build("stablehlo.optimization_barrier", value.type, value)
