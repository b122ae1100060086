"""Every use of JAX's private parts. Each has a test in tests/lowering/test_internals.py."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax._src import core, source_info_util
from jax._src.interpreters import mlir
from jax.extend.core import Primitive

PLATFORM = "iree"

Rule = Callable[..., Any]
# What comparing two symbolic sizes raises, if the answer depends on their values.
Inconclusive = core.InconclusiveDimensionOperation


def lower_with_rules(traced: jax.stages.Traced, rules: Mapping[Primitive, Rule]) -> Any:
    """Lowers to an MLIR module. JAX registers rules only for a platform that has a backend."""
    parameters = mlir.LoweringParameters(
        override_lowering_rules=tuple(rules.items()),  # type: ignore[arg-type]
        hoist_constants_as_args=False,
    )
    lowered = traced.lower(lowering_platforms=(PLATFORM,), _private_parameters=parameters)
    return lowered.compiler_ir("stablehlo")


def stock_rule(primitive: Primitive) -> Rule | None:
    """JAX's own rule for a primitive, if it has one that suits every platform."""
    entry = mlir._lowerings.get(primitive)
    return entry.rule if entry else None


@functools.cache
def primitives() -> dict[str, Primitive]:
    """Every primitive that JAX can lower for a CPU, by name. Not all of them are exported."""
    known = (*mlir._lowerings, *mlir._platform_specific_lowerings["cpu"])
    return {primitive.name: primitive for primitive in reversed(known)}


@functools.cache
def stock_twin(name: str) -> Primitive:
    """A primitive like the named one, which our rule for that does not apply to."""
    original, twin = primitives()[name], Primitive(f"stock_{name}")
    twin.multiple_results = original.multiple_results
    twin.def_effectful_abstract_eval(original.abstract_eval)
    mlir.register_lowering(twin, mlir._lowerings[original].rule)
    return twin


def user_frames(equation: Any) -> list[tuple[str, int, str]]:
    """The file, line and function of each frame that led to an equation, from the inside out."""
    frames = source_info_util.user_frames(equation.source_info.traceback)
    return [(frame.file_name, frame.start_line, frame.function_name) for frame in frames]


def static_arguments(function: Any) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The `static_argnums` and `static_argnames` of a function, if `jax.jit` made it."""
    info = getattr(function, "_jit_info", None)
    return (tuple(info.static_argnums), tuple(info.static_argnames)) if info else ((), ())


def sizes_as_array(ctx: Any, sizes: Sequence[Any]) -> Any:
    """Inside a rule, the IR that computes sizes, which may be symbolic."""
    return mlir.eval_dynamic_shape_as_tensor(ctx, sizes)


def constraints(scope: jax.export.SymbolicScope) -> list[str]:
    """What a scope assumes of its sizes, each as `a == b` or `a >= b`."""
    found = scope._explicit_constraints
    return [f"{c.e1} {'==' if c.cmp.name == 'EQ' else '>='} {c.e2}" for c in found]
