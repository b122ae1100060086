"""Merges, drops and declares a module's globals."""

from iree.compiler import ir

from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops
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
    """For a portable module, which has its weights inside."""
    with ir.InsertionPoint.at_block_begin(unit.module.body):
        for global_ in unit.globals.values():
            globals_.declare(global_)
