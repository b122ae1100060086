"""Handles the operations that `kernels/functions` has formulas for.

For a target each stays one operation. In portable MLIR, those that IREE lacks or computes wrongly
are spelled out in StableHLO, with a whole array for each scalar of the formula.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from iree.compiler import ir

from iree.jax.compiler.ir import ops, stablehlo, table
from iree.jax.compiler.ir.table import Trait
from iree.jax.compiler.kernels import dtypes, formulas, functions, values
from iree.jax.compiler.kernels.nodes import Block, Statement, Var
from iree.jax.compiler.kernels.values import BOOL, Value

# IREE has these in float32. In float64 it calls libm, which a portable module cannot link. Its
# approximations of the others fail for large, negative or special arguments.
_RIGHT_IN_FLOAT32 = (
    *("exponential", "exponential_minus_one", "log", "log_plus_one"),
    *("logistic", "remainder", "tanh"),
)
_DIRECTIONS = {"equal": "EQ", "less": "LT", "less_equal": "LE"}
_RENAMED = {"bitcast": "bitcast_convert"}


def read_calls(module: ir.Module) -> None:
    """Turns into operations the custom calls that lowering writes for those StableHLO lacks."""
    module.context.allow_unregistered_dialects = True
    for call in ops.find(module.operation, "stablehlo.custom_call"):
        if (name := call.attributes["call_target_name"].value) in table.named(Trait.ELEMENTWISE):
            with ir.InsertionPoint(call), call.location:
                ops.replace(call, ops.build(name, call.result.type, *call.operands))


def expand(module: ir.Module) -> None:
    names = (x for x in table.named(Trait.ELEMENTWISE) if _name(x) in functions.BY_NAME)
    found = [op for op in ops.find(module.operation, *names) if _is_lacking(op)]
    for op in found:
        with ir.InsertionPoint(op), op.location:
            ops.replace(op, _expanded(op))
    if found:
        # A sine and a cosine share most of their work.
        ops.run_passes(module, "cse")


def _name(operation: str) -> str:
    return operation.partition(".")[2]


def _is_lacking(op: ir.Operation) -> bool:
    return _name(op.name) not in _RIGHT_IN_FLOAT32 or ops.dtype(op.result) == np.float64


def _expanded(op: ir.Operation) -> ir.Value:
    own, arrays = ops.dtype(op.result), _Arrays(ops.shape_of(op.operands[0]))
    dtype, numbers = dtypes.computed_as(own), list(map(ops.splat_value, op.operands))

    def formula(*given: Value) -> Any:
        pairs = zip(given, numbers, strict=True)
        known = (x if number is None else values.constant(number, dtype) for x, number in pairs)
        return functions.BY_NAME[_name(op.name)](*known)

    traced = formulas.trace(formula, [(dtype.name, 1)] * len(numbers))
    (result,) = arrays.run(traced, [arrays.cast("convert", x, dtype) for x in op.operands], {})
    return arrays.cast("convert", result, own)


class _Arrays:
    """Inserts operations on arrays of one shape."""

    def __init__(self, shape: Sequence[ops.Size]) -> None:
        self._shape = shape

    def run(
        self, block: Block, arguments: Sequence[ir.Value], outer: dict[int, ir.Value]
    ) -> list[ir.Value]:
        """Inserts a block's statements as operations on arrays, and returns its results.

        `outer` has the arrays of the variables around the block, by their numbers.
        """
        known = outer | {x.number: y for x, y in zip(block.arguments, arguments, strict=True)}

        def read(variables: Sequence[Var]) -> list[ir.Value]:
            # One variable may be read both as signed and as unsigned.
            return [self.cast("bitcast_convert", known[x.number], x.dtype) for x in variables]

        for statement in block.statements:
            results = self._results(statement, read(statement.operands), known)
            known |= {x.number: y for x, y in zip(statement.results, results, strict=True)}
        return read(block.results)

    def cast(self, name: str, x: ir.Value, dtype: np.dtype[Any] | str) -> ir.Value:
        return x if ops.dtype(x) == dtype else self._build(name, np.dtype(dtype), x)

    def _results(
        self, statement: Statement, operands: list[ir.Value], known: dict[int, ir.Value]
    ) -> Sequence[ir.Value]:
        opcode, dtype = statement.opcode, np.dtype(statement.results[0].dtype)
        match opcode:
            case formulas.USUAL | formulas.RARE:
                return self.run(formulas.body(formulas.key(statement)), operands, {})
            case "if":
                return self._select(
                    operands[0], *(self.run(x, [], known) for x in statement.blocks)
                )
            case "while":
                return self._loop(statement, operands, known)
            case "constant":
                number = np.array(statement.detail, f"u{dtype.itemsize}").view(dtype)
                scalar = ops.array_type([], _element(dtype))
                x = ops.build("stablehlo.constant", scalar, value=ops.dense(number))
                return [stablehlo.broadcast(x, self._shape, []) if self._shape else x]
            case _ if opcode in _DIRECTIONS:
                way = ir.Attribute.parse(f"#stablehlo<comparison_direction {_DIRECTIONS[opcode]}>")
                return [self._build("compare", dtype, *operands, comparison_direction=way)]
        return [self._build(_RENAMED.get(opcode, opcode), dtype, *operands)]

    def _loop(
        self, statement: Statement, first: list[ir.Value], known: dict[int, ir.Value]
    ) -> Sequence[ir.Value]:
        """Inserts a loop that runs until all elements end. One that has ended keeps its value."""
        types, (condition, body) = [x.type for x in first], statement.blocks
        loop = ir.Operation.create("stablehlo.while", types, first, regions=2)
        before, after = (region.blocks.append(*types) for region in loop.regions)
        with ir.InsertionPoint(before):
            _end([_any(self.run(condition, list(before.arguments), known)[0])])
        with ir.InsertionPoint(after):
            goes_on, *state = self.run(condition, list(after.arguments), known)
            _end(self._select(goes_on, self.run(body, state, known), state))
        return list(loop.results)

    def _select(
        self, truth: ir.Value, then: Sequence[ir.Value], otherwise: Sequence[ir.Value]
    ) -> list[ir.Value]:
        pairs = zip(then, otherwise, strict=True)
        return [self._build("select", ops.dtype(a), truth, a, b) for a, b in pairs]

    def _build(self, name: str, dtype: np.dtype[Any], *operands: ir.Value, **more: Any) -> ir.Value:
        type_ = ops.array_type(self._shape, _element(dtype))
        return ops.build(f"stablehlo.{name}", type_, *operands, **more)


def _element(dtype: np.dtype[Any]) -> ir.Type:
    return ir.Type.parse(ops.element_type(dtype))


def _any(truths: ir.Value) -> ir.Value:
    if not (rank := truths.type.rank):
        return truths
    scalar = ops.array_type([], _element(BOOL))
    operands, axes = [truths, stablehlo.splat(scalar, 0)], {"dimensions": ops.ints(range(rank))}
    reduction = ir.Operation.create("stablehlo.reduce", [scalar], operands, axes, regions=1)
    body = reduction.regions[0].blocks.append(scalar, scalar)
    with ir.InsertionPoint(body):
        _end([ops.build("stablehlo.or", scalar, *body.arguments)])
    return reduction.result


def _end(results: Sequence[ir.Value]) -> None:
    ir.Operation.create("stablehlo.return", [], list(results))
