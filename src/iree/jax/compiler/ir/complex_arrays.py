"""Takes complex arrays apart into real ones, and puts them together."""

from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo

Parts = tuple[ir.Value, ir.Value]


def to_pairs(value: ir.Value) -> ir.Value:
    """A complex array as it lies in memory: real, with a last axis of two."""
    shape = ops.shape(value)
    parts = [stablehlo.reshape(part, (*shape, 1)) for part in parts_of(value)]
    pairs = ops.reshaped_type(parts[0], (*shape, 2))
    return ops.build("stablehlo.concatenate", pairs, *parts, dimension=ops.integer(len(shape)))


def from_pairs(pairs: ir.Value) -> ir.Value:
    *shape, _ = ops.shape(pairs)
    parts = (stablehlo.window(pairs, [0] * len(shape) + [i], [*shape, 1]) for i in (0, 1))
    return join(*(stablehlo.reshape(part, shape) for part in parts))


def is_complex(value: ir.Value) -> bool:
    return isinstance(getattr(value.type, "element_type", None), ir.ComplexType)


def parts_of(value: ir.Value) -> Parts:
    op = ops.producer(value)
    if op is not None and op.name == "stablehlo.complex":
        return op.operands[0], op.operands[1]
    part = part_type(value.type)
    return ops.build("stablehlo.real", part, value), ops.build("stablehlo.imag", part, value)


def join(real: ir.Value, imag: ir.Value) -> ir.Value:
    type_ = ops.array_type(ops.shape(real), ir.ComplexType.get(real.type.element_type))
    return ops.build("stablehlo.complex", type_, real, imag)


def part_type(type_: ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(type_.shape, type_.element_type.element_type)
