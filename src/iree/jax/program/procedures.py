"""Traces and lowers one procedure, for its symbolic sizes and for those that are listed."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from iree.jax.compiler.ir import messages
from iree.jax.errors import CompileError, Error, SignatureError, first_line
from iree.jax.format import identities, samples, trees
from iree.jax.format.arrays import Array
from iree.jax.format.manifest import Parameter, Signature, Variant
from iree.jax.lowering import internals, pallas, refs
from iree.jax.lowering.lower import Lowered, lower
from iree.jax.lowering.primitives.registry import is_key
from iree.jax.program import (
    advice,
    cells,
    fixed,
    keras_objects,
    members,
    mutations,
    state,
    symbols,
    values,
    variants,
)
from iree.jax.program.layout import Layout, Slot

Body = Callable[[state.TracedState, dict[str, Any]], Any]


@dataclass(frozen=True)
class Trace:
    """A pure function from the globals and the arguments to the results and `writes`.

    `result_structure` is JAX's own, which knows the containers that `result` cannot.
    """

    jaxpr: Any
    result: trees.Tree
    result_structure: Any
    writes: list[Slot]


@dataclass(frozen=True)
class Function:
    """One function of the module. `lowered` is for a CPU."""

    variant: Variant
    trace: Trace
    lowered: Lowered
    lower_for_gpu: Callable[[], Lowered]


@dataclass(frozen=True)
class TracedProcedure:
    """`trace_at` traces it for arguments of the shapes of some arrays."""

    signature: Signature
    functions: list[Function]
    trace_at: Callable[[Sequence[Array]], Trace]
    example_sizes: dict[str, int]
    docstring: str

    @property
    def result_structure(self) -> Any:
        return self.functions[0].trace.result_structure


class ProcedureTracer:
    def __init__(
        self,
        name: str,
        body: Body,
        source: Any,
        layout: Layout,
        examples: Mapping[str, Any],
        static: Collection[str] = (),
        keyword_only: Collection[str] = (),
    ) -> None:
        """`source` is the user's function or class, which `body` calls. That has its docstring."""
        self._name, self._body, self._layout = name, body, layout
        self._docstring = inspect.cleandoc(body.__doc__ or "")
        is_model = keras_objects.is_owner(source)
        title = "model" if is_model else getattr(source, "__name__", type(source).__name__)
        self._roots = {title: source, **examples}
        # An argument is no place for state.
        self._owners = {title: source, **layout.declared}
        self._examples, self._keyword_only = examples, keyword_only
        self._dynamic = [key for key in examples if key not in static]
        self._untraced = {k: identities.to_record(x) for k, x in examples.items() if k in static}
        held = [values.holding_others(examples[key]) for key in self._dynamic]
        for key, example in zip(self._dynamic, held, strict=True):
            values.describe(example, f"{name}(): argument {key}")
        avals = members.abstract(held)
        self._example_sizes = symbols.example_sizes(avals)
        self._avals, self._constraints = symbols.in_one_scope(avals)
        self.size_names = symbols.names_in(self._avals)
        self._earlier_weights: dict[int, Any] = {}

    def run(self, listing: variants.Listing = ()) -> TracedProcedure:
        listed = variants.assignments(listing, self.size_names)
        functions = [self._function(f"{self._name}${i}", sizes) for i, sizes in enumerate(listed)]
        try:
            functions.append(self._function(self._name, {}))
        except Exception as error:
            if not listed and self._blames_sizes(error):
                raise self._advice(error) from error
            if not listed:
                raise
        signature = functions[0].variant.signature
        if listed:
            found = tuple(function.variant for function in functions)
            result = variants.joint_result(self._name, found)
            parameters = self._parameters(self._avals)
            signature = Signature(self._name, parameters, result, self._constraints, found)

        def trace_at(arrays: Sequence[Array]) -> Trace:
            if not self.size_names:
                return functions[0].trace
            shapes = (array.shape for array in arrays)
            return self._trace(
                jax.tree.map(lambda x: x.update(shape=next(shapes)[: x.ndim]), self._avals)
            )

        return TracedProcedure(signature, functions, trace_at, self._example_sizes, self._docstring)

    def _function(self, name: str, sizes: dict[str, int]) -> Function:
        avals, constraints = symbols.substitute(self._avals, self._constraints, sizes)
        trace = self._trace(avals)
        signature = Signature(name, self._parameters(avals), trace.result, constraints)
        try:
            signature.check_sizes()
        except ValueError as error:
            raise SignatureError(f"{self._name}(): {error}.") from None
        lower_for_gpu = functools.partial(self._lower, trace, jax.enable_x64.value, True)
        lowered = self._lower(trace, jax.enable_x64.value, is_for_gpu=False)
        return Function(Variant(sizes, signature), trace, lowered, lower_for_gpu)

    def _lower(self, trace: Trace, has_x64: bool, is_for_gpu: bool) -> Lowered:
        with jax.enable_x64(has_x64):
            lowered = lower(trace.jaxpr, is_for_gpu)
        lowered = replace(lowered, weights=list(map(self._shared, lowered.weights)))
        self._earlier_weights |= {id(weight): weight for weight in lowered.weights}
        return lowered

    def _shared(self, weight: Any) -> Any:
        """An earlier variant's, if it is equal. Each trace makes its own `w.T` of a NumPy array."""
        if id(weight) in self._earlier_weights:
            return weight
        return next((x for x in self._earlier_weights.values() if _are_equal(x, weight)), weight)

    def _parameters(self, avals: list[Any]) -> tuple[Parameter, ...]:
        by_name = dict(zip(self._dynamic, avals, strict=True))

        def parameter(key: str, example: Any) -> Parameter:
            by_keyword = key in self._keyword_only
            if key in by_name:
                tree = values.describe(by_name[key], key, identifies=True)
                return Parameter(key, tree, None, by_keyword)
            known = tuple(sorted({self._untraced[key], identities.to_record(example)}))
            return Parameter(key, None, repr(example), by_keyword, known)

        return tuple(parameter(key, example) for key, example in self._examples.items())

    def _trace(self, avals: list[Any]) -> Trace:
        outcomes: list[tuple[trees.Tree, Any, list[Slot]]] = []
        finder = cells.Finder(self._layout.findings.cells, self._owners)

        def pure(
            watch: Callable[[dict[str, Any]], mutations.Arguments],
            current: list[jax.Array],
            arguments: list[Any],
        ) -> mutations.Outcome:
            traced_state = state.TracedState(self._layout, self._name, current)
            given = dict(zip(self._dynamic, fixed.released(arguments), strict=True))
            watched = watch(given)
            token = state.tracing.set(traced_state)
            try:
                with finder.watching():
                    result = self._body(traced_state, {**self._examples, **given})
            finally:
                state.tracing.reset(token)
            stored = traced_state.finish()
            edits = watched.edits(result, traced_state.stored.values())
            result = values.holding_returned(result, fixed.held(arguments))
            leaves, structure = jax.tree.flatten(result)
            described = values.describe(result, f"{self._name}(): result")
            outcomes.append((described, structure, list(stored)))
            return mutations.Outcome([*map(jnp.asarray, leaves), *stored.values()], edits)

        slots, by_cell = self._layout.slots, self._layout.cells
        with finder.redirecting():
            closed = mutations.trace(
                self._name, pure, ([x.aval for x in slots], avals), self._roots
            )
        finder.add_refs(self._name, closed)
        first = len(slots) - len(by_cell)
        closed, written = cells.as_globals(closed, {x: i for i, x in enumerate(by_cell, first)})
        closed = pallas.interpreted(refs.refresh_loop_conditions(closed))
        result, structure, stored = outcomes[0]
        return Trace(closed, result, structure, [*stored, *(by_cell[cell] for cell in written)])

    def _blames_sizes(self, error: Exception) -> bool:
        """Whether a failure is due to the sizes being symbolic. JAX has no one error for that."""
        if not self.size_names or (isinstance(error, Error) and type(error) is not CompileError):
            return False
        if isinstance(error, internals.Inconclusive):
            return True
        parameters = self._parameters(self._avals)
        signature = Signature(self._name, parameters, trees.NONE, self._constraints)
        for guess in ({}, dict.fromkeys(self.size_names, 64)):
            with contextlib.suppress(Exception):
                self._function(self._name, samples.choose_sizes(signature, guess))
                return True
        return False

    def _advice(self, error: Exception) -> CompileError:
        example = ", ".join(f"{name!r}: 8" for name in sorted(self.size_names))
        remedies = [
            f"To compile for listed sizes instead, use export(..., sizes=[{{{example}}}, ...])."
        ]
        guesses = advice.constraints(str(error), self._example_sizes)
        if missing := next(filter(self._traces_with, guesses), None):
            remedies.insert(0, f"It traces if you give the sizes constraints=[{missing!r}].")
        if isinstance(error, CompileError):
            return CompileError("\n  ".join([str(error), *remedies]))
        headline = f"JAX cannot trace {self._name}() with symbolic sizes: {first_line(error)}"
        lines = messages.describe_raiser(error)
        return CompileError("\n  ".join([headline, *lines, *remedies]))

    def _traces_with(self, constraint: str) -> bool:
        with contextlib.suppress(Exception):
            avals = symbols.constrained(self._avals, [*self._constraints, constraint])
            self._lower(self._trace(avals), jax.enable_x64.value, is_for_gpu=False)
            return True
        return False


def _are_equal(a: Any, b: Any) -> bool:
    is_alike = (a.shape, a.dtype) == (b.shape, b.dtype) and not is_key(a)
    return is_alike and np.asarray(a).tobytes() == np.asarray(b).tobytes()
