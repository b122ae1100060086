"""Collectives, as ordinary operations on the values of all devices."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from iree.jax.lowering.jax_ir import zeros
from iree.jax.lowering.meshes.tilings import Mesh

# A value for each device, or for each member of a group.
Values = list[Any]


def apply(module: Any, op: Any, operand: Values) -> Values:
    if op.name == "stablehlo.collective_permute":
        pairs = np.array(op.attributes["source_target_pairs"]).reshape(-1, 2).tolist()
        sent = {target: operand[source] for source, target in pairs}
        return [sent.get(device) or zeros(x.type) for device, x in enumerate(operand)]
    results: dict[int, Any] = {}
    for group in _groups(module, op.attributes["replica_groups"]):
        shares = _BY_GROUP[op.name](op, [operand[device] for device in group])
        results.update(zip(group, shares, strict=True))
    return [results[device] for device in range(len(operand))]


def cut(value: Any, slices: Sequence[slice]) -> Any:
    starts, stops = [s.start for s in slices], [s.stop for s in slices]
    return stablehlo.slice(value, starts, stops, [1] * len(slices))


def _groups(module: Any, attribute: Any) -> list[list[int]]:
    # Newer releases of JAX name a mesh's axes, in an attribute that the bindings show only as text.
    if named := re.search(r"mesh = @(\w+), axes = (.*)", str(attribute)):
        axes = [ir.StringAttr.parse(text).value for text in re.findall(r'"[^"]*"', named[2])]
        return Mesh(module, ir.FlatSymbolRefAttr.get(named[1])).groups(axes)
    return list(np.array(attribute).tolist())


def _split(value: Any, axis: int, count: int) -> Values:
    whole = [slice(0, size) for size in value.type.shape]
    size = value.type.shape[axis] // count
    parts = (slice(index * size, (index + 1) * size) for index in range(count))
    return [cut(value, [*whole[:axis], part, *whole[axis + 1 :]]) for part in parts]


def _reduced(op: Any, values: Values) -> Any:
    """JAX's reductions are one operation each: a sum, a maximum or a minimum."""
    combine, _ = op.regions[0].blocks[0].operations
    name = combine.operation.name
    return functools.reduce(lambda a, b: ir.Operation.create(name, [a.type], [a, b]).result, values)


def _all_reduce(op: Any, values: Values) -> Values:
    return [_reduced(op, values)] * len(values)


def _reduce_scatter(op: Any, values: Values) -> Values:
    return _split(_reduced(op, values), op.attributes["scatter_dimension"].value, len(values))


def _all_gather(op: Any, values: Values) -> Values:
    return [stablehlo.concatenate(values, op.attributes["all_gather_dim"].value)] * len(values)


def _all_to_all(op: Any, values: Values) -> Values:
    sent = [_split(x, op.attributes["split_dimension"].value, len(values)) for x in values]
    axis = op.attributes["concat_dimension"].value
    return [stablehlo.concatenate(list(parts), axis) for parts in zip(*sent, strict=True)]


_BY_GROUP: dict[str, Callable[[Any, Values], Values]] = {
    "stablehlo.all_gather": _all_gather,
    "stablehlo.all_reduce": _all_reduce,
    "stablehlo.all_to_all": _all_to_all,
    "stablehlo.collective_broadcast": lambda _, values: values[:1] * len(values),
    "stablehlo.reduce_scatter": _reduce_scatter,
}
NAMES = (*_BY_GROUP, "stablehlo.collective_permute")
