"""Small helpers for reading and building MLIR. IREE's wheel has no bindings for StableHLO."""

import functools
import hashlib
import math
import re
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from iree.compiler import ir, passmanager

from iree.jax.compiler.ir import dialects, polynomials, table
from iree.jax.compiler.ir.polynomials import Polynomial
from iree.jax.compiler.ir.table import Trait
from iree.jax.format.arrays import DTYPES, Array, ArraySpec, as_bytes

dialects.skip_imports()

# A size: a number, a Polynomial, or an `index` that the host computes.
Size = Any

FUNCTIONS = ("func.func", "util.initializer")
# While sizes are named, it stands for one, or for a small array of them.
SIZES = "iree_jax.sizes"
# The sliding windows of an array. The result has the array's axes, which count windows, and then
# one for each of `axes`, which runs through a window. `strides` and `dilations` go with `axes`.
WINDOWS = "iree_jax.windows"
# The forms that take the sizes of their result as a last operand.
DYNAMIC_FORMS = {WINDOWS: "iree_jax.dynamic_windows"} | {
    f"stablehlo.{name}": f"stablehlo.dynamic_{name}"
    for name in ("broadcast_in_dim", "iota", "reshape")
}


def element_type(dtype: np.dtype[Any]) -> str:
    return DTYPES[dtype.name]


@functools.cache
def dtype_of(element: str) -> np.dtype[Any]:
    """The dtype of an element type as MLIR writes it. Types unknown here come as raw bytes."""
    return np.dtype(next((name for name, text in DTYPES.items() if text == element), "V1"))


class Facts(NamedTuple):
    """What an array's type says. A dynamic size that has no name is negative."""

    element: str
    shape: tuple[Size, ...]
    is_known: bool


@functools.lru_cache(maxsize=2**12)
def facts(type_: ir.Type) -> Facts:
    """The bindings are slow to tell. The cache keeps contexts alive, so the pipeline clears it."""
    name = type_.encoding
    shape = tuple(type_.shape) if name is None else polynomials.read(name.value)
    return Facts(str(type_.element_type), shape, name is not None or type_.has_static_shape)


def dtype(value: ir.Value) -> np.dtype[Any]:
    return dtype_of(facts(value.type).element)


def shape(value: ir.Value) -> tuple[Size, ...]:
    return facts(value.type).shape


def size(value: ir.Value) -> Size:
    return math.prod(shape(value))


def product(shape: Sequence[Size], axes: Iterable[int]) -> Size:
    return math.prod(shape[axis] for axis in axes)


def tensor_type(spec: ArraySpec) -> ir.Type:
    return ir.RankedTensorType.get(spec.shape, ir.Type.parse(element_type(spec.dtype)))


def reshaped_type(value: ir.Value, shape: Sequence[Size]) -> ir.Type:
    return array_type(shape, value.type.element_type)


def array_type(shape: Sequence[Size], element: ir.Type) -> ir.Type:
    unknown = ir.ShapedType.get_dynamic_size()
    sizes = [size if isinstance(size, int) else unknown for size in shape]
    named = sum(isinstance(size, Polynomial) for size in shape)
    has_names = named and named == sizes.count(unknown)
    name = ir.StringAttr.get(polynomials.spell(shape)) if has_names else None
    return ir.RankedTensorType.get(sizes, element, name)


def is_dynamic(*values: ir.Value) -> bool:
    return not all(getattr(value.type, "has_static_shape", True) for value in values)


def is_empty(value: ir.Value) -> bool:
    """Whether it is an array that has no elements at any call."""
    return isinstance(value.type, ir.RankedTensorType) and 0 in shape(value)


def is_named(value: ir.Value) -> bool:
    """Whether it has dynamic sizes, and its type says what they are."""
    return getattr(value.type, "encoding", None) is not None


def is_unknown(value: ir.Value) -> bool:
    return is_dynamic(value) and not is_named(value)


def sizes(elements: Sequence[Size], type_: ir.Type) -> ir.Value:
    return build(SIZES, type_, value=ir.StringAttr.get(polynomials.spell(elements)))


def sizes_in(op: ir.Operation) -> tuple[Size, ...]:
    return polynomials.read(op.attributes["value"].value)


def listed_sizes(array: ir.Value) -> Sequence[Size] | None:
    """Its elements, if it is a result of `sizes`."""
    op = producer(array)
    return sizes_in(op) if op and op.name == SIZES else None


