"""Handles the complex arrays that `complex_parts` leaves whole.

Those are arguments, results, constants, iotas and conversions of real numbers.
"""

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo
from iree.jax.compiler.ir.complex_arrays import (
    from_pairs,
    is_complex,
    join,
    parts_of,
    to_pairs,
)
from iree.jax.compiler.ir.copies import opaque_copy

_COMPLEX, _REAL, _IMAG, _BITCAST = (
    f"stablehlo.{name}" for name in ("complex", "real", "imag", "bitcast_convert")
)


def read_as_pairs(module: ir.Module) -> None:
    """Casts complex arrays to and from real ones with a last axis of two, for our kernels."""
    root = module.operation
    for op in ops.find(root, "stablehlo.constant", "stablehlo.convert", "stablehlo.iota"):
        if is_complex(op.result):
            with ir.InsertionPoint(op), op.location:
                ops.replace(op, join(*_made_in_parts(op)))
    for op in ops.find(root, _REAL, _IMAG):
        whole = op.operands[0]
        if not (producer := ops.producer(whole)) or producer.name != _COMPLEX:
            whole = _read_through_pairs(whole, op.location)
        ops.replace(op, parts_of(whole)[op.name == _IMAG])
    for op in ops.find(root, _COMPLEX):
        if ops.is_used(op.result):
            with ir.InsertionPoint(op), op.location:
                op.result.replace_all_uses_with(
                    ops.build(_BITCAST, op.result.type, to_pairs(op.result))
                )
        op.erase()


def keep_from_folding(module: ir.Module) -> None:
    """Keeps IREE from folding a complex128 result into a constant.

    That would become a fill, which IREE lacks for elements of 16 bytes.
    """
    for end in ops.find(module.operation, "func.return"):
        for index, value in enumerate(end.operands):
            if is_complex(value) and ops.dtype(value) == np.complex128:
                with ir.InsertionPoint(end), end.location:
                    real, imag = parts_of(value)
                    end.operands[index] = join(opaque_copy(real), imag)
                if (op := ops.producer(value)) and op.name == _COMPLEX and not ops.is_used(value):
                    op.erase()


def _read_through_pairs(whole: ir.Value, location: ir.Location) -> ir.Value:
    """Rebuilds a complex array from its pairs, and has its parts taken from the new array.

    Returns that array.
    """
    op, part = ops.producer(whole), whole.type.element_type.element_type
    start = ir.InsertionPoint.after(op) if op else ir.InsertionPoint.at_block_begin(whole.owner)
    with start, location:
        joined = from_pairs(
            ops.build(_BITCAST, ops.array_type([*ops.shape(whole), 2], part), whole)
        )
    for user in ops.users(whole):
        if user.name in (_REAL, _IMAG):
            user.operands[0] = joined
    return joined


def _made_in_parts(op: ir.Operation) -> list[ir.Value]:
    """The parts of a complex constant, iota, or conversion of real numbers."""
    shape, element = ops.shape(op.result), op.result.type.element_type.element_type
    type_ = ops.array_type(shape, element)
    if op.name == "stablehlo.constant":
        return [ops.build(op.name, type_, value=part) for part in _split(op)]
    attributes = {name: op.attributes[name] for name in op.attributes}
    zeros = stablehlo.broadcast(stablehlo.splat(ops.array_type([], element), 0), shape, [])
    return [ops.build(op.name, type_, *op.operands, **attributes), zeros]


def _split(constant: ir.Operation) -> list[ir.Attribute]:
    """The real and the imaginary part of a complex constant.

    The bindings show complex numbers only as text, which is parsed again as pairs.
    """
    shape, element = ops.shape(constant.result), constant.result.type.element_type.element_type
    text = constant.get_asm(use_local_scope=True, assume_verified=True)
    numbers = text.partition("dense<")[2].partition(">")[0]
    listed = ops.array_type([2] if numbers.startswith("(") else [*shape, 2], element)
    numbers = numbers.replace("(", "[").replace(")", "]")
    pairs = np.asarray(ir.Attribute.parse(f"dense<{numbers}> : {listed}"))
    return [ops.dense(np.full(shape, pairs[..., index])) for index in (0, 1)]
