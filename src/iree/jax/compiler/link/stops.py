"""Lets the runtime stop a call, and keeps a call that ends early from spoiling the state unseen.

The host's code keeps two bytes in one buffer. The runtime sets the first to stop a call: a loop
then fails at its next iteration, and no global is stored. The second is set while a call updates
globals in place. If it is still set at the next call, that call fails.
"""

from iree.compiler import ir

from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops, size_math
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.link import imports
from iree.jax.compiler.link.linker import defining
from iree.jax.compiler.unit import Unit
from iree.jax.format import manifest, stops

_BYTES = "iree_jax$bytes"
_IS_STOPPED, _IS_CHANGING = range(2)
_BYTES_DECLARATION = f"""
    util.global private @{_BYTES} : !util.buffer
    util.initializer {{
        %start = arith.constant 0 : index
        %size = arith.constant 2 : index
        %zero = arith.constant 0 : i8
        %bytes = util.buffer.alloc uninitialized : !util.buffer{{%size}}
        util.buffer.fill %zero, %bytes[%start for %size] : i8 -> !util.buffer{{%size}}
        util.global.store %bytes, @{_BYTES} : !util.buffer
        util.return
    }}"""


def add(unit: Unit) -> None:
    has_loops = False
    for function in [op.operation for op in unit.module.body.operations]:
        if function.name != "func.func" or "sym_visibility" in function.attributes:
            continue
        with function.location:
            stored = set(map(globals_.symbol_of, ops.find(function, globals_.STORE)))
            is_in_place = bool(stored & unit.in_place)
            if unit.in_place:
                _guard_state(function, is_in_place)
            if _make_stoppable(function):
                has_loops = True
                kind = stops.IN_PLACE if is_in_place else _purity(function, unit)
                reflection = {stops.ATTRIBUTE: ir.StringAttr.get(kind)}
                function.attributes["iree.reflection"] = ir.DictAttr.get(reflection)
    if has_loops:
        _define_flags_function(unit)
    if has_loops or unit.in_place:
        _declare(unit.module, _BYTES_DECLARATION)


def _make_stoppable(function: ir.Operation) -> bool:
    """Has each loop on the host check for a stop, and returns whether there is such a loop."""
    loops = list(filter(_is_on_host, ops.find(function, WHILE)))
    for loop in loops:
        with ir.InsertionPoint.at_block_begin(loop.regions[1].blocks[0]):
            _require_clear(_IS_STOPPED, stops.STOPPED)
    return bool(loops)


def _purity(function: ir.Operation, unit: Unit) -> str:
    effects = ops.find(function, globals_.STORE) + ops.find_calls(function, imports.IMPORT_CALL)
    return stops.IMPURE if effects or unit.shared or unit.overwritten else stops.PURE


def _is_on_host(op: ir.Operation) -> bool:
    """Whether the host runs an operation, unlike one in the body of a reduction or the like."""
    return all(x.name in (WHILE, *BRANCHES) for x in ops.holders(op).values())


def _guard_state(function: ir.Operation, is_in_place: bool) -> None:
    body = function.regions[0].blocks[0]
    if function.attributes["sym_name"].value != manifest.SET_STATE_FUNCTION:
        with ir.InsertionPoint.at_block_begin(body):
            _require_clear(_IS_CHANGING, stops.STATE_LOST)
        if is_in_place:
            # `ownership` lets nothing update a global in place before the last check.
            last_check = [x for x in ops.find(function, "cf.assert") if x.block == body][-1]
            with ir.InsertionPoint.after(last_check):
                _set(_IS_CHANGING, 1)
    if is_in_place:
        with ir.InsertionPoint(ops.terminator(function.regions[0])):
            _set(_IS_CHANGING, 0)


def _define_flags_function(unit: Unit) -> None:
    given, returned = map(ir.Type.parse, ("!hal.buffer", "!util.buffer"))
    with defining(unit.module, stops.FLAGS_FUNCTION, [given], [returned]):
        ir.Operation.create("func.return", [], [_load(_BYTES, "!util.buffer")])


def _declare(module: ir.Module, text: str) -> None:
    parsed = ir.Module.parse(text)
    for op in list(parsed.body.operations):
        module.body.append(op)


def _require_clear(place: int, message: str) -> None:
    byte = ops.build("util.buffer.load", ir.IntegerType.get_signless(8), *_location(place))
    number = ops.build("arith.index_cast", ir.IndexType.get(), byte)
    size_math.require(size_math.compare("==", number, 0), message)


def _set(place: int, number: int) -> None:
    type_ = ir.IntegerType.get_signless(8)
    byte = ops.build("arith.constant", type_, value=ir.IntegerAttr.get(type_, number))
    ir.Operation.create("util.buffer.store", [], [byte, *_location(place)])


def _location(place: int) -> list[ir.Value]:
    """The buffer, its size, and the offset and length of one byte."""
    return [_load(_BYTES, "!util.buffer"), *map(ops.index, (2, place, 1))]


def _load(symbol: str, type_: str) -> ir.Value:
    reference = {"global": ir.FlatSymbolRefAttr.get(symbol)}
    return ops.build("util.global.load", ir.Type.parse(type_), **reference)
