"""Merges, drops and declares a module's globals."""

import dataclasses

from iree.compiler import ir

from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.copies import opaque_copy
from iree.jax.compiler.ir.globals import Global
from iree.jax.compiler.unit import Unit


def merge_equal(unit: Unit) -> None:
    """Has all loads of small, equal constants read the same global.

    Each layer may make a table of its own, such as frequencies, and would repeat all work on it.
    """
    first: dict[tuple[object, ...], str] = {}
    for load in ops.find(unit.module.operation, globals_.LOAD):
        global_ = unit.globals[globals_.symbol_of(load)]
        if global_.is_readable and global_.has_data:
            key = load.result.type, global_.data.tobytes()
            load.attributes["global"] = ir.FlatSymbolRefAttr.get(
                first.setdefault(key, global_.symbol)
            )


def drop_unused(unit: Unit) -> None:
    loaded = set(map(globals_.symbol_of, ops.find(unit.module.operation, globals_.LOAD)))
    unit.globals = {
        symbol: g for symbol, g in unit.globals.items() if g.mutable or symbol in loaded
    }


def declare(unit: Unit) -> None:
    """Declares the globals, with names in place of the weights' values.

    `place_weights` later decides where those values go.
    """
    if updated := [g for symbol, g in unit.weights.items() if symbol in unit.in_place]:
        with globals_.initializer(unit.module):
            for global_ in updated:
                _initialize_by_copy(global_, unit)
    with ir.InsertionPoint.at_block_begin(unit.module.body):
        for global_ in unit.globals.values():
            globals_.declare(global_)


def place_weights(unit: Unit) -> None:
    storage, symbols = unit.storage_for(unit.weight_bytes), ir.SymbolTable(unit.module.operation)
    for symbol, weight in unit.weights.items():
        symbols[symbol].attributes["value"] = storage(weight)


def _initialize_by_copy(target: Global, unit: Unit) -> None:
    """Has a global that is updated in place start as a copy of its first value.

    Otherwise IREE would update it inside the read-only file that holds that value.
    """
    first = dataclasses.replace(target, symbol=f"{target.symbol}$first", mutable=False)
    unit.copies[first.symbol] = target.symbol
    unit.globals[first.symbol] = first
    unit.globals[target.symbol] = dataclasses.replace(target, value=None)
    globals_.store(target, opaque_copy(globals_.load(first)))
