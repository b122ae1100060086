"""`export`."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from iree.jax.compiler.targets import Target
from iree.jax.errors import SignatureError
from iree.jax.program import build, program, symbols, tracing, values, variants
from iree.jax.program.artifact import Artifact
from iree.jax.program.program import Program

Function = TypeVar("Function", bound=Callable[..., Any])


def showing_options(function: Function) -> Function:
    """Has `help` and `inspect` show the options that come among the keyword examples.

    They are no parameters, since a keyword of that name may be the exported function's own.
    """
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    options = (keyword(name, default=None) for name in ("sizes", "activation_dtype"))
    vars(function)["__signature__"] = signature.replace(parameters=[*named, *options, rest])
    return function


@showing_options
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
        weight_dtype: How the immutable weights of matmuls and convolutions are stored:
            "float32", "float16", "bfloat16", "int8" or "int4". By default the arithmetic stays
            float32.
        static_argnums: As for `jax.jit`.
        static_argnames: As for `jax.jit`.
        **example_kwargs: Examples of the function's keyword arguments, and two more options,
            unless the function takes an argument of the same name. `sizes=[{"n": 4}, {"n": 33}]`
            compiles a variant for each of these values of the symbolic sizes. With integer weights,
            `activation_dtype="int8"` quantises each matmul's input, and sums in integers.
    """
    activations = take_activation_dtype(what, example_args, example_kwargs, static_argnames)
    options = build.options(target, weights, weight_dtype, activations)
    traced = trace(what, example_args, example_kwargs, static_argnums, static_argnames)
    return build.build(traced, options)


def trace(
    what: Any,
    example_args: Sequence[Any],
    example_kwargs: Mapping[str, Any],
    static_argnums: int | Iterable[int],
    static_argnames: str | Iterable[str],
) -> tracing.Traced:
    example_kwargs, sizes = split_sizes(what, example_args, example_kwargs)
    if program.is_program(what):
        if example_args or example_kwargs or static_argnums != () or static_argnames != ():
            extra = f" There is no option {next(iter(example_kwargs))!r}." if example_kwargs else ""
            raise SignatureError(
                f"export(): a Program declares its arguments itself, and takes no examples.{extra}"
            )
        return program.trace(what, sizes)
    if not callable(what):
        raise SignatureError(f"export() needs a function or a Program, not {type(what).__name__}.")
    numbers = (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums)
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    return tracing.trace_function(what, example_args, example_kwargs, numbers, names, sizes)


def split_sizes(
    what: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Mapping[str, Any], variants.Listing]:
    """The keywords that are examples, and the option `sizes`."""
    if "sizes" not in kwargs or (not program.is_program(what) and _takes_sizes(what, args, kwargs)):
        return kwargs, ()
    return {k: x for k, x in kwargs.items() if k != "sizes"}, variants.checked(kwargs["sizes"])


def take_activation_dtype(
    what: Any, args: Sequence[Any], kwargs: dict[str, Any], static_argnames: str | Iterable[str]
) -> Any:
    """Removes that option from the keywords, unless it is the function's own argument."""
    name = "activation_dtype"
    if name in kwargs and not program.is_program(what):
        is_own = _takes(name, what, args)
        if is_own is None:
            # An example of its own would be an array, or else static.
            static = (static_argnames,) if isinstance(static_argnames, str) else static_argnames
            is_own = name in static or not isinstance(kwargs[name], str | type | np.dtype | None)
        if is_own:
            return None
    return kwargs.pop(name, None)


def _takes(name: str, function: Any, args: Sequence[Any]) -> bool | None:
    """Whether a function still wants this argument. None if it takes any keyword."""
    try:
        declared = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return None
    if name in declared:
        return name not in tracing.positional_names(function, len(args))[: len(args)]
    return None if any(x.kind == x.VAR_KEYWORD for x in declared.values()) else False


def _takes_sizes(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if (is_own := _takes("sizes", function, args)) is not None:
        return is_own
    # Any keyword might be its own. Without symbolic sizes this one cannot be ours.
    leaves = jax.tree.leaves((args, dict(kwargs)))
    is_symbolic = symbols.names_in([x for x in leaves if isinstance(x, values.ABSTRACT)])
    return not (is_symbolic and variants.is_listing(kwargs["sizes"]))
