"""Joins small arrays of one dtype, so that a kernel binds one array in place of many."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.fusion.regions import Region, move_users_after
from iree.jax.compiler.ir import ops, stablehlo
from iree.jax.compiler.link import globals as globals_
from iree.jax.compiler.link.globals import Global
from iree.jax.format.arrays import Array

_LARGEST_CONSTANT = 2**10


def is_constant(value: ir.Value, declared: dict[str, Global]) -> bool:
    """Whether it is a small table or a small immutable weight."""
    if (op := ops.producer(value)) is None or op.name not in ("stablehlo.constant", globals_.LOAD):
        return False
    # The bindings cannot give the elements of such a table.
    if op.name != globals_.LOAD and ops.dtype(value).name == "bfloat16":
        return False
    is_known = op.name != globals_.LOAD or declared[globals_.symbol_of(op)].is_readable
    return is_known and ops.size(value) <= _LARGEST_CONSTANT


def join_constants(arrays: Iterable[ir.Value], declared: dict[str, Global]) -> None:
    """Replaces those that are constants by slices of new ones."""
    data = {x: _data(x.owner.operation, declared) for x in arrays if is_constant(x, declared)}
    for group in _by_dtype(data):
        value = ops.dense(np.concatenate([data[x].reshape(-1) for x in group]))
        with ir.InsertionPoint.at_block_begin(list(ops.holders(group[0].owner.operation))[-1]):
            joined = ops.build("stablehlo.constant", value.type, value=value)
            for old, new in zip(group, _split(joined, group), strict=True):
                old.replace_all_uses_with(new)


def join_outputs(region: Region) -> Region:
    """The region with concatenations at its end, from which its users take slices."""
    added: list[ir.Value] = []
    with ir.InsertionPoint.after(region.operations[-1]):
        for group in _by_dtype(region.outputs):
            flat = [stablehlo.reshape(x, [ops.size(x)]) for x in group]
            type_ = ops.reshaped_type(group[0], [sum(map(ops.size, group))])
            joined = ops.build("stablehlo.concatenate", type_, *flat, dimension=ops.integer(0))
            added += *flat, joined
            inside = Region([*region.operations, *(x.owner.operation for x in flat)])
            for old, new in zip(group, _split(joined, group), strict=True):
                inside.replace_outside(old, new)
                move_users_after(new.owner.operation)
    return Region([*region.operations, *(x.owner.operation for x in added)], region.cut)


def _data(op: ir.Operation, declared: dict[str, Global]) -> Array:
    if op.name == globals_.LOAD:
        return declared[globals_.symbol_of(op)].stored_value
    return np.asarray(op.attributes["value"]).view(ops.dtype(op.result))


def _by_dtype(arrays: Iterable[ir.Value]) -> list[list[ir.Value]]:
    groups = collections.defaultdict(list)
    for array in arrays:
        groups[array.type.element_type].append(array)
    return [group for group in groups.values() if len(group) > 1]


def _split(joined: ir.Value, models: Sequence[ir.Value]) -> Iterable[ir.Value]:
    end = 0
    for model in models:
        start, end = end, end + ops.size(model)
        piece = ops.build(
            "stablehlo.slice",
            ops.reshaped_type(joined, [end - start]),
            joined,
            start_indices=ops.ints([start]),
            limit_indices=ops.ints([end]),
            strides=ops.ints([1]),
        )
        yield stablehlo.reshape(piece, model.type.shape)
