"""Traces a Program or a function into pure StableHLO procedures and their globals."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from iree.jax.compiler.ir.globals import Global
from iree.jax.compiler.link.linker import Procedure
from iree.jax.errors import CompileError, Error, SignatureError, first_line
from iree.jax.format.arrays import Array, ArraySpec, frozen
from iree.jax.lowering import internals, packing
from iree.jax.lowering.lower import Lowered
from iree.jax.program import fixed, members, state, values, variants
from iree.jax.program.cells import Retrace
from iree.jax.program.imports import Imports
from iree.jax.program.layout import Findings, Layout, Slot
from iree.jax.program.members import ClassInfo, ProcedureDef
from iree.jax.program.procedures import ProcedureTracer, TracedProcedure
from iree.jax.runtime.module import BACKING


@dataclass(frozen=True)
class Traced:
    """`holders` gives the slot whose global stores each slot's data."""

    name: str
    is_function: bool
    layout: Layout
    holders: dict[Slot, Slot]
    globals: tuple[Global, ...]
    procedures: dict[str, TracedProcedure]
    code: tuple[Procedure, ...]
    imports: Imports

    @property
    def state_specs(self) -> dict[str, ArraySpec]:
        return {global_.path: global_.spec for global_ in self.globals if global_.mutable}

    @property
    def state_origins(self) -> dict[str, str]:
        """For mutable globals that start from the same array as an earlier place, its path."""
        specs, slots = self.state_specs, self.layout.slots
        return {s.path: s.origin for s in slots if s.path in specs and s.origin != s.path}

    @property
    def declared(self) -> dict[str, Global]:
        """The global that stores each slot, by the slot's path."""
        by_symbol = {global_.symbol: global_ for global_ in self.globals}
        return {slot.path: by_symbol[holder.symbol] for slot, holder in self.holders.items()}

    def writes_state(self, procedure: str) -> bool:
        return any(function.trace.writes for function in self.procedures[procedure].functions)

    def with_state(self, current: Mapping[str, Array]) -> "Traced":
        """The same program, with these globals starting from `current`, by path."""
        started = (dataclasses.replace(g, value=current.get(g.path, g.value)) for g in self.globals)
        return dataclasses.replace(self, globals=tuple(started))

    def for_gpu(self) -> "Traced":
        """The same program, lowered with a GPU's rules."""
        functions = [x for procedure in self.procedures.values() for x in procedure.functions]
        by_symbol = {global_.symbol: global_ for global_ in self.globals}
        constants = {
            id(weight): by_symbol[symbol]
            for function, old in zip(functions, self.code, strict=True)
            for weight, symbol in zip(function.lowered.weights, old.weights, strict=True)
        }
        code = tuple(
            dataclasses.replace(
                old,
                stablehlo=new.stablehlo,
                weights=_declare(new, constants),
                imports=self.imports.symbols(new.imports),
            )
            for old, new in zip(self.code, (x.lower_for_gpu() for x in functions), strict=True)
        )
        by_symbol |= {global_.symbol: global_ for global_ in constants.values()}
        return dataclasses.replace(self, globals=tuple(by_symbol.values()), code=code)

    def frozen(self) -> "Traced":
        """The same program, safe from later changes to the arrays that it was traced with."""
        copied = (
            g if g.value is None else dataclasses.replace(g, value=frozen(g.data))
            for g in self.globals
        )
        return dataclasses.replace(self, globals=tuple(copied))


def trace_program(info: ClassInfo, sizes: variants.Listing = ()) -> Traced:
    findings = Findings()
    while True:
        layout = Layout(info.export_globals, findings)
        tracers = [
            ProcedureTracer(
                name, _as_body(info.cls, procedure), info.cls, layout, procedure.parameters
            )
            for name, procedure in info.export_functions
        ]
        with contextlib.suppress(Retrace):
            return _assemble(info.export_name, False, layout, tracers, sizes)


def _as_body(cls: type, procedure: ProcedureDef) -> Callable[..., Any]:
    def body(traced_state: state.TracedState, arguments: dict[str, Any]) -> Any:
        receiver: Any = object.__new__(cls)
        vars(receiver)[BACKING] = traced_state
        return procedure.callable(receiver, *arguments.values())

    body.__doc__ = procedure.callable.__doc__
    return body


