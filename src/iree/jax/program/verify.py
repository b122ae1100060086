"""Runs a program in JAX and on IREE, side by side."""

import functools
from collections.abc import Iterable
from typing import Any

from iree.jax.compiler.targets import Target
from iree.jax.format.answers import Report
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
    16 or 8 bits, and at least 2e-2 with a `weight_dtype`. `atol` is `rtol` times the array's median
    absolute value, or times 1 if that is more.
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
    answer = functools.partial(oracle.answer, rtol=rtol, atol=atol, widest=widest)
    executable = artifact.start(build.build(traced, options))
    return replay(executable, oracle.answered(traced, questions, answer, answer), len(questions))
