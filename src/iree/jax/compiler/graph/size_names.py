"""Writes each dynamic size into its array's type, as in `tensor<?x?x64xf32, "b, t + 1, 64">`.

From then on, a dynamic array is like any other: `ops.shape` gives its sizes,
operations take no lists of sizes that their types hold, and `ops.SIZES` stands for other sizes.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from iree.compiler import ir

from iree.jax.compiler.ir import contractions, ops, polynomials, size_math, stablehlo, table
from iree.jax.compiler.ir.control_flow import BRANCHES, WHILE
from iree.jax.compiler.ir.fft_calls import FFT_CALL, Transform
from iree.jax.compiler.ir.ops import Size
from iree.jax.compiler.ir.polynomials import Polynomial
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.link import size_values
from iree.jax.compiler.link.imports import IMPORT_CALL
from iree.jax.compiler.link.size_checks import SAME_SHAPE, SYMBOLIC_SIZES
from iree.jax.format import sizes

_STATIC_FORMS = {dynamic: static for static, dynamic in ops.DYNAMIC_FORMS.items()}
# The first operand that the host may have to know.
_FIRST_SIZE = {
    **dict.fromkeys(BRANCHES, 0),
    **{f"stablehlo.{name}": 1 for name in ("dynamic_slice", "real_dynamic_slice")},
    **{f"stablehlo.dynamic_{name}": 2 for name in ("gather", "pad", "update_slice")},
}
_KEEP_SHAPES = (
    *table.named(Trait.ELEMENTWISE),
    *(f"stablehlo.{name}" for name in ("complex", "imag", "real")),
    *("stablehlo.reverse", "builtin.unrealized_conversion_cast"),
)
_HAND_ON = WHILE, "stablehlo.dynamic_update_slice", "stablehlo.optimization_barrier"
_LEFTOVERS = (
    *table.named(Trait.ELEMENTWISE | Trait.VIEW),
    *("stablehlo.concatenate", "stablehlo.get_dimension_size", "shape.shape_of"),
)


def name_sizes(module: ir.Module) -> None:
    for function, places in _functions(module):
        body = function.regions[0].blocks[0]
        variables = {name: polynomials.variable(name) for name in _variables(places)}
        shapes = [argument.type.shape for argument in body.arguments]
        for index, axis, text in places:
            shapes[index][axis] = sizes.evaluate(sizes.parse(text), variables, polynomials.apply)
        _set_shapes(body.arguments, shapes)
        _Namer(body, variables).name_block(body)
        ops.erase_unused(function, *_LEFTOVERS)


def _functions(module: ir.Module) -> Iterator[tuple[ir.Operation, list[Any]]]:
    """The functions with dynamic arguments, and the argument, axis and text of each such size."""
    for function in (op.operation for op in module.body.operations):
        if SYMBOLIC_SIZES in function.attributes:
            yield function, json.loads(function.attributes[SYMBOLIC_SIZES].value)


def _variables(places: Sequence[Any]) -> set[str]:
    return sizes.variables(*(sizes.parse(text) for *_, text in places))


class _Namer:
    def __init__(self, body: ir.Block, variables: Mapping[str, Size]) -> None:
        self._body, self._variables, self._evaluator = body, variables, size_math.Evaluator()

    def name_block(self, block: ir.Block) -> None:
        for op in [op.operation for op in block.operations]:
            with ir.InsertionPoint(op), op.location:
                self._name(op)

    def _name(self, op: ir.Operation) -> None:
        if SAME_SHAPE in op.attributes:
            ops.replace(op, op.operands[0])
            return
        if op.name == "stablehlo.get_dimension_size" and (known := self._elements(op.result)):
            op.result.replace_all_uses_with(self._array(known, op.result))
        if size_values.HELD_SIZE in op.attributes:
            size = self._evaluate(op.attributes[size_values.HELD_SIZE].value)
            op.result.replace_all_uses_with(self._array([size], op.result))
        if op.name in (WHILE, *BRANCHES):
            for block in (region.blocks[0] for region in op.regions):
                _set_shapes(block.arguments, map(ops.shape, op.operands))
                self.name_block(block)
        is_dynamic = ops.is_dynamic(*op.operands, *op.results)
        if is_dynamic:
            _set_shapes(op.results, self._shapes(op))
        if op.name in ("stablehlo.gather", "stablehlo.dynamic_gather") and is_dynamic:
            self._gather_as_slice(op)
        if op.name in _STATIC_FORMS and not any(map(ops.is_unknown, op.results)):
            _drop_listing(op)
        elif ops.is_call_to(op, calls.KERNEL_CALL) and calls.workgroups(op) is None:
            self._name_operands(op, len(op.operands) - 1)
        elif op.name in _FIRST_SIZE and (is_dynamic or op.name != "stablehlo.dynamic_slice"):
            self._name_operands(op, _FIRST_SIZE[op.name])

    def _evaluate(self, text: str) -> Size:
        return size_values.evaluate(text, self._variables, polynomials.apply)

    def _name_operands(self, op: ir.Operation, first: int) -> None:
        for index in range(first, len(op.operands)):
            if elements := self._elements(op.operands[index]):
                op.operands[index] = self._array(elements, op.operands[index])

    def _array(self, elements: Sequence[Size], model: ir.Value) -> ir.Value:
        with ir.InsertionPoint.at_block_begin(self._body):
            return ops.sizes(elements, model.type)

    def _elements(self, array: ir.Value) -> list[Size] | None:
        if not size_math.may_hold_sizes(array):
            return None
        found = [self._evaluator.element(array, i) for i in range(ops.size(array))]
        return found if all(isinstance(size, int | Polynomial) for size in found) else None

    def _gather_as_slice(self, op: ir.Operation) -> None:
        """Replaces a gather by a slice, if it is one.

        JAX writes most slices of dynamic arrays as gathers, whose starts it has clamped.
        """
        x, numbers = op.operands[0], ops.fields(op.attributes["dimension_numbers"])
        given, part = self._elements(op.operands[1]), self._slice_sizes(op)
        is_slice = len(numbers.get("offset_dims", [])) == op.result.type.rank
        if is_slice and given and part and not ops.is_unknown(op.result):
            starts = dict(zip(numbers["start_index_map"], given, strict=True))
            sliced = stablehlo.window(x, [starts.get(axis, 0) for axis in range(len(part))], part)
            op.result.replace_all_uses_with(stablehlo.reshape(sliced, ops.shape(op.result)))

    def _slice_sizes(self, gather: ir.Operation) -> list[Size] | None:
        if gather.operands[2:]:
            return self._elements(gather.operands[2])
        return list(gather.attributes["slice_sizes"])

    def _shapes(self, op: ir.Operation) -> Sequence[Sequence[Size] | None]:
        """The shapes of an operation's results. None, or a negative size, is not known."""
        given = [ops.shape(x) for x in op.operands if isinstance(x.type, ir.RankedTensorType)]
        if op.name in _HAND_ON:
            return given
        if ops.is_call_to(op, FFT_CALL):
            return Transform.of(op).result_shapes(given[0])
        if op.name in BRANCHES:
            return list(map(ops.shape, ops.terminator(op.regions[0]).operands))
        if op.name in _STATIC_FORMS:
            return [self._elements(op.operands[-1])]
        if ops.is_call_to(op, calls.KERNEL_CALL):
            listed = iter((self._elements(op.operands[-1]) or [])[1:])
            return [[next(listed, n) if n < 0 else n for n in x.type.shape] for x in op.results]
        if ops.is_call_to(op, IMPORT_CALL):
            found = (self._evaluate(text.value) for text in op.attributes["sizes"])
            return [[next(found) if n < 0 else n for n in x.type.shape] for x in op.results]
        if op.name in _KEEP_SHAPES:
            # A bitcast to another width adds or drops a last axis.
            known = (ops.shape(x) for x in op.operands if ops.is_named(x))
            return [(*shape, *op.result.type.shape[len(shape) :]) for shape in known]
        if any(map(ops.is_unknown, op.operands)):
            return []
        return [self._from_operands(op, given)] * len(op.results)

    def _from_operands(self, op: ir.Operation, given: Sequence[Any]) -> Sequence[Size] | None:
        attributes = op.attributes
        match op.name.removeprefix("stablehlo."):
            case "transpose":
                return [given[0][axis] for axis in attributes["permutation"]]
            case "reduce":
                reduced = list(attributes["dimensions"])
                return [size for axis, size in enumerate(given[0]) if axis not in reduced]
            case "concatenate":
                axis = attributes["dimension"].value
                return [*given[0][:axis], sum(x[axis] for x in given), *given[0][axis + 1 :]]
            case "dot_general" | "convolution":
                return contractions.result_shape(op)
            case "pad" | "dynamic_pad":
                amounts = list(map(self._elements, op.operands[2:])) or stablehlo.padding(op)
                return None if None in amounts else list(map(_padded, given[0], *amounts))
            case "gather" | "dynamic_gather":
                return _gathered(op, given[1], self._slice_sizes(op))
            case "real_dynamic_slice":
                return self._sliced(*op.operands[1:])
        return None

    def _sliced(self, first: ir.Value, limit: ir.Value, stride: ir.Value) -> list[Size] | None:
        sum_, strides = ops.producer(limit), self._elements(stride)
        if sum_ and sum_.name == "stablehlo.add" and sum_.operands[0] == first:
            # The start may depend on data, and the size then does not.
            spans = self._elements(sum_.operands[1])
        else:
            starts, ends = self._elements(first), self._elements(limit)
            spans = starts and ends and [b - a for a, b in zip(starts, ends, strict=True)]
        return spans and strides and list(map(polynomials.ceil_divide, spans, strides))


