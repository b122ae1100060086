"""Repairs for vmvx, whose kernels are bytecode of IREE's virtual machine."""

import functools

from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.snippets import Snippet
from iree.jax.compiler.kernels import values
from iree.jax.compiler.kernels.functions import floats
from iree.jax.compiler.kernels.values import Value
from iree.jax.compiler.repairs import formulas, functions, soft_float

_FOLDED = tuple(f"arith.{name}" for name in ("addf", "subf", "mulf", "divf", "cmpf"))
# In the order of their numbers in `arith`.
_RELATIONS = ("eq", "gt", "ge", "lt", "le", "ne")
_FLOAT_PREDICATES = (
    *("false", *(f"o{name}" for name in _RELATIONS), "ord"),
    *(*(f"u{name}" for name in _RELATIONS), "uno", "true"),
)
_FIRST_UNSIGNED_PREDICATE = 6
_WITH_INTEGERS = "fptosi", "fptoui", "sitofp", "uitofp"
_UNSIGNED = (
    *(f"arith.{name}ui" for name in ("div", "rem", "min", "max", "shr", "index_cast")),
    *("arith.fptoui", "math.ctlz"),
)
_SIGNED = (
    *(f"arith.{name}si" for name in ("div", "rem", "min", "max", "shr", "fpto")),
    *("arith.index_cast", "math.absi"),
)


def repair(module: ir.Module) -> None:
    functions.replace(module, "math.ctpop", functions.count_ones)
    _convert_in_integers(module)
    for kernel in ops.find(module.operation, "func.func"):
        if kernel.regions[0].blocks:
            _repair_kernel(kernel)


def _convert_in_integers(module: ir.Module) -> None:
    """The machine converts only between integers and float32. It has no float16 at all."""
    single = ir.F32Type.get()
    for op in formulas.find(module.operation, "arith.sitofp", "arith.uitofp"):
        if (x := op.operands[0]).type == ir.IntegerType.get_signless(1):
            op.operands[0] = formulas.convert("extui", x, ir.IntegerType.get_signless(32))
        if (half := op.result.type).width == 16:
            narrowed = functools.partial(formulas.convert, "truncf", new=half)
            formulas.promote(op, half, single, lambda x: x, narrowed)
    for op in formulas.find(module.operation, *(f"arith.{x}" for x in _WITH_INTEGERS)):
        if ir.F64Type.get() in (op.operands[0].type, op.result.type):
            ops.replace(op, formulas.evaluate(functools.partial(_with_double, op), op.operands[0]))
    for op in formulas.find(module.operation, "arith.extf", "arith.truncf"):
        convert = functools.partial(soft_float.convert, dtype=ops.dtype_of(str(op.result.type)))
        ops.replace(op, formulas.evaluate(convert, op.operands[0]))
    for op in ops.find(module.operation):
        formulas.store_as_integers(op, 16)
    for op in ops.find(module.operation, "arith.bitcast"):
        if op.result.type == op.operands[0].type:
            ops.replace(op, op.operands[0])


def _with_double(op: ir.Operation, x: Value) -> values.Number:
    if x.is_float:
        return soft_float.to_integer(floats.bits(x), ops.dtype_of(str(op.result.type)))
    return floats.from_bits(soft_float.from_integer(floats.bits(x) if "ui" in op.name else x))


def _repair_kernel(kernel: ir.Operation) -> None:
    with ir.InsertionPoint.at_block_begin(kernel.regions[0].blocks[0]), kernel.location:
        true = _opaque_true()
    for op in formulas.find(kernel, "arith.fptosi", "arith.fptoui"):
        # The machine would round to the nearest.
        op.operands[0] = formulas.evaluate(functions.trunc, op.operands[0])
    for op in formulas.find(kernel, "arith.cmpf"):
        predicate = _FLOAT_PREDICATES[op.attributes["predicate"].value]
        ops.replace(op, formulas.evaluate(functools.partial(_compare, predicate), *op.operands))
    for op in formulas.find(kernel, *_FOLDED):
        # It folds by the laws of real numbers: `x * 0`, `0 / x`, `(x + y) - y`, `x <= x`.
        for index, operand in enumerate(op.operands):
            op.operands[index] = _hidden(operand, true, decoy=3 + index)
    for op in formulas.find(kernel, "arith.constant"):
        # Its constants lose the sign of zero.
        value = op.attributes["value"]
        if isinstance(value, ir.FloatAttr) and str(value.value) == "-0.0":
            zero = _hidden(_constant(op.result.type, 0), true)
            ops.replace(op, ops.build("arith.negf", zero.type, zero))
    for op in formulas.find(kernel, *_SIGNED, *_UNSIGNED, "arith.cmpi"):
        _promote_integers(op, true)


def _opaque_true() -> ir.Value:
    text = """
        %id = hal.interface.workgroup.id[0] : index
        %zero = arith.constant 0 : index
        %result = arith.cmpi sge, %id, %zero : index
    """
    return Snippet().insert(text, ir.IntegerType.get_signless(1))


def _hidden(x: ir.Value, true: ir.Value, decoy: int = 3) -> ir.Value:
    """The same number, with no origin that the compiler can see. Two decoys make two values."""
    return ops.build("arith.select", x.type, true, x, _constant(x.type, decoy))


def _constant(type_: ir.Type, number: int) -> ir.Value:
    kind = ir.FloatAttr if isinstance(type_, ir.FloatType) else ir.IntegerAttr
    return ops.build("arith.constant", type_, value=kind.get(type_, number))


def _compare(predicate: str, x: Value, y: Value) -> values.Number:
    """From `<`, `<=` and a test for NaN. With the machine's others, `NaN >= 0` holds."""
    is_unordered = values.apply("unordered", x, y)
    whole = {"ord": ~is_unordered, "uno": is_unordered}
    whole |= {"false": values.like(is_unordered, False), "true": values.like(is_unordered, True)}
    if predicate in whole:
        return whole[predicate]
    relations = {"lt": x < y, "le": x <= y, "gt": y < x, "ge": y <= x}
    relations |= {"eq": relations["le"] & relations["ge"], "ne": relations["lt"] | relations["gt"]}
    holds = relations[predicate[1:]]
    return holds | is_unordered if predicate.startswith("u") else holds


def _promote_integers(op: ir.Operation, true: ir.Value) -> None:
    """A narrow integer is held in 32 bits, of which the upper ones may be anything."""
    wide = ir.IntegerType.get_signless(32)
    narrow = op.result.type if op.name.startswith("arith.fpto") else op.operands[0].type
    if not isinstance(narrow, ir.IntegerType) or narrow.width not in (8, 16):
        return
    is_unsigned = op.name in _UNSIGNED or (
        op.name == "arith.cmpi" and op.attributes["predicate"].value >= _FIRST_UNSIGNED_PREDICATE
    )

    def extend(x: ir.Value) -> ir.Value:
        return _hidden(formulas.convert("extui" if is_unsigned else "extsi", x, wide), true)

    def truncate(x: ir.Value) -> ir.Value:
        if op.name == "math.ctlz":
            x = ops.build("arith.subi", wide, x, _constant(wide, wide.width - narrow.width))
        return formulas.convert("trunci", x, narrow)

    formulas.promote(op, narrow, wide, extend, truncate)
