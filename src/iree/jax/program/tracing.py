"""Traces a Program or a function into pure StableHLO procedures and their globals."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from iree.jax.compiler.globals import Global
from iree.jax.compiler.linker import Procedure
from iree.jax.errors import SignatureError
from iree.jax.format import trees
from iree.jax.format.arrays import Array, ArraySpec, frozen
from iree.jax.format.manifest import Parameter, Signature
from iree.jax.lowering import internals, refs
from iree.jax.lowering.lower import lower
from iree.jax.program import members, state, symbols, values
from iree.jax.program.layout import Layout, Slot
from iree.jax.program.members import ClassInfo, ProcedureDef
from iree.jax.runtime.module import BACKING


@dataclass(frozen=True)
class TracedProcedure:
    """`result_structure` is JAX's own, which knows the containers that the signature cannot.

    `jaxpr_for` gives what `code` was lowered from, for arguments of the shapes of some arrays.
    """

    code: Procedure
    result_structure: Any
    jaxpr_for: Callable[[Sequence[Array]], Any]

    @property
    def signature(self) -> Signature:
        return self.code.signature


@dataclass(frozen=True)
class Traced:
    name: str
    is_function: bool
    layout: Layout
    globals: tuple[Global, ...]
    procedures: dict[str, TracedProcedure]

    @property
    def state_specs(self) -> dict[str, ArraySpec]:
        return {global_.path: global_.spec for global_ in self.globals if global_.mutable}

    def with_state(self, current: Mapping[str, Array]) -> "Traced":
        """The same program, with its mutable globals starting from `current`, by path."""
        started = (
            dataclasses.replace(g, value=current.get(g.path, g.value)) if g.mutable else g
            for g in self.globals
        )
        return dataclasses.replace(self, globals=tuple(started))

    def frozen(self) -> "Traced":
        """The same program, safe from later changes to the arrays that it was traced with."""
        copied = (
            g if g.value is None else dataclasses.replace(g, value=frozen(g.value))
            for g in self.globals
        )
        return dataclasses.replace(self, globals=tuple(copied))


def trace_program(info: ClassInfo) -> Traced:
    numbers: set[str] = set()
    while True:
        tracer = _Tracer(Layout(info.export_globals, numbers))
        try:
            for name, procedure in info.export_functions:
                tracer.add(name, _as_body(info.cls, procedure), procedure.parameters)
            return tracer.finish(info.export_name, is_function=False)
        except state.StoredNumbers as stored:
            numbers |= stored.paths


def _as_body(cls: type, procedure: ProcedureDef) -> Callable[..., Any]:
    def body(traced_state: state.TracedState, arguments: dict[str, Any]) -> Any:
        receiver: Any = object.__new__(cls)
        vars(receiver)[BACKING] = traced_state
        return procedure.callable(receiver, *arguments.values())

    return body


def trace_function(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    static_argnums: Collection[int] = (),
    static_argnames: Collection[str] = (),
) -> Traced:
    names = _positional_names(function, len(args))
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

    tracer = _Tracer(Layout([], set()))
    tracer.add("main", body, examples, static, keyword_only)
    return tracer.finish("module", is_function=True)


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """The names of the positional parameters, and made-up ones for any further arguments."""
    try:
        declared = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        declared = []
    names = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names + [f"args[{index}]" for index in range(count - len(names))]


class _Tracer:
    """Collects the procedures of one module, and the weights that they close over."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._procedures: dict[str, TracedProcedure] = {}
        # By the id of the array, which the entry keeps alive.
        self._weights: dict[int, tuple[Any, Global]] = {}

    def add(
        self,
        name: str,
        body: Callable[[state.TracedState, dict[str, Any]], Any],
        examples: Mapping[str, Any],
        static: Collection[str] = (),
        keyword_only: Collection[str] = (),
    ) -> None:
        dynamic = [key for key in examples if key not in static]
        for key in dynamic:
            values.describe(examples[key], f"{name}(): argument {key}")
        avals, constraints = symbols.in_one_scope([members.like(examples[key]) for key in dynamic])
        parameters = tuple(
            Parameter(key, None, repr(example), key in keyword_only)
            if key in static
            else Parameter(
                key, values.describe(avals[dynamic.index(key)], key), None, key in keyword_only
            )
            for key, example in examples.items()
        )
        outcomes: list[tuple[trees.Tree, Any, list[Slot]]] = []

        def pure(current: list[jax.Array], arguments: list[Any]) -> list[jax.Array]:
            traced_state = state.TracedState(self._layout, name, current)
            token = state.tracing.set(traced_state)
            try:
                result = body(
                    traced_state, {**examples, **dict(zip(dynamic, arguments, strict=True))}
                )
            finally:
                state.tracing.reset(token)
            stored = traced_state.finish()
            leaves, structure = jax.tree.flatten(result)
            outcomes.append((values.describe(result, f"{name}(): result"), structure, list(stored)))
            return [jnp.asarray(leaf) for leaf in leaves] + list(stored.values())

        slots = self._layout.slots

        def trace(avals: list[Any]) -> Any:
            traced = jax.jit(pure).trace([slot.aval for slot in slots], avals)
            return refs.refresh_loop_conditions(traced.jaxpr)

        def jaxpr_for(arrays: Sequence[Array]) -> Any:
            if not signature.symbolic_sizes:
                return jaxpr
            shapes = (array.shape for array in arrays)
            return trace(jax.tree.map(lambda a: a.update(shape=next(shapes)[: a.ndim]), avals))

        jaxpr = trace(avals)
        result, structure, writes = outcomes[0]
        signature = Signature(name, parameters, result, constraints)
        try:
            signature.check_sizes()
        except ValueError as error:
            raise SignatureError(f"{name}(): {error}.") from None
        lowered = lower(jaxpr)
        code = Procedure(
            signature,
            lowered.stablehlo,
            reads=[slot.symbol for slot in slots],
            writes=[slot.symbol for slot in writes],
            weights=[self._weight(array).symbol for array in lowered.weights],
        )
        self._procedures[name] = TracedProcedure(code, structure, jaxpr_for)

    def _weight(self, array: Any) -> Global:
        if id(array) not in self._weights:
            symbol = f"$constant{len(self._weights)}"
            spec = values.spec_of(array, "a constant")
            data = values.data_of(array, spec)
            self._weights[id(array)] = array, Global(symbol, f"constant {spec}", spec, data)
        return self._weights[id(array)][1]

    def finish(self, name: str, is_function: bool) -> Traced:
        written = {symbol for traced in self._procedures.values() for symbol in traced.code.writes}
        declared = [
            Global(slot.symbol, slot.path, slot.spec, slot.initial, slot.symbol in written)
            for slot in self._layout.slots
        ]
        declared += [weight for _, weight in self._weights.values()]
        return Traced(name, is_function, self._layout, tuple(declared), self._procedures)
