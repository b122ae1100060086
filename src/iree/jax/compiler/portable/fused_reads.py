"""Has operations read from an array in memory, where IREE fails on one that it fuses."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo
from iree.jax.compiler.ir.copies import opaque_copy

_JOIN, _PAD = "stablehlo.concatenate", "stablehlo.pad"
_SLICES = ("stablehlo.slice", "stablehlo.dynamic_slice", "stablehlo.real_dynamic_slice")


def materialize_tables(module: ir.Module) -> None:
    """Stores a gather's table if it comes from a slice.

    IREE cannot generate a gather whose table is a slice with a stride or a computed offset.
    """
    for gather in ops.find(module.operation, "stablehlo.gather", "stablehlo.dynamic_gather"):
        table = gather.operands[0]
        fused = map(ops.producer, ops.fused_inputs(table))
        if any(op and op.name in _SLICES for op in fused):
            with ir.InsertionPoint(gather), gather.location:
                gather.operands[0] = stablehlo.barrier(table)


def materialize_dilated(module: ir.Module) -> None:
    """Stores an array with interior padding before it is padded again or written into another.

    IREE drops the interior padding of an array that is then placed in a constant one.
    """
    for op in ops.find(module.operation, _PAD, "stablehlo.dynamic_update_slice"):
        array = op.operands[index := int(op.name != _PAD)]
        chain = [] if ops.is_dynamic(array) else _same_size_producers(array)
        if any(x.name == _PAD and any(x.attributes["interior_padding"]) for x in chain):
            with ir.InsertionPoint(op), op.location:
                op.operands[index] = stablehlo.barrier(array)


def materialize_elements(module: ir.Module) -> None:
    """Copies a slice of one element before it is reshaped to more axes.

    IREE can fold the reshape into the slice, even if that then has too many axes.
    """
    for op in ops.find(module.operation, "stablehlo.reshape"):
        source = ops.producer(op.operands[0])
        while source and source.name == "stablehlo.reshape":
            source = ops.producer(source.operands[0])
        is_element = source and source.name in _SLICES and ops.size(op.result) == 1
        if source and is_element and op.result.type.rank > source.result.type.rank:
            with ir.InsertionPoint(op), op.location:
                op.operands[0] = opaque_copy(op.operands[0])


def materialize_widened(module: ir.Module) -> None:
    """Stores a widened array before a dynamic concatenation or a slice of one element reads it.

    IREE widens an array in each kernel that reads it, and not only the elements that it reads. It
    then tiles without end for one element of a reshaped array, and puts all of an operand of a
    dynamic concatenation on the stack.
    """
    for op in filter(lambda op: ops.is_dynamic(op.result), ops.find(module.operation, _JOIN)):
        for index, array in enumerate(op.operands):
            if any(
                source and _widens(source) for source in map(ops.producer, ops.fused_inputs(array))
            ):
                with ir.InsertionPoint(op), op.location:
                    op.operands[index] = stablehlo.barrier(array)
    for op in ops.find(module.operation, *_SLICES):
        array = op.operands[0]
        if ops.is_dynamic(array, op.result) or ops.size(op.result) != 1 or ops.size(array) == 1:
            continue
        chain = _same_size_producers(array)
        if any(map(_widens, chain)) and any(x.name == "stablehlo.reshape" for x in chain):
            with ir.InsertionPoint(op), op.location:
                op.operands[0] = stablehlo.barrier(array)


def _same_size_producers(array: ir.Value) -> list[ir.Operation]:
    def is_alike(value: ir.Value) -> bool:
        return not ops.is_dynamic(value) and ops.size(value) == ops.size(array)

    return [op for value in ops.fused_inputs(array, is_alike) if (op := ops.producer(value))]


def _widens(op: ir.Operation) -> bool:
    if op.name != "stablehlo.convert":
        return False
    before, after = (getattr(x.type.element_type, "width", 0) for x in (*op.operands, op.result))
    return bool(before < after)