def index(size: Size) -> ir.Value:
    if isinstance(size, Polynomial):
        return sizes([size], ir.IndexType.get())
    if not isinstance(size, int):
        return size
    return build(
        "arith.constant", ir.IndexType.get(), value=ir.IntegerAttr.get(ir.IndexType.get(), size)
    )


def listing(sizes: Sequence[Size]) -> ir.Value:
    type_ = ir.RankedTensorType.get([len(sizes)], ir.IndexType.get())
    return build("tensor.from_elements", type_, *map(index, sizes))


def dynamic_sizes(type_: ir.Type, shape: Sequence[Size]) -> list[ir.Value]:
    """Those of `shape` that `type_` leaves dynamic. IREE must not see that one is always 0."""
    sizes = (size for size, fixed in zip(shape, type_.shape, strict=True) if fixed < 0)
    return [
        build("util.optimization_barrier", ir.IndexType.get(), index(0))
        if isinstance(size, int) and not size
        else index(size)
        for size in sizes
    ]


def shape_of(value: ir.Value) -> list[Size]:
    """Its shape, for which the host is asked where a size has no name."""
    if is_named(value):
        return list(shape(value))
    return [
        build("tensor.dim", ir.IndexType.get(), signless(value), index(axis)) if size < 0 else size
        for axis, size in enumerate(value.type.shape)
    ]


def signless_type(type_: ir.Type) -> ir.Type:
    element = type_.element_type
    if not isinstance(element, ir.IntegerType):
        return type_
    return ir.RankedTensorType.get(type_.shape, ir.IntegerType.get_signless(element.width))


def signless(value: ir.Value) -> ir.Value:
    """An array as all dialects but StableHLO want it."""
    return cast(value, signless_type(value.type))


def cast(value: ir.Value, type_: ir.Type) -> ir.Value:
    """These casts cancel with the ones that IREE adds when it drops signs from StableHLO."""
    if value.type == type_:
        return value
    return build("builtin.unrealized_conversion_cast", type_, value)


def dense(array: Array) -> ir.Attribute:
    element = tensor_type(ArraySpec.of(array)).element_type
    return ir.DenseElementsAttr.get(as_bytes(array), type=element, shape=array.shape)


def filled(type_: ir.Type, byte: int) -> ir.Attribute:
    """A real array whose bytes are all the same."""
    # The bytes of one element make a splat.
    size = math.ceil(type_.element_type.width / 8) if math.prod(type_.shape) else 0
    one = np.full(size, byte, np.uint8)
    return ir.DenseElementsAttr.get(one, type=type_.element_type, shape=type_.shape)


def is_splat(value: ir.Value) -> bool:
    """Whether it is a constant whose elements are equal, or a broadcast of one."""
    return _splat_behind(value) is not None


def splat_value(value: ir.Value) -> float | None:
    found = _splat_behind(value)
    return None if found is None else getattr(found.get_splat_value(), "value", None)


def _splat_behind(value: ir.Value) -> ir.Attribute | None:
    while (op := producer(value)) and op.name == "stablehlo.broadcast_in_dim":
        value = op.operands[0]
    found = op.attributes["value"] if op and op.name == "stablehlo.constant" else None
    return found if found is not None and found.is_splat else None


def integer(value: int) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)


def ints(values: Iterable[int]) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get(list(values))


def indices(values: Iterable[int]) -> ir.Attribute:
    return ir.ArrayAttr.get([ir.IntegerAttr.get(ir.IndexType.get(), value) for value in values])


def fields(attribute: ir.Attribute) -> dict[str, list[int]]:
    """Reads StableHLO's dimension numbers, which the bindings offer only as text.

    A field that is empty is absent.
    """
    pairs = re.findall(r"(\w+) = (\[[^]]*]|\d+)", str(attribute))
    return {name: [int(n) for n in re.findall(r"\d+", numbers)] for name, numbers in pairs}


def build(name: str, result: ir.Type, /, *operands: ir.Value, **attributes: Any) -> ir.Value:
    """Inserts an operation that has one result."""
    return ir.Operation.create(name, [result], list(operands), attributes).result


def segmented(name: str, results: Sequence[ir.Type], *groups: Sequence[ir.Value]) -> ir.Operation:
    """Inserts an operation whose operands come in groups of any length."""
    counts = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get(list(map(len, groups)))}
    return ir.Operation.create(name, results, [x for group in groups for x in group], counts)


