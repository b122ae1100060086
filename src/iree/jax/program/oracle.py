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
State = dict[str, Any]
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

    of_result = functools.partial(stored, _MOST_OF_A_RESULT)
    of_global = functools.partial(stored, _MOST_OF_A_GLOBAL)
    return list(answered(traced, questions, of_result, of_global, measures_noise=True))


def answered(
    traced: Traced,
    questions: Sequence[Question],
    of_result: Judge,
    of_global: Judge,
    measures_noise: bool,
) -> Iterator[Call]:
    oracle = _Oracle(traced)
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
            noises = oracle.noise(name, arrays) if measures_noise else [None] * len(results)
            answers = list(map(of_result, results, noises))
        state = {
            path: of_global(np.asarray(oracle.state[path]), oracle.noise_of(path))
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
        self.state: State = {path: global_.data for path, global_ in traced.declared.items()}
        # In these, a global that has been written is a pair with its shadow.
        self._noisy_states = [dict(self.state) for _ in range(_NOISY_RUNS)]

    def call(self, name: str, arrays: Sequence[Array]) -> list[Any]:
        return self._run(name, arrays, self.state, None)

    def noise(self, name: str, arrays: Sequence[Array]) -> list[Array]:
        """Makes a call again with more rounding, and tells how far that moves each element."""
        states = enumerate(self._noisy_states)
        runs = [self._run(name, arrays, state, np.uint32(seed)) for seed, state in states]
        return list(map(_spread, zip(*runs, strict=True)))

    def noise_of(self, path: str) -> Array | None:
        """That of a global, if the noisy runs have written it."""
        pairs = [state[path] for state in self._noisy_states]
        return _spread(pairs) if isinstance(pairs[0], rounding.Pair) else None

    def _run(self, name: str, arrays: Sequence[Array], state: State, seed: Any) -> list[Any]:
        """Updates `state`. With a seed, it is a noisy run, which gives pairs."""
        procedure, slots = self._traced.procedures[name], self._traced.layout.slots
        specs = [slot.spec for slot in slots] + procedure.signature.inputs

        def run(closed: Any, consts: list[Any], inputs: list[Any], seed: Any) -> Any:
            wrapped = [
                jax.tree.map(functools.partial(values.wrap_key, spec=spec), x)
                for x, spec in zip(inputs, specs, strict=True)
            ]
            if seed is None:
                outputs = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *wrapped)
            else:
                outputs = rounding.evaluate(closed, consts, wrapped, seed)
            return jax.tree.map(values.unwrap_key, outputs)

        with jax.default_device(jax.devices("cpu")[0]):
            if (key := (name, *(x.shape for x in arrays))) not in self._jitted:
                trace = procedure.trace_at(arrays)
                self._jitted[key] = jax.jit(functools.partial(run, trace.jaxpr)), trace
            jitted, trace = self._jitted[key]
            inputs = [*(state[slot.path] for slot in slots), *arrays]
            # As arguments, the weights are not folded into each of the noisy operations.
            consts = [] if seed is None else list(trace.jaxpr.consts)
            outputs: list[Any] = jax.block_until_ready(jitted(consts, inputs, seed))
        count = len(outputs) - len(trace.writes)
        state |= zip((slot.path for slot in trace.writes), outputs[count:], strict=True)
        return outputs[:count]


def _spread(pairs: Sequence[rounding.Pair]) -> Array:
    """The furthest that each element's shadows are from it, where they are finite."""
    with np.errstate(all="ignore"):
        gaps = (np.abs(np.subtract(*(widened(np.asarray(x)) for x in pair))) for pair in pairs)
        finite = (np.nan_to_num(gap, posinf=0) for gap in gaps)
        return np.asarray(functools.reduce(np.maximum, finite))
