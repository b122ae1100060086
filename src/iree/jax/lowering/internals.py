"""Every use of JAX's private parts. Each has a test, most in tests/lowering/test_internals.py."""

import contextvars
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax._src import (
    array,
    compilation_cache,
    core,
    debugging,
    mesh,
    source_info_util,
    state,
    xla_bridge,
)
from jax._src.core import Primitive  # Importing it from jax.extend takes 100 ms.
from jax._src.interpreters import mlir
from jaxlib import _jax, xla_client

PLATFORM = "iree"
HAS_CALLBACKS = "calls back into Python, so it cannot be serialized"

Rule = Callable[..., Any]
# What comparing two symbolic sizes raises, if the answer depends on their values.
Inconclusive = core.InconclusiveDimensionOperation
ArrayImpl = array.ArrayImpl
new_ir_context = mlir.make_ir_context
merge_callback_arguments: Callable[..., Any] = debugging.merge_callback_args

_has_own_rules = contextvars.ContextVar("has_own_rules", default=False)


def lower_with_rules(traced: jax.stages.Traced, rules: Mapping[Primitive, Rule]) -> Any:
    """Lowers to an MLIR module, with these rules and without the backend's."""
    parameters = mlir.LoweringParameters(
        override_lowering_rules=tuple(rules.items()),  # type: ignore[arg-type]
        hoist_constants_as_args=False,
    )
    before = _has_own_rules.set(True)
    try:
        lowered = traced.lower(lowering_platforms=(PLATFORM,), _private_parameters=parameters)
    finally:
        _has_own_rules.reset(before)
    return lowered.compiler_ir("stablehlo")


def without_traceback() -> AbstractContextManager[None]:
    """What is traced inside has no line of Python."""
    return source_info_util.user_context(xla_client.Traceback())


def stock_rule(primitive: Primitive) -> Rule | None:
    """JAX's own rule for a primitive, if it has one that suits every platform."""
    entry = mlir._lowerings.get(primitive)
    return entry.rule if entry else None


@functools.cache
def primitives() -> dict[str, Primitive]:
    """Every primitive that JAX can lower for a CPU, by name. Not all of them are exported."""
    known = (*mlir._lowerings, *mlir._platform_specific_lowerings["cpu"])
    return {primitive.name: primitive for primitive in reversed(known)}


def find_primitive(name: str) -> Primitive:
    """Like `primitives`, for one that may have been defined since."""
    return primitives.__wrapped__()[name]


@functools.cache
def stock_twin(name: str) -> Primitive:
    """A primitive like the named one, which our rule for that does not apply to."""
    original, twin = primitives()[name], Primitive(f"stock_{name}")
    twin.multiple_results = original.multiple_results
    twin.def_effectful_abstract_eval(original.abstract_eval)
    mlir.register_lowering(twin, mlir._lowerings[original].rule)
    return twin


def evaluate(equation: Any, operands: Sequence[Any]) -> list[Any]:
    """The results of one equation of a jaxpr."""
    given = [core.Var(atom.aval) for atom in equation.invars]
    alone = equation.replace(invars=given)
    about = core.DebugInfo("iree-jax", "evaluate", None, None)
    return core.eval_jaxpr(
        core.Jaxpr([], given, alone.outvars, [alone], debug_info=about), [], *operands
    )


def written_constants(closed: Any) -> list[Any]:
    """The refs among a closed jaxpr's constants that it may write."""
    writes = (x for x in closed.effects if isinstance(x, state.WriteEffect | state.AccumEffect))
    # An effect names its input by its variable, or in JAX 0.10.0 by its position.
    places = {getattr(x, "input" if hasattr(x, "input") else "input_index") for x in writes}
    pairs = enumerate(zip(closed.jaxpr.constvars, closed.consts, strict=True))
    return [const for index, (var, const) in pairs if places & {index, var}]


def user_frames(equation: Any) -> list[tuple[str, int, str]]:
    """The file, line and function of each frame that led to an equation, from the inside out."""
    frames = source_info_util.user_frames(equation.source_info.traceback)
    return [(frame.file_name, frame.start_line, frame.function_name) for frame in frames]