def _set_shapes(values: Sequence[ir.Value], shapes: Any) -> None:
    for value, shape in zip(values, shapes, strict=False):
        if shape is not None and ops.is_dynamic(value):
            pairs = zip(value.type.shape, shape, strict=False)
            named = [n if n >= 0 else _as_dynamic(size) for n, size in pairs]
            value.set_type(ops.reshaped_type(value, named))


def _as_dynamic(size: Size) -> Size:
    """A size as a polynomial, even if it is a known number.

    JAX may not have seen that a size is constant, and a type must keep its dynamic axes.
    """
    if isinstance(size, Polynomial) or size < 0:
        return size
    return polynomials.opaque("max", size, 0)


def _drop_listing(op: ir.Operation) -> None:
    kept = ("broadcast_dimensions", "iota_dimension", "axes", "strides", "dilations")
    attributes = {name: op.attributes[name] for name in kept if name in op.attributes}
    static = ops.build(_STATIC_FORMS[op.name], op.result.type, *op.operands[:-1], **attributes)
    ops.replace(op, static)


def _padded(size: Size, low: Size, high: Size, gap: Size) -> Size:
    return low + size + high + gap * polynomials.apply("max", size - 1, 0)


def _gathered(
    op: ir.Operation, starts: Sequence[Size], part: Sequence[Size] | None
) -> list[Size] | None:
    if part is None:
        return None
    numbers = ops.fields(op.attributes["dimension_numbers"])
    dropped = [*numbers.get("collapsed_slice_dims", []), *numbers.get("operand_batching_dims", [])]
    spans, batch = (size for axis, size in enumerate(part) if axis not in dropped), iter(starts)
    offsets = numbers.get("offset_dims", [])
    return [next(spans if axis in offsets else batch) for axis in range(op.result.type.rank)]
