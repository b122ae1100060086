"""Chooses calls of a traced program, and has JAX answer them."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from iree.jax.errors import OptionError, SignatureError
from iree.jax.format import samples
from iree.jax.format.answers import Answer, Call, is_exact, widened
from iree.jax.format.arrays import Array
from iree.jax.program import rounding, values
from iree.jax.program.procedures import Trace
from iree.jax.program.tracing import Traced
from iree.jax.runtime import arguments

# A procedure and its flat arguments.
Question = tuple[str, list[Array]]
# Makes an answer of JAX's array, and of its noise if that is known.
Judge = Callable[[Array, Array | None], Answer]

# By the bytes of a real number.
_TOLERANCES = {1: 0.25, 2: 2e-2, 4: 1e-4, 8: 1e-9}
# What rounding the weights may add to a result, over its largest element.
_WEIGHT_ERRORS = {"float16": 2e-2, "bfloat16": 2e-2, "int8": 5e-2, "int4": 0.3}
# A result's noise is the most that it moves in so many runs, and it may be off by a few times that.
_NOISY_RUNS, _NOISE_MARGIN = 4, 4
# A self-test keeps about so many elements of a result, and of an array of the state.
_MOST_OF_A_RESULT, _MOST_OF_A_GLOBAL = 2**14, 2**8


def answer(
    expected: Array,
    rtol: float | None,
    atol: float | None,
    widest: int = 8,
    noise: Array | None = None,
) -> Answer:
    """With the tolerances of `verify`, for numbers of at most `widest` bytes.

    `noise` is how far rounding was seen to move each element.
    """
    if is_exact(expected):
        return Answer(expected)
    info = jnp.finfo(expected.dtype)
    usual = _TOLERANCES[info.dtype.itemsize]
    if rtol is None:
        rtol = _TOLERANCES[min(info.dtype.itemsize, widest)]
    if atol is None:
        sizes = _finite_sizes(expected)
        typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
        # Numbers below the normal ones have fewer bits, and a CPU may take them for zero.
        least = info.tiny if info.maxexp >= 128 else info.smallest_subnormal
        atol = max(rtol * typical, float(least) * (rtol > 0))
        if noise is not None:
            room = noise * _NOISE_MARGIN * rtol / usual
            # The noise of a large element, which `rtol` covers, says nothing of the small ones.
            uncovered = room > rtol * np.abs(widened(expected))
            atol = max(atol, float(room.max(initial=0, where=uncovered)))
    return Answer(expected, rtol, atol)


def _finite_sizes(array: Array) -> Array:
    with np.errstate(all="ignore"):
        sizes = np.abs(widened(array))
    finite: Array = sizes[np.isfinite(sizes)]
    return finite


def self_test(
    traced: Traced,
    option: Any,
    examples: tuple[Sequence[Any], Mapping[str, Any]],
    weight_dtype: np.dtype[Any],
) -> list[Call]:
    """The calls to store for the export option of that name."""
    if option is None or option is False:
        return []
    if isinstance(option, list):
        questions = listed(traced, option, "self_test")
    elif option is not True:
        raise OptionError(f"self_test is {option!r:.60}, expected True or a list of calls.")
    else:
        questions = from_examples(traced, *examples)
        # The second round's results depend on the state that the first has left.
        questions *= 2 if traced.state_specs else 1

    def stored(most: int, expected: Array, noise: Array | None) -> Answer:
        _, rtol, atol, _ = answer(expected, None, None, noise=noise)
        if error := not is_exact(expected) and _WEIGHT_ERRORS.get(weight_dtype.name):
            atol = max(atol, error * float(_finite_sizes(expected).max(initial=0)))
        # An odd step does not stay in one column.
        step = math.ceil(expected.size / most) | 1
        return Answer(expected.ravel()[::step].copy() if step > 1 else expected, rtol, atol, step)

    judges = (functools.partial(stored, n) for n in (_MOST_OF_A_RESULT, _MOST_OF_A_GLOBAL))
    return list(answered(traced, questions, next(judges), next(judges), measures_noise=True))


def answered(
    traced: Traced,
    questions: Sequence[Question],
    of_result: Judge,
    of_global: Judge,
    measures_noise: bool,
) -> Iterator[Call]:
    oracle = _Oracle(traced)
    meter = _NoiseMeter(traced) if measures_noise else None
    for name, arrays in questions:
        answers: list[Answer] | str
        try:
            results = list(map(np.asarray, oracle.call(name, arrays)))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "EquinoxRuntimeError" not in str(error):
                raise
            # Without the traceback, whose paths are this machine's.
            answers = str(error).rpartition("EquinoxRuntimeError")[2]
        else:
            noises = meter.call(name, arrays) if meter else [None] * len(results)
            answers = list(map(of_result, results, noises))
        state = {
            path: of_global(
                np.asarray(oracle.state[path]), meter.of_global(path) if meter else None
            )
            for path in traced.state_specs
        }
        yield Call(name, arrays, answers, state)


def from_examples(traced: Traced, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Question]:
    """A function's own examples if they are arrays, or else random calls of each procedure."""
    is_abstract = any(isinstance(x, values.ABSTRACT) for x in jax.tree.leaves((args, kwargs)))
    if traced.is_function and not is_abstract:
        return [("main", arguments.flatten_call(traced.procedures["main"].signature, args, kwargs))]
    return [
        (name, samples.sample(function, seed=seed))
        for name, procedure in traced.procedures.items()
        for function in procedure.signature.functions
        for seed in range(3 if function.symbolic_sizes else 1)
    ]


