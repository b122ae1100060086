"""Joins pure StableHLO functions and globals into one stateful module."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from iree.compiler import ir

from iree.jax.compiler import checks, host, ops, rewrites, size_checks
from iree.jax.compiler import globals as globals_
from iree.jax.compiler.copies import opaque_copy
from iree.jax.compiler.globals import Global
from iree.jax.compiler.kernels import calls
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.rewrites import (
    blocks,
    complex_parts,
    dynamic,
    fences,
    hoisting,
    imports,
    lifetimes,
    lookups,
    masks,
    ownership,
    shaders,
    unsupported,
    variadic_reductions,
)
from iree.jax.errors import CompileError
from iree.jax.format import manifest

# A custom call that stands for the weight with the given `index`.
WEIGHT_CALL = "iree_jax.weight"


@dataclass(frozen=True)
class Procedure:
    """A StableHLO module whose `main` is pure.

    `main` takes the signature's size variables, the values of `reads`, and the arguments. It
    returns the results and the new values of `writes`. All three lists hold symbols of globals.
    """

    signature: manifest.Signature
    stablehlo: str
    reads: Sequence[str]
    writes: Sequence[str]
    weights: Sequence[str]


class Linker:
    """A module under construction. Use it inside its MLIR context, and call `finish` last."""

    def __init__(self, name: str, declared: Sequence[Global]) -> None:
        self.module = ir.Module.create()
        self.module.operation.attributes["sym_name"] = ir.StringAttr.get(name)
        self.globals = {global_.symbol: global_ for global_ in declared}
        # Arguments that may be overwritten, each with the result that is to take its memory.
        self.donated: dict[ir.Value, int] = {}
        # Those of them that `finish` has let a chain of updates overwrite.
        self.overwritten: set[ir.Value] = set()
        # Likewise, the symbols of globals.
        self.in_place: set[str] = set()

    def add_function(self, name: str, stablehlo: str, weights: Sequence[str]) -> ir.Operation:
        """Adds the `main` of a StableHLO module. `weights` are symbols of globals."""
        try:
            source = ir.Module.parse(stablehlo)
        except ir.MLIRError as error:
            raise CompileError(f"IREE cannot read JAX's {name}(): {error}") from None
        rewrites.normalize(source)
        main = ir.SymbolTable(source.operation)["main"].operation
        body = main.regions[0].blocks[0]
        calls = [op for op in ops.find(main) if ops.is_call_to(op, WEIGHT_CALL)]
        with ir.InsertionPoint.at_block_begin(body), main.location:
            loads = [
                globals_.load(self.globals[weights[c.attributes["index"].value]]) for c in calls
            ]
            function = self._add_function(name, [], [])
        for call, load in zip(calls, loads, strict=True):
            ops.replace(call, load)
        checks.lower(main)
        unsupported.refuse(main)
        body.append_to(function.regions[0])
        ops.update_type(function)
        return function

    def add_procedure(self, procedure: Procedure) -> None:
        signature = procedure.signature
        function = self.add_function(signature.name, procedure.stablehlo, procedure.weights)
        body, returned = function.regions[0].blocks[0], ops.terminator(function.regions[0])
        with ir.InsertionPoint.at_block_begin(body), function.location:
            arguments = list(body.arguments)
            for size in size_checks.bind(
                signature, arguments[len(arguments) - len(signature.inputs) :]
            ):
                variable = body.arguments[0]
                variable.replace_all_uses_with(host.as_array(size, variable.type))
                body.erase_argument(0)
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
        with self._defining(manifest.GET_STATE_FUNCTION, [], types):
            ir.Operation.create("func.return", [], [globals_.load(global_) for global_ in state])
        with self._defining(manifest.SET_STATE_FUNCTION, types, []) as body:
            for global_, value in zip(state, body.arguments, strict=True):
                globals_.store(global_, value)
            ir.Operation.create("func.return")

    def add_manifest(self, text: str) -> None:
        with self._defining(manifest.MANIFEST_FUNCTION, [], []) as body:
            ir.Operation.create("func.return")
        reflection = ir.DictAttr.get({"iree_jax.manifest": ir.StringAttr.get(text)})
        body.owner.attributes["iree.reflection"] = reflection

    def drop_unused_globals(self) -> None:
        loaded = set(map(globals_.symbol_of, ops.find(self.module.operation, globals_.LOAD)))
        self.globals = {s: g for s, g in self.globals.items() if g.mutable or s in loaded}

    def finish(
        self, storage: globals_.Storage, machine: Machine | None = None
    ) -> dict[str, Global]:
        """Guards the updates and declares the globals. Returns those with data, by key."""
        complex_parts.split(self.module)
        mutable = {symbol for symbol, global_ in self.globals.items() if global_.mutable}
        hoisting.hoist_constants(self.module, mutable)
        if machine and machine.runs_shaders:
            shaders.simplify_products(self.module)
        masks.convert_before_products(self.module)
        lookups.materialize_tables(self.module)
        lookups.materialize_widened(self.module)
        variadic_reductions.shield_from_transposes(self.module)
        lifetimes.copy_constant_results(self.module, mutable)
        self.in_place, self.overwritten = ownership.guard_updates(
            self.module, self.globals, self.donated
        )
        copied = [g for g in self.globals.values() if g.symbol in self.in_place and g.has_data]
        if copied:
            self._initialize_by_copy(copied)
        with ir.InsertionPoint.at_block_begin(self.module.body):
            for global_ in self.globals.values():
                globals_.declare(global_, storage)
        dynamic.lower(self.module)
        calls.outline(self.module, machine)
        blocks.flatten_control_flow(self.module)
        dynamic.folding.hide_sizes(self.module)
        dynamic.keep_sizes_across_barriers(self.module)
        fences.lower(self.module)
        # IREE can crash on a chain of casts that cancel.
        ops.run_passes(self.module, "reconcile-unrealized-casts")
        imports.declare(self.module)
        self.module.operation.verify()
        return {symbol: global_ for symbol, global_ in self.globals.items() if global_.has_data}

    def _initialize_by_copy(self, targets: Sequence[Global]) -> None:
        """IREE would update these inside the read-only file that holds their first values."""
        with globals_.initializer(self.module):
            for target in targets:
                first = dataclasses.replace(target, symbol=f"{target.symbol}$first", mutable=False)
                self.globals[first.symbol] = first
                self.globals[target.symbol] = dataclasses.replace(target, value=None)
                globals_.store(target, opaque_copy(globals_.load(first)))

    def _add_function(
        self, name: str, inputs: Sequence[ir.Type], results: Sequence[ir.Type]
    ) -> ir.Operation:
        attributes = {
            "sym_name": ir.StringAttr.get(name),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get(inputs, results)),
        }
        at_end = ir.InsertionPoint(self.module.body)
        return ir.Operation.create("func.func", attributes=attributes, regions=1, ip=at_end)

    @contextlib.contextmanager
    def _defining(
        self, name: str, inputs: Sequence[ir.Type], results: Sequence[ir.Type]
    ) -> Iterator[ir.Block]:
        body = self._add_function(name, inputs, results).regions[0].blocks.append(*inputs)
        with ir.InsertionPoint(body):
            yield body