def static_arguments(function: Any) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The `static_argnums` and `static_argnames` of a function, if `jax.jit` made it."""
    info = getattr(function, "_jit_info", None)
    return (tuple(info.static_argnums), tuple(info.static_argnames)) if info else ((), ())


def open_callback(callback: Any) -> tuple[Any, Callable[[Sequence[Any]], Any]]:
    """The user's function behind a primitive's parameter `callback`.

    With it comes what rebuilds the function's args and kwargs from the primitive's operands.
    """
    if hasattr(callback, "callback_func"):
        return callback.callback_func, callback.in_tree.unflatten
    # That of `jax.debug.callback` is a closure, which keeps the arguments that are no arrays.
    kept = inspect.getclosurevars(callback).nonlocals
    rebuild = functools.partial(merge_callback_arguments, kept["in_tree"])
    return kept["callback"], functools.partial(rebuild, static_args=kept["static_args"])


def sizes_as_array(ctx: Any, sizes: Sequence[Any]) -> Any:
    """Inside a rule, the IR that computes sizes, which may be symbolic."""
    return mlir.eval_dynamic_shape_as_tensor(ctx, sizes)


def constraints(scope: jax.export.SymbolicScope) -> list[str]:
    """What a scope assumes of its sizes, each as `a == b` or `a >= b`."""
    found = scope._explicit_constraints
    return [f"{c.e1} {'==' if c.cmp.name == 'EQ' else '>='} {c.e2}" for c in found]


def register_backend(
    function_table: Callable[[], object], rules: Callable[[], Mapping[Primitive, Rule]]
) -> None:
    """Adds a backend that is never the default, and whose failure disturbs nobody else."""

    def make_client() -> Any:
        capsule = function_table()
        if not xla_client.pjrt_plugin_loaded(PLATFORM):
            xla_client.load_pjrt_plugin_with_c_api(PLATFORM, capsule)
            xla_client.initialize_pjrt_plugin(PLATFORM)
        # Without JAX's distributed client: each process has devices of its own.
        return xla_client.make_c_api_client(PLATFORM, {}, None)

    xla_bridge.register_backend_factory(PLATFORM, make_client, priority=-100, fail_quietly=True)
    mlir._platforms_with_donation.append(PLATFORM)
    mlir._platform_specific_lowerings[PLATFORM] = _LazyRules(rules)


class _LazyRules(dict[Primitive, Any]):
    """JAX's table of a platform's rules. Ours are imported at first use, and yield to users'."""

    def __init__(self, rules: Callable[[], Mapping[Primitive, Rule]]) -> None:
        self._rules = rules

    def get(self, primitive: Any, default: Any = None, /) -> Any:
        if (entry := super().get(primitive)) is not None:
            return entry
        if _has_own_rules.get() or (rule := self._rules().get(primitive)) is None:
            return default
        inlined = mlir._lowerings[jax.lax.neg_p].inline
        return mlir.LoweringRuleEntry(rule, inlined)

    __missing__ = get

    def __contains__(self, primitive: object) -> bool:
        return self.get(primitive) is not None


def lower_as_cpu(
    primitive: Primitive, host_callbacks: Any, ctx: Any, *args: Any, **params: Any
) -> Any:
    """Applies the CPU's rule, which appends its Python callbacks to `host_callbacks`."""
    entry = mlir._platform_specific_lowerings["cpu"].get(primitive) or mlir._lowerings[primitive]
    module = ctx.module_context.replace(
        platforms=("cpu",), backend=None, host_callbacks=host_callbacks
    )
    inner = ctx.replace(module_context=module, platforms=None)
    results = entry.rule(inner, *args, **params)
    if inner.tokens_out is not None:
        ctx.set_tokens_out(inner.tokens_out)
    return results


def lower_unsharded(rule: Rule, ctx: Any, *args: Any, **params: Any) -> Any:
    """Applies a rule as if there were no mesh, which our rules know nothing of."""

    def plain(avals: Sequence[Any]) -> list[Any]:
        return [core.ShapedArray(x.shape, x.dtype, getattr(x, "weak_type", False)) for x in avals]

    params |= {name: None for name in params if name == "out_sharding"}
    with mesh.use_abstract_mesh(mesh.empty_abstract_mesh):
        inner = ctx.replace(
            avals_in=plain(ctx.avals_in), avals_out=plain(ctx.avals_out), jaxpr_eqn_ctx=None
        )
        return rule(inner, *args, **params)


def allow_persistent_cache() -> None:
    """JAX keeps its cache for a list of platforms. Ours may use it whenever the CPU may.

    JAX passes over a program with callbacks in silence, but it does not see ours.
    """
    is_used, put = compilation_cache.is_cache_used, compilation_cache.put_executable_and_time

    def put_unless_it_has_callbacks(*args: Any, **options: Any) -> None:
        try:
            put(*args, **options)
        except jax.errors.JaxRuntimeError as error:
            if HAS_CALLBACKS not in str(error):
                raise

    compilation_cache.put_executable_and_time = put_unless_it_has_callbacks
    compilation_cache.is_cache_used = lambda backend: is_used(
        xla_bridge.get_backend("cpu") if backend.platform == PLATFORM else backend
    )


def as_hlo_proto(module: str) -> bytes:
    """A module of MLIR as XLA's serialized HloModuleProto."""
    computation = _jax.mlir.mlir_module_to_xla_computation(module)
    return bytes(computation.as_serialized_hlo_module_proto())
