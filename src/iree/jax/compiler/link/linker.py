"""Joins pure StableHLO functions and globals into one stateful module."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from iree.compiler import ir

from iree.jax.compiler.ir import globals as globals_
from iree.jax.compiler.ir import ops
from iree.jax.compiler.ir.globals import Global
from iree.jax.compiler.link import size_checks, subroutines
from iree.jax.compiler.link.imports import IMPORT_CALL
from iree.jax.errors import CompileError
from iree.jax.format import manifest

# A custom call that stands for the weight with the given `index`.
WEIGHT_CALL = "iree_jax.weight"


@dataclass(frozen=True)
class Procedure:
    """A StableHLO module whose `main` is pure.

    `main` takes the signature's size variables, the values of `reads`, and the arguments. It
    returns the results and the new values of `writes`. These and `weights` are symbols of
    globals, and `imports` those of the host's functions.
    """

    signature: manifest.Signature
    stablehlo: str
    reads: Sequence[str]
    writes: Sequence[str]
    weights: Sequence[str]
    imports: Sequence[str]


class Linker:
    """A module under construction. Use it inside its MLIR context."""

    def __init__(self, name: str, declared: Sequence[Global]) -> None:
        self.module = ir.Module.create()
        self.module.operation.attributes["sym_name"] = ir.StringAttr.get(name)
        self.globals = {global_.symbol: global_ for global_ in declared}

    def add_function(self, name: str, stablehlo: str, weights: Sequence[str]) -> ir.Operation:
        """Adds the `main` of a StableHLO module. `weights` are symbols of globals."""
        try:
            source = ir.Module.parse(stablehlo)
        except ir.MLIRError as error:
            raise CompileError(f"IREE cannot read JAX's {name}(): {error}") from None
        for subroutine in subroutines.inline_most(source):
            old = subroutine.attributes["sym_name"].value
            ir.SymbolTable.replace_all_symbol_uses(old, f"{name}${old}", _main(source))
            added = self._add(f"{name}${old}", subroutine, weights)
            added.attributes["sym_visibility"] = ir.StringAttr.get("private")
        return self._add(name, _main(source), weights)

    def _add(self, name: str, source: ir.Operation, weights: Sequence[str]) -> ir.Operation:
        body = source.regions[0].blocks[0]
        calls = ops.find_calls(source, WEIGHT_CALL)
        with ir.InsertionPoint.at_block_begin(body), source.location:
            loads = [
                globals_.load(self.globals[weights[c.attributes["index"].value]]) for c in calls
            ]
            function = _add_function(self.module, name, [], [])
        for call, load in zip(calls, loads, strict=True):
            ops.replace(call, load)
        body.append_to(function.regions[0])
        ops.update_type(function)
        return function

    def add_procedure(self, procedure: Procedure) -> None:
        signature = procedure.signature
        function = self.add_function(signature.name, procedure.stablehlo, procedure.weights)
        for call in ops.find_calls(function, IMPORT_CALL):
            name = procedure.imports[call.attributes["index"].value]
            call.attributes["name"] = ir.StringAttr.get(name)
        body, returned = function.regions[0].blocks[0], ops.terminator(function.regions[0])
        with ir.InsertionPoint.at_block_begin(body), function.location:
            size_checks.bind(signature, function)
            for symbol in procedure.reads:
                if ops.is_used(argument := body.arguments[0]):
                    argument.replace_all_uses_with(globals_.load(self.globals[symbol]))
                body.erase_argument(0)

        values = list(returned.operands)
        count = len(values) - len(procedure.writes)
        with ir.InsertionPoint(returned), function.location:
            for symbol, value in zip(procedure.writes, values[count:], strict=True):
                globals_.store(self.globals[symbol], value)
            ir.Operation.create("func.return", [], values[:count])
        returned.erase()
        ops.update_type(function)

    def add_state_accessors(self) -> None:
        state = [global_ for global_ in self.globals.values() if global_.mutable]
        types = [ops.tensor_type(global_.spec) for global_ in state]
        with defining(self.module, manifest.GET_STATE_FUNCTION, [], types):
            ir.Operation.create("func.return", [], [globals_.load(global_) for global_ in state])
        with defining(self.module, manifest.SET_STATE_FUNCTION, types, []) as body:
            for global_, value in zip(state, body.arguments, strict=True):
                globals_.store(global_, value)
            ir.Operation.create("func.return")


def _main(module: ir.Module) -> ir.Operation:
    return ir.SymbolTable(module.operation)["main"].operation


def _add_function(
    module: ir.Module, name: str, inputs: Sequence[ir.Type], results: Sequence[ir.Type]
) -> ir.Operation:
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(inputs, results)),
    }
    at_end = ir.InsertionPoint(module.body)
    return ir.Operation.create("func.func", attributes=attributes, regions=1, ip=at_end)


@contextlib.contextmanager
def defining(
    module: ir.Module, name: str, inputs: Sequence[ir.Type], results: Sequence[ir.Type]
) -> Iterator[ir.Block]:
    """Adds a function. What the block inserts is its body."""
    body = _add_function(module, name, inputs, results).regions[0].blocks.append(*inputs)
    with ir.InsertionPoint(body):
        yield body
