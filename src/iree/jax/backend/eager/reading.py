"""Says how the common kernels run each of StableHLO's operations."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from iree.jax.backend.eager import templates
from iree.jax.backend.eager.recording import Recorder, UncommonError
from iree.jax.backend.eager.views import View
from iree.jax.compiler.graph.long_sums import LONG_SUM_CALL
from iree.jax.compiler.ir import ops, table
from iree.jax.compiler.kernels import calls, native, nodes
from iree.jax.compiler.plan.steps import Buffer, KernelSource, Plan, Role
from iree.jax.format.arrays import DTYPES
from iree.jax.lowering.jax_ir import all_operations, call_target
from iree.jax.lowering.math import table as replaced

_ELEMENTWISE = table.named(table.Trait.ELEMENTWISE)
_DTYPES = {
    text: np.dtype(name)
    for name, text in DTYPES.items()
    if not name.startswith(("complex", "float8"))
}
_REARRANGEMENTS = "stablehlo.broadcast_in_dim", "stablehlo.concatenate", "stablehlo.reshape"
_PADDINGS = "edge_padding_low", "edge_padding_high", "interior_padding"
_NEVER_ROUND = "abs", "clamp", "maximum", "minimum", "negate", "select"
# A matmul does so many multiplications in the time that others take for an element.
_MULTIPLICATIONS, _NARROWEST_MATMUL = 16, 16
# An element of the scalar merge sort takes as long as so many others.
_SORTED_ELEMENT = 256
_MATMUL = (
    "#stablehlo.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], "
    "lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]>"
)


def plan(module: Any, recorder: Recorder) -> Plan:
    # Any other custom call may have an effect, which must happen even if its results are unused.
    for op in all_operations(module):
        if call_target(op) not in ("", calls.KERNEL_CALL, LONG_SUM_CALL, *_ELEMENTWISE):
            raise UncommonError
    arguments = []
    for position, like in enumerate(map(_new, function(module, "main").arguments)):
        buffer = Buffer(like.buffer.nbytes, Role.ARGUMENT, position)
        arguments.append(View.of(buffer, like.dtype, like.shape))
    return recorder.finish(arguments, _Reader(module, recorder).call("main", arguments))


def function(module: Any, name: str) -> Any:
    """The body of one of a module's functions."""
    return ir.SymbolTable(module.operation)[name].regions[0].blocks[0]


