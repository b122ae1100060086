"""Makes a function wait for the work behind what it stores. IREE waits only for its results."""

from iree.compiler import ir

from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops
from iree.jax.compiler.link.linker import defining


def await_stores(module: ir.Module) -> None:
    for function in ops.find(module.operation, "func.func"):
        if stores := _unawaited_stores(function):
            name = f"{function.attributes['sym_name'].value}$wait"
            callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
            with function.location:
                _define_waiting(module, name, stores)
                at_end = ir.InsertionPoint(ops.terminator(function.regions[0]))
                ir.Operation.create("func.call", attributes=callee, ip=at_end)


def _wait_for(value: ir.Value) -> None:
    """Has the host wait here. StableHLO's barrier would be removed, as nothing uses its result."""
    if not _is_done(value):
        plain = ops.signless(value)
        ops.build("util.optimization_barrier", plain.type, plain)


def _unawaited_stores(function: ir.Operation) -> list[ir.Operation]:
    """The stores whose values may not be done when a function's results are.

    What comes from the same kernel as a result is done when the result is.
    """
    stores = [x for x in ops.find(function, globals_.STORE) if not _is_done(x.operands[0])]
    results = ops.terminator(function.regions[0]).operands if stores else []
    producers = (ops.producer(x) for x in results if not ops.is_dynamic(x) and ops.size(x))
    kernels = {op for op in producers if op and op.name == "flow.dispatch"}
    return [store for store in stores if ops.producer(store.operands[0]) not in kernels]


def _is_done(value: ir.Value) -> bool:
    """Whether the host has waited for it already."""
    producer = ops.producer(value)
    return bool(producer and producer.name == "stablehlo.optimization_barrier")


def _define_waiting(module: ir.Module, name: str, stores: list[ir.Operation]) -> None:
    """Defines a function that loads the globals again, and waits for their values.

    A barrier before the store would miss the copies and fills that IREE adds for the store itself.
    """
    with defining(module, name, [], []) as body:
        for store in stores:
            reference = {"global": store.attributes["global"]}
            _wait_for(ops.build(globals_.LOAD, store.operands[0].type, **reference))
        ir.Operation.create("func.return")
    body.owner.attributes["sym_visibility"] = ir.StringAttr.get("private")
    body.owner.attributes["inlining_policy"] = ir.Attribute.parse("#util.inline.never")
