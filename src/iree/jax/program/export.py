"""`export`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from iree.jax.compiler.targets import Target
from iree.jax.errors import SignatureError
from iree.jax.program import build, program, tracing
from iree.jax.program.artifact import Artifact
from iree.jax.program.program import Program


def export(
    what: Callable[..., Any] | Program | type[Program],
    /,
    *example_args: Any,
    target: str | Target = "host",
    weights: build.WeightStorage = "auto",
    weight_dtype: Any = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    **example_kwargs: Any,
) -> Artifact:
    """Compiles a function, a Program class, or a Program instance with its present state.

    Args:
        what: A function becomes a module with one procedure, `main`. The arrays that it closes
            over are its weights.
        *example_args: For a function, pytrees of arrays, numbers or `jax.ShapeDtypeStruct`.
        target: The machine to compile for: one of `targets()`, or a `Target`.
        weights: "embedded" in the module, "external" in a file beside it, or "auto": external
            above 16 MiB.
        weight_dtype: How the immutable weights of products and convolutions are stored:
            "float32", "float16", "bfloat16" or "int8". The arithmetic stays float32.
        static_argnums: As for `jax.jit`.
        static_argnames: As for `jax.jit`.
        **example_kwargs: Examples of the function's keyword arguments.
    """
    options = build.options(target, weights, weight_dtype)
    traced = trace(what, example_args, example_kwargs, static_argnums, static_argnames)
    return build.build(traced, options)


def trace(
    what: Any,
    example_args: Sequence[Any],
    example_kwargs: Mapping[str, Any],
    static_argnums: int | Iterable[int],
    static_argnames: str | Iterable[str],
) -> tracing.Traced:
    if program.is_program(what):
        if example_args or example_kwargs or static_argnums != () or static_argnames != ():
            extra = f" There is no option {next(iter(example_kwargs))!r}." if example_kwargs else ""
            raise SignatureError(
                f"export(): a Program declares its arguments itself, and takes no examples.{extra}"
            )
        return program.trace(what)
    if not callable(what):
        raise SignatureError(f"export() needs a function or a Program, not {type(what).__name__}.")
    numbers = (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums)
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    return tracing.trace_function(what, example_args, example_kwargs, numbers, names)
