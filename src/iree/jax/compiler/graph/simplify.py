"""Brings a program to the form that the other passes expect."""

from iree.compiler import ir

from iree.jax.compiler.ir import control_flow, ops, size_math, stablehlo

_FOLDED = tuple(f"stablehlo.{name}" for name in ("compare", "convert", "select", "sign"))
_LARGEST_FOLDED = 256
_HOLD_SMALL_INTEGERS = "bf16", "f16", "f32", "f64", "i1", "i32", "i64"


def simplify(module: ir.Module) -> None:
    for convert in ops.find(module.operation, "stablehlo.bitcast_convert", "stablehlo.convert"):
        if convert.operands[0].type == convert.result.type:
            ops.replace(convert, convert.operands[0])
    _fold_small_integers(module)
    module.context.allow_unregistered_dialects = True
    for call in ops.find_calls(module.operation, ops.WINDOWS):
        with ir.InsertionPoint(call), call.location:
            name = ops.DYNAMIC_FORMS[ops.WINDOWS] if ops.is_dynamic(call.result) else ops.WINDOWS
            steps = {x: call.attributes[x] for x in ("axes", "strides", "dilations")}
            operands = call.operands[: 1 + ops.is_dynamic(call.result)]
            ops.replace(call, ops.build(name, call.result.type, *operands, **steps))
    control_flow.forward_unchanged_values(module.operation)
    ops.run_passes(module, "cse")


def _fold_small_integers(module: ir.Module) -> None:
    """Folds comparisons, conversions, choices and signs of small integer constants.

    JAX leaves such work in `where(mask, x, 0)` and `x // 32`, and it would take a kernel.
    """
    for op in ops.find(module.operation, *_FOLDED):
        type_ = op.result.type
        if type_.rank or ops.facts(type_).element not in _HOLD_SMALL_INTEGERS:
            continue
        if all(map(_is_small_integer, op.operands)):
            number = size_math.known(
                op.result if size_math.may_hold_sizes(op.result) else op.operands[0]
            )
            if number is not None:
                with ir.InsertionPoint(op), op.location:
                    ops.replace(op, stablehlo.splat(type_, number))


def _is_small_integer(x: ir.Value) -> bool:
    number = ops.splat_value(x) if size_math.may_hold_sizes(x) else None
    return number is not None and abs(number) <= _LARGEST_FOLDED


def cancel_casts(module: ir.Module) -> None:
    """Removes the chains of casts that cancel, since IREE can crash on them."""
    ops.run_passes(module, "reconcile-unrealized-casts")
