"""Joins nests with the same axes into one, and lets it overwrite the state that it replaces."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from iree.jax.compiler import choices
from iree.jax.compiler.fusion import dependencies
from iree.jax.compiler.fusion.dependencies import Group, Groups
from iree.jax.compiler.loops import indices, rewriting, statements
from iree.jax.compiler.loops.nodes import Array, Axis, Load
from iree.jax.compiler.loops.statements import Block, Compute, Loop, Nest, Statement, Store


@dataclass
class _Merged:
    axes: tuple[Axis, ...]
    reduced: set[tuple[Axis, ...]]
    stores: dict[Array, Store] = field(default_factory=dict)
    streams: set[Array] = field(default_factory=set)
    operations: int = 0


def merge(block: Block, heirs: Mapping[Array, Array], most_arrays: float = math.inf) -> Block:
    """`heirs` has, for an array that may be overwritten, the one that is to take its place."""
    inner = [
        x.with_blocks(merge(y, _heirs(x, y), most_arrays) for y in x.blocks)
        for x in block.statements
    ]
    groups: Groups[_Merged | None] = Groups()
    for statement in _readers_first(inner, {}):
        if not isinstance(statement, Compute) or not _may_merge(statement):
            groups.new(statement, None)
            continue
        (nest,) = statement.nests
        large = [
            x for x in statement.read if 4 * indices.typical_count(nest.axes) > _typical(x) > 1
        ]
        large = [x for x in large if 4 * _typical(x) > indices.typical_count(nest.axes)]
        makers = [groups.makers[x] for x in statement.read if x in groups.makers]
        siblings = [group for x in large for group in groups.readers.get(x, ())]
        found = groups.open_to(statement, [*makers, *siblings])
        if group := next((x for x in found if x.state and _fits(x.state, nest, most_arrays)), None):
            groups.add(statement, group)
        else:
            group = groups.new(statement, _Merged(nest.axes, {x.over for x in nest.reductions}))
        assert group.state
        _take(group.state, nest)
    merged = Block(tuple(map(_as_one, groups.ordered())), block.results)
    return _in_place(statements.without_unused(merged), heirs)


def _typical(array: Array) -> int:
    return indices.typical_count(indices.over(array.shape)[0])


def _heirs(statement: Statement, block: Block) -> dict[Array, Array]:
    if not isinstance(statement, Loop) or block is not statement.body:
        return {}
    pairs = zip(statement.carried, block.results, strict=True)
    return {old: new for old, new in pairs if not dependencies.is_small(old)}


def _readers_first(given: list[Statement], olds: Mapping[Array, Array]) -> list[Statement]:
    """`olds` has the array that each new one would like to overwrite."""

    def wanted(statement: Statement) -> list[Array]:
        replaced = (olds[x] for x in statement.results if olds.get(x) in statement.inputs)
        return [*dependencies.overwritten(statement), *replaced]

    return dependencies.readers_first(given, {x: wanted(x) for x in given})


def _may_merge(statement: Compute) -> bool:
    """A nest of one vector has no loop to share, and LLVM forwards what it stores."""
    if not statement.is_map or statement.is_pinned:
        return False
    return _typical(statement.results[0]) > choices.LANES or bool(statement.nests[0].reductions)


def _fits(merged: _Merged, nest: Nest, most_arrays: float) -> bool:
    """Reductions join only others of their kind, beside which they need nothing."""
    if nest.axes != merged.axes or {x.over for x in nest.reductions} != merged.reduced:
        return False
    if merged.operations + nest.operations > choices.MOST_NEST_OPERATIONS:
        return False
    own = [x for x in nest.loads if x.array in merged.stores]
    if any(merged.reduced or x.index != merged.stores[x.array].index for x in own):
        return False
    streams = {x.array for x in nest.loads if x.array not in merged.stores} | merged.streams
    if len(streams) + len(merged.stores) + len(nest.stores) > most_arrays:
        return False
    return sum(not dependencies.is_small(x) for x in streams) <= choices.MOST_STREAMS


def _take(merged: _Merged, nest: Nest) -> None:
    known = {x: merged.stores[x.array].value for x in nest.loads if x.array in merged.stores}
    merged.streams.update(x.array for x in nest.loads if x not in known)
    merged.operations += nest.operations - len(known)
    stores = nest.changed(rewriting.rewritten(nest.roots, known)).stores if known else nest.stores
    merged.stores |= {store.array: store for store in stores}


def _as_one(group: Group[_Merged | None]) -> Statement:
    *others, last = group.members
    if not others:
        return last
    assert group.state and isinstance(last, Compute)
    origins = tuple(op for x in reversed(group.members) for op in getattr(x, "origins", ()))
    nest = Nest(group.state.axes, tuple(group.state.stores.values()))
    return dataclasses.replace(
        last, results=tuple(group.state.stores), nests=(nest,), origins=origins
    )


def _in_place(block: Block, heirs: Mapping[Array, Array]) -> Block:
    """A nest overwrites an array that it is the last to read, if only at the same places."""
    olds = {new: old for old, new in heirs.items() if old not in block.results}
    ordered = _readers_first(list(block.statements), olds) if olds else block.statements
    last = {x: statement for statement in ordered for x in statement.inputs}
    found: list[Statement] = []
    for statement in ordered:
        mine = {x: olds[x] for x in statement.results if last.get(olds.get(x)) is statement}  # type: ignore[arg-type]
        is_map = isinstance(statement, Compute) and statement.is_map
        found.append(_overwriting(statement, mine) if mine and is_map else statement)  # type: ignore[arg-type]
    return Block(tuple(found), block.results)


def _overwriting(statement: Compute, olds: Mapping[Array, Array]) -> Compute:
    (nest,), bases, changes = statement.nests, {}, dict[Load, Load]()
    for store in (x for x in nest.stores if x.array in olds):
        old = olds[store.array]
        loads = [x for x in nest.loads if x.array is old]
        if all(indices.ravel(x.index, old.shape) is store.position for x in loads):
            bases[store.array] = old
            changes |= dict.fromkeys(loads, Load(store.array, store.index))
    nest = nest.changed(rewriting.rewritten(nest.roots, changes))
    return dataclasses.replace(statement, nests=(nest,), updated=bases)
