"""Splits each complex array into its real and imaginary parts.

IREE fails on complex constants, fills and much else. After this rewrite, complex arrays remain
only at a function's boundary and around operations that do arithmetic on them.
"""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.ir.complex_arrays import is_complex, join, part_type, parts_of
from iree.jax.compiler.ir.table import Trait

# These take and give any number of values.
_VARIADIC = (*table.named(Trait.CONTROL_FLOW | Trait.REDUCTION), "stablehlo.optimization_barrier")


def split(module: ir.Module) -> None:
    for function in ops.find(module.operation, "func.func"):
        _split_block(function.regions[0].blocks[0])
    for op in reversed(ops.find(module.operation, "stablehlo.complex")):
        if not ops.is_used(op.result):
            op.erase()


def _split_block(block: ir.Block) -> None:
    for op in [op.operation for op in block.operations]:
        with ir.InsertionPoint(op), op.location:
            if op.name in _VARIADIC:
                _split_variadic(op)
            elif op.name in ("stablehlo.real", "stablehlo.imag") and is_complex(op.operands[0]):
                ops.replace(op, parts_of(op.operands[0])[op.name == "stablehlo.imag"])
            elif (
                op.name in table.named(Trait.LINEAR)
                and is_complex(op.result)
                and any(map(is_complex, op.operands))
            ):
                ops.replace(op, _split_linear(op))


def _split_linear(op: ir.Operation) -> ir.Value:
    attributes = {name: op.attributes[name] for name in op.attributes}
    operands = [parts_of(value) if is_complex(value) else (value, value) for value in op.operands]
    part = part_type(op.result.type)
    return join(
        *(ops.build(op.name, part, *half, **attributes) for half in zip(*operands, strict=True))
    )


def _split_variadic(op: ir.Operation) -> None:
    if not any(map(is_complex, op.results)):
        for region in op.regions:
            _split_block(region.blocks[0])
        return
    attributes = {name: op.attributes[name] for name in op.attributes}
    wider = ir.Operation.create(
        op.name,
        _spread_types(op.results),
        _spread(op.operands),
        attributes,
        regions=len(op.regions),
    )
    for old, region in zip(op.regions, wider.regions, strict=True):
        source = old.blocks[0]
        block = region.blocks.append(*_spread_types(source.arguments))
        with ir.InsertionPoint(block):
            values = _gather(source.arguments, block.arguments)
        for argument, value in zip(source.arguments, values, strict=True):
            argument.replace_all_uses_with(value)
        for inner in list(source.operations):
            block.append(inner)
        _split_block(block)
        end = ops.terminator(region)
        with ir.InsertionPoint(end):
            ir.Operation.create(end.name, [], _spread(end.operands))
        end.erase()
    ops.replace(op, *_gather(op.results, wider.results))


def _spread(values: list[ir.Value]) -> list[ir.Value]:
    return [
        part for value in values for part in (parts_of(value) if is_complex(value) else [value])
    ]


def _spread_types(values: list[ir.Value]) -> list[ir.Type]:
    return [t for v in values for t in ([part_type(v.type)] * 2 if is_complex(v) else [v.type])]


def _gather(models: list[ir.Value], spread: list[ir.Value]) -> list[ir.Value]:
    """Undoes `_spread`."""
    parts = iter(spread)
    return [join(next(parts), next(parts)) if is_complex(m) else next(parts) for m in models]