def trace_function(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    static_argnums: Collection[int] = (),
    static_argnames: Collection[str] = (),
    sizes: variants.Listing = (),
) -> Traced:
    names = members.positional_names(function, len(args))
    if twice := [name for name in names[: len(args)] if name in kwargs]:
        raise SignatureError(f"main(): argument {twice[0]} was given twice.")
    examples = dict(zip(names, args, strict=False))
    # Keywords that continue the positional arguments can be given by position too.
    for name in names[len(args) :]:
        if name not in kwargs:
            break
        examples[name] = kwargs[name]
    keyword_only = [name for name in kwargs if name not in examples]
    examples |= kwargs

    jit_numbers, jit_names = internals.static_arguments(function)
    static = {*static_argnames, *jit_names}
    for number in (*static_argnums, *jit_numbers):
        if not -len(args) <= number < len(names):
            raise SignatureError(f"main(): static_argnums has {number}, and no such argument.")
        static.add(names[number if number >= 0 else number + len(args)])

    def body(_: state.TracedState, arguments: dict[str, Any]) -> Any:
        positional = [arguments[name] for name in names[: len(args)]]
        return function(*positional, **{name: arguments[name] for name in kwargs})

    # That of a model's class would not describe the call.
    body.__doc__ = function.__doc__ if inspect.isroutine(inspect.unwrap(function)) else None

    def trace(examples: Mapping[str, Any]) -> Traced:
        findings = Findings()
        while True:
            layout = Layout([], findings)
            tracer = ProcedureTracer("main", body, function, layout, examples, static, keyword_only)
            with contextlib.suppress(Retrace):
                return _assemble("module", True, layout, [tracer], sizes)

    dynamic = {name: example for name, example in examples.items() if name not in static}
    try:
        return trace(examples)
    except (TypeError, CompileError) as error:
        # A layer may branch on its own numbers, as dropout does on `inference`.
        held = {k: fixed.holding_numbers(x, jax.tree.leaves(x)) for k, x in dynamic.items()}
        if fixed.held(list(held.values())):
            return trace(examples | held)
        if not isinstance(error, Error):
            _blame_other_arguments(dynamic, error)
        raise


def _blame_other_arguments(examples: Mapping[str, Any], error: Exception) -> None:
    for name, example in examples.items():
        if example is not None and jax.tree_util.all_leaves([example]) and values.is_other(example):
            raise SignatureError(
                f"main(): argument {name} is a {type(example).__name__}, and no array or number. "
                f"With it, JAX says: {first_line(error)}"
            ) from error


def _assemble(
    name: str,
    is_function: bool,
    layout: Layout,
    tracers: Sequence[ProcedureTracer],
    sizes: variants.Listing,
) -> Traced:
    """Collects the procedures of one module, and the weights that they close over."""
    variants.check_names(sizes, {name for tracer in tracers for name in tracer.size_names})
    procedures = [tracer.run(sizes) for tracer in tracers]
    functions = [function for procedure in procedures for function in procedure.functions]
    weights: dict[int, Global] = {}
    written = {slot for function in functions for slot in function.trace.writes}
    holders, imports = layout.holders(written), Imports()
    code = tuple(
        Procedure(
            function.variant.signature,
            function.lowered.stablehlo,
            reads=[holder.symbol for holder in holders.values()],
            writes=[slot.symbol for slot in function.trace.writes],
            weights=_declare(function.lowered, weights),
            imports=imports.symbols(function.lowered.imports),
        )
        for function in functions
    )
    stored = dict.fromkeys(holders.values())
    declared = [Global(s.symbol, s.path, s.spec, s.initial, s in written) for s in stored]
    by_name = {procedure.signature.name: procedure for procedure in procedures}
    globals_ = *declared, *weights.values()
    return Traced(name, is_function, layout, holders, globals_, by_name, code, imports)


def _declare(lowered: Lowered, constants: dict[int, Global]) -> list[str]:
    """The symbols of its weights. `constants` are by the id of an array that a tracer keeps."""
    for weight in lowered.weights:
        if id(weight) not in constants:
            data = packing.packed(weight)
            spec = values.spec_of(data, "a constant")
            symbol, path = f"$constant{len(constants)}", f"constant {spec}"
            constants[id(weight)] = Global(symbol, path, spec, values.data_of(data, spec))
    return [constants[id(weight)].symbol for weight in lowered.weights]