class _Reader:
    """The method `read_NAME` gives the results of `stablehlo.NAME`.

    It takes the operation, new arrays of its results' types, and its operands.
    """

    def __init__(self, module: Any, recorder: Recorder) -> None:
        self._module, self._recorder = module, recorder
        # For each array of floats that was converted from booleans, those.
        self._masks: dict[View, View] = {}

    def call(self, name: str, arguments: Sequence[View]) -> list[View]:
        body = function(self._module, name)
        return self._run(body, dict(zip(body.arguments, arguments, strict=True)))

    def _run(self, body: Any, found: dict[Any, View]) -> list[View]:
        *operations, end = (op.operation for op in body.operations)
        needed, live = set(end.operands), []
        for op in reversed(operations):
            if not needed.isdisjoint(op.results):
                needed.update(_operands(op))
                live.append(op)
        for op in reversed(live):
            results = self._results(op, [found[x] for x in _operands(op)])
            found.update(zip(op.results, results, strict=True))
        return [found[x] for x in end.operands]

    def _results(self, op: Any, operands: list[View]) -> Sequence[View]:
        results, name = list(map(_new, op.results)), op.name.removeprefix("stablehlo.")
        if not any(x.size for x in results):
            return results
        if op.name == "func.call":
            return self.call(op.attributes["callee"].value, operands)
        if name not in ("concatenate", "pad") and not all(x.size for x in operands):
            raise UncommonError
        if method := getattr(self, f"read_{name}", None):
            found = method(op, results, *operands)
            return [found] if isinstance(found, View) else found
        if op.name in _ELEMENTWISE:
            return self._elementwise(op.name, templates.attributes_of(op), results, operands)
        raise UncommonError

    def _elementwise(
        self, name: str, attributes: dict[str, Any], results: list[View], operands: Sequence[View]
    ) -> list[View]:
        (result,) = results
        given = [(x if x.shape else x.broadcast(result.shape), "n") for x in operands]
        operation = templates.spell(name, attributes)
        self._recorder.count(result.size)
        self._recorder.compute(operation, given, [(result, "n")], {"n": result.size})
        is_choice = name.removeprefix("stablehlo.") in _NEVER_ROUND
        if _is_float(operands[0]) and _is_float(result) and not is_choice:
            self._recorder.roundings += 1 if name in table.named(table.Trait.EXACT) else 2
        return results

    def _formula(self, name: str, results: list[View], operands: Sequence[View]) -> list[View]:
        """An elementwise operation that StableHLO lacks."""
        target = {"call_target_name": f'"{name}"'}
        return self._elementwise("stablehlo.custom_call", target, results, operands)

    def read_composite(self, op: Any, results: list[View], *operands: View) -> list[View]:
        name = op.attributes["name"].value
        if replaced.stays_whole(name, results[0].dtype):
            return self._formula(name, results, operands)
        return self.call(op.attributes["decomposition"].value, operands)

    def read_custom_call(self, op: Any, results: list[View], *operands: View) -> Sequence[View]:
        if call_target(op) == LONG_SUM_CALL:
            return operands
        if call_target(op) in _ELEMENTWISE:
            return self._formula(call_target(op), results, operands)
        recorder, count = self._recorder, op.attributes["updates"].value
        kernel, sizes = _for_any_size(nodes.deserialize(op.attributes[calls.SERIALIZED].value))
        *arrays, _ = operands
        results[:count] = map(recorder.copy, arrays[:count])
        is_sort = kernel.label == "sort"
        recorder.count(sum(x.size for x in arrays) * (_SORTED_ELEMENT if is_sort else 1))
        recorder.roundings += 2 * (not is_sort and any(map(_is_float, results)))
        recorder.launch(
            KernelSource(kernel.label, native.code(kernel)),
            [x.buffer for x in results[:count]],
            list(map(recorder.whole, arrays[count:])),
            [x.buffer for x in results[count:]],
            sizes,
            _known_number(op.operands[-1]),
        )
        return results

    def read_case(self, op: Any, results: list[View], *captured: View) -> list[View]:
        return self._run(_arm(op), dict(zip(_operands(op), captured, strict=True)))

    def read_constant(self, op: Any, results: list[View]) -> View:
        value, (like,) = op.attributes["value"], results
        if value.is_splat:
            element = np.array(value.get_splat_value().value).astype(like.dtype)
            return self._recorder.constant(element).broadcast(like.shape)
        # The bindings cannot show the values of other types.
        if like.dtype.kind not in "iuf":
            raise UncommonError
        return self._recorder.constant(np.array(value, like.dtype).reshape(like.shape))

    def read_iota(self, op: Any, results: list[View]) -> View:
        (like,), axis = results, op.attributes["iota_dimension"].value
        numbers = self._recorder.iota(like.shape[axis])
        converted = self.read_convert(op, [View.new(like.dtype, numbers.shape)], numbers)
        return converted.broadcast(like.shape, [axis])

    def read_convert(self, op: Any, results: list[View], x: View) -> View:
        if x.dtype == results[0].dtype:
            return x
        (result,) = self._elementwise("stablehlo.convert", {}, results, [x])
        if x.dtype == bool and _is_float(result):
            self._masks[result] = x
        return result

    def read_multiply(self, op: Any, results: list[View], a: View, b: View) -> list[View]:
        """XLA takes a product with converted booleans for a choice, so NaN times false is 0."""
        for mask, other in ((self._masks.get(a), b), (self._masks.get(b), a)):
            if mask:
                zero = self._recorder.constant(np.zeros((), other.dtype))
                return self._elementwise("stablehlo.select", {}, results, [mask, other, zero])
        return self._elementwise(op.name, {}, results, [a, b])

    def read_bitcast_convert(self, op: Any, results: list[View], x: View) -> View:
        (like,) = results
        if np.dtype(bool) in (x.dtype, like.dtype):
            raise UncommonError
        return View.of(self._recorder.whole(x), like.dtype, like.shape)

    def read_optimization_barrier(self, op: Any, results: list[View], *xs: View) -> Sequence[View]:
        return xs

    def read_reshape(self, op: Any, results: list[View], x: View) -> View:
        return self._recorder.reshaped(x, results[0].shape)

    def read_broadcast_in_dim(self, op: Any, results: list[View], x: View) -> View:
        return x.broadcast(results[0].shape, list(op.attributes["broadcast_dimensions"]))

    def read_transpose(self, op: Any, results: list[View], x: View) -> View:
        return x.transposed(list(op.attributes["permutation"]))

    def read_slice(self, op: Any, results: list[View], x: View) -> View:
        starts, steps = (list(op.attributes[name]) for name in ("start_indices", "strides"))
        return x.window(results[0].shape, starts, steps)

    def read_reverse(self, op: Any, results: list[View], x: View) -> View:
        axes = set(op.attributes["dimensions"])
        starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(x.shape)]
        return x.window(x.shape, starts, [-1 if start else 1 for start in starts])

    def read_dynamic_slice(self, op: Any, results: list[View], x: View, *starts: View) -> View:
        shape = results[0].shape
        return self._recorder.gather(x.window(shape), self._corner(x, shape, starts))

    def read_dynamic_update_slice(
        self, op: Any, results: list[View], x: View, update: View, *starts: View
    ) -> View:
        result = self._recorder.copy(x)
        places = self._corner(result, update.shape, starts)
        self._recorder.store(result.window(update.shape), update, places)
        return result

    def _corner(self, x: View, shape: Sequence[int], starts: Sequence[View]) -> View:
        """The place of a window that begins at `starts`, for each of the window's elements."""
        room = (whole - part for whole, part in zip(x.shape, shape, strict=True))
        return self._recorder.places((), zip(starts, room, x.strides, strict=True)).broadcast(shape)

    def read_gather(self, op: Any, results: list[View], x: View, indices: View) -> View:
        shape, window = results[0].shape, list(op.attributes["slice_sizes"])
        numbers = collections.defaultdict(list, ops.fields(op.attributes["dimension_numbers"]))
        (vector,) = numbers["index_vector_dim"] or [0]
        if vector == len(indices.shape):
            indices = indices.broadcast([*indices.shape, 1], range(vector))
        items = [axis for axis in range(len(indices.shape)) if axis != vector]
        batch = [axis for axis in range(len(shape)) if axis not in numbers["offset_dims"]]
        starts = (
            (
                indices.window(indices.shape, [0] * vector + [k]).transposed(items),
                x.shape[axis] - window[axis],
                x.strides[axis],
            )
            for k, axis in enumerate(numbers["start_index_map"])
        )
        places = self._recorder.places([shape[axis] for axis in batch], starts)
        paired = numbers["operand_batching_dims"]
        dropped = *numbers["collapsed_slice_dims"], *paired
        spanned = [axis for axis in range(len(x.shape)) if axis not in dropped]
        partners = (batch[items.index(axis)] for axis in numbers["start_indices_batching_dims"])
        source = x.transposed([*spanned, *paired])
        source = source.broadcast(shape, [*numbers["offset_dims"], *partners])
        return self._recorder.gather(source, places.broadcast(shape, batch))

    def read_concatenate(self, op: Any, results: list[View], *pieces: View) -> View:
        result = self._recorder.zeros(results[0].dtype, results[0].shape)
        axis, corner = op.attributes["dimension"].value, [0] * len(result.shape)
        for piece in pieces:
            self._recorder.store(result.window(piece.shape, corner), piece)
            corner[axis] += piece.shape[axis]
        return result

    def read_pad(self, op: Any, results: list[View], x: View, filler: View) -> View:
        low, high, gaps = (list(op.attributes[name]) for name in _PADDINGS)
        if any(amount < 0 for amount in (*low, *high)):
            raise UncommonError
        result = self._recorder.copy(filler.broadcast(results[0].shape))
        self._recorder.store(result.window(x.shape, low, [gap + 1 for gap in gaps]), x)
        return result

    def read_reduce(self, op: Any, results: list[View], *operands: View) -> list[View]:
        arrays, firsts, body = operands[: len(results)], operands[len(results) :], op.regions[0]
        shape, axes = arrays[0].shape, sorted(op.attributes["dimensions"])
        if not axes or not _is_closed(body.blocks[0]):
            raise UncommonError
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        inner = math.prod(shape[axes[-1] + 1 :])
        if inner > 1 and len(axes) == 1 + axes[-1] - axes[0]:
            given, left = "rnc", "rc"
        else:
            given, left, inner = "rn", "r", 1
            arrays = tuple(x.transposed([*kept, *axes]) for x in arrays)
        self._recorder.count(sum(x.size for x in arrays))
        self._recorder.roundings += 2 * any(map(_is_float, results))
        self._recorder.compute(
            templates.spell(op.name, {"dimensions": "array<i64: 1>"}, body.blocks[0]),
            [*((x, given) for x in arrays), *((x, "") for x in firsts)],
            [(x, left) for x in results],
            dict(
                zip(given, (results[0].size // inner, _product(shape, axes), inner), strict=False)
            ),
        )
        return results

    def read_dot_general(self, op: Any, results: list[View], a: View, b: View) -> list[View]:
        numbers = ops.fields(op.attributes["dot_dimension_numbers"])
        sides = []
        for side, x in (("lhs", a), ("rhs", b)):
            batch, summed = (
                numbers.get(f"{side}_{kind}_dimensions", []) for kind in ("batching", "contracting")
            )
            free = [axis for axis in range(len(x.shape)) if axis not in batch + summed]
            sides.append((batch, free, summed) if side == "lhs" else (batch, summed, free))
        count, rows, depth = (_product(a.shape, axes) for axes in sides[0])
        columns = _product(b.shape, sides[1][2])
        a, b = (x.transposed([*i, *j, *k]) for x, (i, j, k) in zip((a, b), sides, strict=True))
        products = a.size * max(columns, _NARROWEST_MATMUL) // _MULTIPLICATIONS
        self._recorder.count(products + b.size + results[0].size)
        self._recorder.roundings += 2 * _is_float(a)
        self._recorder.compute(
            templates.spell(op.name, {"dot_dimension_numbers": _MATMUL}),
            [(a, "bmk"), (b, "bkn")],
            [(results[0], "bmn")],
            {"b": count, "m": rows, "k": depth, "n": columns},
        )
        return results


def _operands(op: Any) -> list[Any]:
    """The values that an operation needs."""
    if op.name == "stablehlo.case":
        inner = [x.operation for x in _arm(op).operations]
        own = {x for each in inner for x in each.results}
        return [x for each in inner for x in _operands(each) if x not in own]
    # Our kernels sum in blocks themselves, so they take a long sum's plain form.
    operands = list(op.operands)
    return operands[:1] if call_target(op) == LONG_SUM_CALL else operands


def _arm(case: Any) -> Any:
    """The branch that is taken, which is known if it only depends on the platform."""
    index, count = _known_number(case.operands[0]), len(case.regions)
    return case.regions[index if 0 <= index < count else count - 1].blocks[0]


def _known_number(value: Any) -> int:
    """The one element of a constant."""
    if isinstance(value.owner, ir.Block):
        raise UncommonError
    op = value.owner.operation
    if op.name == "stablehlo.case":
        return _known_number(_arm(op).operations[-1].operands[list(op.results).index(value)])
    if op.name in _REARRANGEMENTS and len(op.operands) == 1:
        return _known_number(op.operands[0])
    if op.name != "stablehlo.constant" or math.prod(value.type.shape) != 1:
        raise UncommonError
    return int(op.attributes["value"].get_splat_value().value)


def _for_any_size(kernel: nodes.Kernel) -> tuple[nodes.Kernel, list[int]]:
    """A rule's kernel, such as a sort, with its constant indices as sizes. Also gives their values.

    What is left of the kernel is then the same for most shapes.
    """
    indices = (x for x in kernel.prologue if x.opcode == "constant")
    lifted = {
        x.results[0]: x.detail
        for x in indices
        if x.results[0].dtype == nodes.INDEX and isinstance(x.detail, int) and x.detail > 1
    }
    prologue = tuple(x for x in kernel.prologue if x.results[0] not in lifted)
    return kernel._replace(sizes=tuple(lifted), prologue=prologue), list(lifted.values())


def _is_closed(body: Any) -> bool:
    """Whether a reduction's body is plain arithmetic on its own arguments."""
    own = {*body.arguments, *(x for op in body.operations for x in op.results)}
    known = *_ELEMENTWISE, "stablehlo.constant", "stablehlo.return"
    return all(op.operation.name in known and own.issuperset(op.operands) for op in body.operations)


def _new(value: Any) -> View:
    """A new array of a value's type."""
    element = str(value.type.element_type)
    if element not in _DTYPES:
        raise UncommonError
    return View.new(_DTYPES[element], value.type.shape)


def _is_float(view: View) -> bool:
    return view.dtype.kind not in "biu"


def _product(shape: Sequence[int], axes: Sequence[int]) -> int:
    return math.prod(shape[axis] for axis in axes)