def listed(traced: Traced, given: Sequence[Any], taker: str) -> list[Question]:
    calls = [(call,) if isinstance(call, str) else call for call in given]
    for call in calls or [None]:
        if not (
            isinstance(call, tuple)
            and call
            and isinstance(call[0], str)
            and call[0] in traced.procedures
        ):
            raise SignatureError(
                f"{taker} takes calls, each as ('procedure', *arguments). "
                f"The procedures are: {', '.join(traced.procedures)}."
            )
    return [
        (name, arguments.flatten_call(traced.procedures[name].signature, args, {}))
        for name, *args in calls
    ]


class _Oracle:
    """The traced program on XLA's CPU backend, with flat arrays in and out as in a module."""

    def __init__(self, traced: Traced) -> None:
        self._traced = traced
        self._jitted: dict[tuple[object, ...], tuple[Callable[..., Any], Trace]] = {}
        self.state = {path: global_.data for path, global_ in traced.declared.items()}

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


class _NoiseMeter:
    """Makes an oracle's calls with more rounding, and tells how far that moves each element."""

    def __init__(self, traced: Traced) -> None:
        self._traced = traced
        self._jitted: dict[tuple[object, ...], tuple[Callable[..., Any], Trace]] = {}
        first = {path: rounding.Pair(*[g.data] * 2) for path, g in traced.declared.items()}
        self._states = [dict(first) for _ in range(_NOISY_RUNS)]

    def call(self, name: str, arrays: Sequence[Array]) -> list[Array]:
        procedure, slots = self._traced.procedures[name], self._traced.layout.slots
        specs = [slot.spec for slot in slots] + procedure.signature.inputs

        def run(closed: Any, consts: Any, inputs: list[rounding.Pair], seed: Any) -> Any:
            wrapped = [
                rounding.Pair(*(values.wrap_key(x, spec) for x in pair))
                for pair, spec in zip(inputs, specs, strict=True)
            ]
            outputs = rounding.evaluate(closed, consts, wrapped, seed)
            return jax.tree.map(values.unwrap_key, outputs)

        with jax.default_device(jax.devices("cpu")[0]):
            if (key := (name, *(x.shape for x in arrays))) not in self._jitted:
                trace = procedure.trace_at(arrays)
                self._jitted[key] = jax.jit(functools.partial(run, trace.jaxpr)), trace
            (jitted, trace), runs = self._jitted[key], []
            for number, state in enumerate(self._states):
                inputs = [state[slot.path] for slot in slots] + list(
                    map(rounding.Pair, arrays, arrays)
                )
                outputs = jitted(list(trace.jaxpr.consts), inputs, np.uint32(number * 0x3C6EF372))
                count = len(outputs) - len(trace.writes)
                state |= zip((slot.path for slot in trace.writes), outputs[count:], strict=True)
                runs.append(outputs[:count])
        return list(map(_spread, zip(*runs, strict=True)))

    def of_global(self, path: str) -> Array:
        return _spread([state[path] for state in self._states])


def _spread(pairs: Sequence[rounding.Pair]) -> Array:
    """The furthest that each element's shadows are from it, where they are finite."""
    with np.errstate(all="ignore"):
        gaps = (np.abs(np.subtract(*(widened(np.asarray(x)) for x in pair))) for pair in pairs)
        finite = (np.nan_to_num(gap, posinf=0) for gap in gaps)
        return np.asarray(functools.reduce(np.maximum, finite))
