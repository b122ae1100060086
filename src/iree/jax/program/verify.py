"""Runs a program in JAX and on IREE, side by side."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from iree.jax.compiler.targets import Target
from iree.jax.errors import CheckError, SignatureError
from iree.jax.format import samples, trees
from iree.jax.format.arrays import Array
from iree.jax.program import artifact, build, export, program, values
from iree.jax.program.procedures import Trace
from iree.jax.program.tracing import Traced
from iree.jax.runtime import arguments

Call = tuple[str, list[Array]]

# By the bytes of a real number.
_TOLERANCES = {1: 0.25, 2: 2e-2, 4: 1e-4, 8: 1e-9}


@dataclass(frozen=True)
class Report:
    """What `verify` found. It is true if nothing differs."""

    compared: int
    differences: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.differences

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.ok:
            return f"All {self.compared} arrays match JAX."
        headline = f"{len(self.differences)} of {self.compared} arrays differ from JAX:"
        return "\n  ".join((headline, *self.differences))


@export.showing_options
def verify(
    what: Any,
    /,
    *args: Any,
    rtol: float | None = None,
    atol: float | None = None,
    target: str | Target = "host",
    weights: build.WeightStorage = "auto",
    weight_dtype: Any = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    **kwargs: Any,
) -> Report:
    """Compiles `what` as `export` does, and compares its results with those of `jax.jit`.

    For a function, `args` and `kwargs` are its arguments. For a Program, each of `args` is a call,
    `("procedure", *arguments)`, and the state is compared after each. An instance is not changed.
    Without calls, or for abstract arguments, it draws random ones, at three sizes if symbolic.

    Integers must be equal, and NaNs in the same places. Floats must be within
    `atol + rtol * abs(JAX's)`. By default `rtol` is 1e-9, 1e-4, 2e-2 or 0.25 for floats of 64, 32,
    16 or 8 bits, and at least 2e-2 with a `weight_dtype`. `atol` is `rtol` times the array's median
    absolute value, or times 1 if that is more.
    """
    activations = export.take_activation_dtype(what, args, kwargs, static_argnames)
    options = build.options(target, weights, weight_dtype, activations)
    if program.is_program(what):
        traced = export.trace(what, (), kwargs, static_argnums, static_argnames)
        calls = _calls(traced, args) if args else _drawn_calls(traced)
    else:
        traced = export.trace(what, args, kwargs, static_argnums, static_argnames)
        kwargs = dict(export.split_sizes(what, args, kwargs)[0])
        if any(isinstance(leaf, values.ABSTRACT) for leaf in jax.tree.leaves((args, kwargs))):
            calls = _drawn_calls(traced)
        else:
            signature = traced.procedures["main"].signature
            calls = [("main", arguments.flatten_call(signature, args, kwargs))]
    executable, oracle = artifact.start(build.build(traced, options)), _Oracle(traced)
    # Weights of half the size make every result that coarse.
    widest = 2 if options.weight_dtype.itemsize < 4 else 8

    compared, differences = 0, []
    for number, (name, arrays) in enumerate(calls, 1):
        signature = traced.procedures[name].signature
        prefix = "" if traced.is_function and len(calls) == 1 else f"call {number}, {name}(): "
        ours = _unless_checked(executable.procedure(signature), arrays)
        theirs = _unless_checked(functools.partial(oracle.call, name), arrays)
        pairs: list[tuple[str, Array, Any]] = []
        if isinstance(ours, list) and isinstance(theirs, list):
            paths = (path for path, _ in trees.paths(signature.result, "result"))
            pairs += zip(paths, ours, theirs, strict=True)
        else:
            compared += 1
            if not (isinstance(ours, str) and isinstance(theirs, str) and ours in theirs):
                side, message = ("IREE", ours) if isinstance(ours, str) else ("JAX", theirs)
                differences.append(f"{prefix}only in {side} a check fails with: {message}")
        pairs += [
            (path, value, oracle.state[path]) for path, value in executable.get_state().items()
        ]
        compared += len(pairs)
        for path, actual, expected in pairs:
            if found := describe_difference(actual, np.asarray(expected), rtol, atol, widest):
                differences.append(f"{prefix}{path}: {found}")
    return Report(compared, tuple(differences))


def _unless_checked(call: Callable[[Any], list[Any]], arrays: list[Array]) -> list[Any] | str:
    """The results, or the message of the check that failed."""
    try:
        return list(map(np.asarray, call(arrays)))
    except (CheckError, jax.errors.JaxRuntimeError, ValueError) as error:
        if not isinstance(error, CheckError) and "EquinoxRuntimeError" not in str(error):
            raise
        return str(error)


def _calls(traced: Traced, given: Sequence[Any]) -> list[Call]:
    if len(given) == 1 and isinstance(given[0], list):
        given = given[0]
    calls = [(call,) if isinstance(call, str) else call for call in given]
    for call in calls or [None]:
        if not (
            isinstance(call, tuple)
            and call
            and isinstance(call[0], str)
            and call[0] in traced.procedures
        ):
            raise SignatureError(
                "verify(): a Program takes calls, each as ('procedure', *arguments). "
                f"Its procedures are: {', '.join(traced.procedures)}."
            )
    return [
        (name, arguments.flatten_call(traced.procedures[name].signature, args, {}))
        for name, *args in calls
    ]


def _drawn_calls(traced: Traced) -> list[Call]:
    return [
        (name, samples.sample(function, seed=seed))
        for name, procedure in traced.procedures.items()
        for function in procedure.signature.functions
        for seed in range(3 if function.symbolic_sizes else 1)
    ]


class _Oracle:
    """The traced program on XLA's CPU backend, with flat arrays in and out as in a module."""

    def __init__(self, traced: Traced) -> None:
        self._traced = traced
        self._jitted: dict[tuple[object, ...], tuple[Callable[..., Any], Trace]] = {}
        self.state = {global_.path: global_.data for global_ in traced.globals}

    def call(self, name: str, arrays: Sequence[Array]) -> list[Any]:
        procedure, slots = self._traced.procedures[name], self._traced.layout.slots
        specs = [slot.spec for slot in slots] + procedure.signature.inputs

        def run(closed: Any, *inputs: Any) -> list[Any]:
            outputs = jax.core.eval_jaxpr(
                closed.jaxpr, closed.consts, *map(values.wrap_key, inputs, specs)
            )
            return [values.unwrap_key(output) for output in outputs]

        with jax.default_device(jax.devices("cpu")[0]):
            if (key := (name, *(x.shape for x in arrays))) not in self._jitted:
                trace = procedure.trace_at(arrays)
                self._jitted[key] = jax.jit(functools.partial(run, trace.jaxpr)), trace
            jitted, trace = self._jitted[key]
            outputs: list[Any] = jax.block_until_ready(
                jitted(*(self.state[slot.path] for slot in slots), *arrays)
            )
        count = len(outputs) - len(trace.writes)
        self.state |= zip((slot.path for slot in trace.writes), outputs[count:], strict=True)
        return outputs[:count]


def describe_difference(
    actual: Array, expected: Array, rtol: float | None, atol: float | None, widest: int = 8
) -> str | None:
    """How two arrays of one type differ beyond the tolerances of `verify`, if they do."""
    if jnp.issubdtype(expected.dtype, jnp.inexact):
        if rtol is None:
            rtol = _TOLERANCES[min(jnp.finfo(expected.dtype).dtype.itemsize, widest)]
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            ours, theirs = actual.astype(wide), expected.astype(wide)
            if atol is None:
                sizes = np.abs(theirs[np.isfinite(theirs)])
                atol = rtol * max(1.0, float(np.median(sizes)) if sizes.size else 0.0)
            differs = ~np.isclose(ours, theirs, rtol, atol, equal_nan=True)
            gaps = np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf)
    else:
        differs, gaps = actual != expected, np.abs(actual.astype(float) - expected.astype(float))
    if not differs.any():
        return None
    worst = np.unravel_index(np.argmax(np.where(differs, gaps, -1)), differs.shape)
    return (
        f"{differs.sum()} of {differs.size} elements differ, by up to {gaps[worst]:.3g} at "
        f"{[int(i) for i in worst]}, where IREE has {actual[worst]} and JAX {expected[worst]}."
    )
