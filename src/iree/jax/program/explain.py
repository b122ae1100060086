"""`explain`."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from iree.jax.compiler.targets import Target
from iree.jax.program import build
from iree.jax.program.export import showing_options, take_options, trace
from iree.jax.program.program import Program


@showing_options
def explain(
    what: Callable[..., Any] | Program | type[Program],
    /,
    *example_args: Any,
    target: str | Target = "host",
    weights: build.WeightStorage = "auto",
    weight_dtype: Any = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    **example_kwargs: Any,
) -> str:
    """Compiles what `export` would, and returns a text on where its time goes, and why.

    The text lists the kernels with their lines of Python and their estimated times, then what was
    not fused, packed, threaded or kept in a loop, and then the time of each pass. The arguments are
    those of `export`.
    """
    extra = take_options(what, example_args, example_kwargs, static_argnames)
    options = build.options(target, weights, weight_dtype, extra.activation_dtype)
    start = time.perf_counter()
    traced = trace(what, example_args, example_kwargs, static_argnums, static_argnames, extra.sizes)
    return build.explain(traced, options, time.perf_counter() - start)