def replace(op: ir.Operation, *values: ir.Value) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def find(root: ir.Operation, *names: str) -> list[ir.Operation]:
    """The operations under `root` with these names, or all of them, inner before outer."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if not names or op.name in names:
            found.append(op.operation)
        return ir.WalkResult.ADVANCE

    root.walk(visit)
    return found


def relocate(root: ir.Operation, location: ir.Location) -> None:
    for op in find(root):
        op.location = location


def is_call_to(op: ir.Operation, target: str) -> bool:
    return bool(
        op.name == "stablehlo.custom_call" and op.attributes["call_target_name"].value == target
    )


def find_calls(root: ir.Operation, target: str) -> list[ir.Operation]:
    return [op for op in find(root, "stablehlo.custom_call") if is_call_to(op, target)]


def identity(op: ir.Operation) -> Hashable:
    """A key for an operation that has results, ends its block or stores a global.

    Its own hash changes with its operands.
    """
    if op.results:
        return op.results[0]  # type: ignore[no-any-return]
    return op.block, op.name, op.attributes.get("global")


def producer(value: ir.Value) -> ir.Operation | None:
    """The operation whose result `value` is, or None for a block's argument."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def home(value: ir.Value) -> ir.Block:
    op = producer(value)
    return value.owner if op is None else op.block


def holder(op: ir.Operation, block: ir.Block) -> ir.Operation:
    """The operation of `block` that is `op`, or that has it in a region."""
    return op if op.block == block else holder(op.parent, block)


def holders(op: ir.Operation) -> dict[ir.Block, ir.Operation]:
    """The blocks around `op`, from the inside out to its function's, each with its holder."""
    return {} if op.name in FUNCTIONS else {op.block: op} | holders(op.parent)


def inputs(op: ir.Operation) -> list[ir.Value]:
    """Its operands, and what its regions read from around it."""
    if not op.regions:
        return list(op.operands)
    inner = find(op)
    blocks = {block for x in inner for region in x.regions for block in region.blocks}
    return [value for x in inner for value in x.operands if home(value) not in blocks]


def fused_inputs(
    value: ir.Value, admits: Callable[[ir.Value], bool] = lambda _: True
) -> set[ir.Value]:
    """`value`, and the arrays that IREE might compute or read in the same dispatch as it."""
    pending, found = [value], {value}
    while pending:
        op = producer(pending.pop())
        if op is not None and op.name not in table.named(Trait.OPAQUE):
            inputs = {v for v in op.operands if getattr(v.type, "rank", 0) and admits(v)} - found
            found |= inputs
            pending += inputs
    return found


def operands_first(
    value: ir.Value, operands: Callable[[ir.Value], Iterable[ir.Value]], done: Container[ir.Value]
) -> Iterator[ir.Value]:
    """Walks from what `value` is made of to `value`, without recursion, which a chain would end.

    The caller must add each value to `done` before it takes the next.
    """
    pending = [(value, False)]
    while pending:
        value, is_ready = pending.pop()
        if value in done:
            continue
        if is_ready:
            yield value
        else:
            pending += [(value, True), *((x, False) for x in reversed(list(operands(value))))]


def users(value: ir.Value) -> list[ir.Operation]:
    return [use.owner.operation for use in value.uses]


def erase_unused(root: ir.Operation, *names: str) -> None:
    """Erases the operations with these names whose results nothing uses."""
    # A reduction takes its body with it.
    found = [op for op in find(root, *names) if op.parent.name != "stablehlo.reduce"]
    for op in reversed(found):
        if not any(map(is_used, op.results)):
            op.erase()


def is_used(value: ir.Value) -> bool:
    return any(True for _ in value.uses)


def terminator(region: ir.Region) -> ir.Operation:
    return region.blocks[0].operations[-1].operation


def run_passes(module: ir.Module, pipeline: str) -> None:
    passes = passmanager.PassManager.parse(f"builtin.module({pipeline})")
    # Until its globals are declared, a module is not valid.
    passes.enable_verifier(False)
    passes.run(module.operation)


def digest(module: ir.Module, with_locations: bool = False) -> bytes:
    """Not of the bytecode, which has the order of each value's uses. That varies between runs."""
    hashed = hashlib.sha256()
    module.operation.print(
        file=SimpleNamespace(write=hashed.update),
        binary=True,
        print_generic_op_form=True,
        assume_verified=True,
        enable_debug_info=with_locations,
    )
    return hashed.digest()


def update_type(function: ir.Operation) -> None:
    """Gives a function the type of its arguments and of what it returns."""
    blocks = function.regions[0].blocks
    ends = (block.operations[-1].operation for block in blocks)
    results = [value.type for value in next(e for e in ends if e.name == "func.return").operands]
    type_ = ir.FunctionType.get(list(blocks[0].arguments.types), results)
    function.attributes["function_type"] = ir.TypeAttr.get(type_)
