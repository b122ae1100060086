"""Declares the globals that a module still uses once its kernels are chosen."""

import dataclasses

from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.link import globals as globals_
from iree.jax.compiler.link.globals import Global
from iree.jax.compiler.memory.copies import opaque_copy
from iree.jax.compiler.unit import Unit


def drop_unused(unit: Unit) -> None:
    loaded = set(map(globals_.symbol_of, ops.find(unit.module.operation, globals_.LOAD)))
    unit.globals = {
        symbol: g for symbol, g in unit.globals.items() if g.mutable or symbol in loaded
    }


def declare(unit: Unit) -> None:
    if updated := [g for symbol, g in unit.weights.items() if symbol in unit.in_place]:
        with globals_.initializer(unit.module):
            for global_ in updated:
                _initialize_by_copy(global_, unit.globals)
    storage = unit.storage_for(unit.weight_bytes)
    with ir.InsertionPoint.at_block_begin(unit.module.body):
        for global_ in unit.globals.values():
            globals_.declare(global_, storage)


def _initialize_by_copy(target: Global, declared: dict[str, Global]) -> None:
    """IREE would update it inside the read-only file that holds its first value."""
    first = dataclasses.replace(target, symbol=f"{target.symbol}$first", mutable=False)
    declared[first.symbol] = first
    declared[target.symbol] = dataclasses.replace(target, value=None)
    globals_.store(target, opaque_copy(globals_.load(first)))
