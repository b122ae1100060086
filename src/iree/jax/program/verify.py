"""Runs a program in JAX and on IREE, side by side."""

from collections.abc import Iterable
from typing import Any

from iree.jax.compiler.targets import Target
from iree.jax.format.answers import Answer, Report
from iree.jax.format.arrays import Array
from iree.jax.program import artifact, build, export, oracle, program
from iree.jax.runtime.replay import replay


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
    16 or 8 bits, and at least 2e-2 with a `weight_dtype`. `atol` is `rtol` times the median
    absolute value of the array's non-zero elements, or if that is more, a few times what rounding
    can move an element by. So the verdict does not depend on the scale of the results.
    """
    extra = export.take_options(what, args, kwargs, static_argnames)
    options = build.options(target, weights, weight_dtype, extra.activation_dtype)
    examples, listed = ((), args) if program.is_program(what) else (args, ())
    traced = export.trace(what, examples, kwargs, static_argnums, static_argnames, extra.sizes)
    if listed:
        is_one_list = len(listed) == 1 and isinstance(listed[0], list)
        calls = listed[0] if is_one_list else listed
        questions = oracle.listed(traced, calls, "verify(): a Program")
    else:
        questions = oracle.from_examples(traced, examples, kwargs)
    # Weights of half the size make every result that coarse.
    widest = 2 if options.weight_dtype.itemsize < 4 else 8

    def judge(expected: Array, noise: Array | None) -> Answer:
        return oracle.answer(expected, rtol, atol, widest, noise)

    def compare(measures_noise: bool) -> Report:
        calls = oracle.answered(traced, questions, judge, judge, measures_noise)
        return replay(artifact.start(built), calls, len(questions))

    built = build.build(traced, options)
    report = compare(measures_noise=False)
    # Noise only widens the tolerances, and takes another compile to measure.
    return report if report.ok or atol is not None else compare(measures_noise=True)
