"""`export`."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from iree.jax.compiler.targets import Target
from iree.jax.errors import SignatureError
from iree.jax.program import build, members, oracle, program, symbols, tracing, values, variants
from iree.jax.program.artifact import Artifact
from iree.jax.program.program import Program

Function = TypeVar("Function", bound=Callable[..., Any])


class KeywordOptions(NamedTuple):
    """The options that come among the keyword examples."""

    sizes: variants.Listing
    activation_dtype: Any
    self_test: Any


def showing_options(function: Function) -> Function:
    """Has `help` and `inspect` show the `KeywordOptions`.

    They are no parameters, since a keyword of that name may be the exported function's own.
    """
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    options = (keyword(name, default=None) for name in KeywordOptions._fields)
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
        **example_kwargs: Examples of the function's keyword arguments, and three more options,
            unless the function takes an argument of the same name. `sizes=[{"n": 4}, {"n": 33}]`
            compiles a variant for each of these values of the symbolic sizes. With integer weights,
            `activation_dtype="int8"` quantises each matmul's input, and sums in integers.
            `self_test=True` stores calls and JAX's answers for `iree.jax.self_test`. A list of
            calls, each as `("procedure", *arguments)`, chooses them.
    """
    extra = take_options(what, example_args, example_kwargs, static_argnames)
    options = build.options(target, weights, weight_dtype, extra.activation_dtype)
    traced = trace(what, example_args, example_kwargs, static_argnums, static_argnames, extra.sizes)
    examples = example_args, example_kwargs
    calls = oracle.self_test(traced, extra.self_test, examples, options.weight_dtype)
    return build.build(traced, options, calls)


def trace(
    what: Any,
    example_args: Sequence[Any],
    example_kwargs: Mapping[str, Any],
    static_argnums: int | Iterable[int],
    static_argnames: str | Iterable[str],
    sizes: variants.Listing,
) -> tracing.Traced:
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


def take_options(
    what: Any, args: Sequence[Any], kwargs: dict[str, Any], static_argnames: str | Iterable[str]
) -> KeywordOptions:
    """Removes them from the keywords, but for those that are the function's own arguments."""
    static = (static_argnames,) if isinstance(static_argnames, str) else static_argnames

    def is_ours(name: str) -> bool:
        if program.is_program(what):
            return True
        if (is_own := _takes(name, what, args)) is not None:
            return not is_own
        return name not in static and _looks_like_option(name, args, kwargs)

    taken = {x: kwargs.pop(x) for x in KeywordOptions._fields if x in kwargs and is_ours(x)}
    sizes = variants.checked(taken["sizes"]) if "sizes" in taken else ()
    return KeywordOptions(sizes, taken.get("activation_dtype"), taken.get("self_test"))


def _takes(name: str, function: Any, args: Sequence[Any]) -> bool | None:
    """Whether a function still wants this argument. None if it takes any keyword."""
    try:
        declared = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return None
    if name in declared:
        return name not in members.positional_names(function, len(args))[: len(args)]
    return None if any(x.kind == x.VAR_KEYWORD for x in declared.values()) else False


def _looks_like_option(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """For a function that takes any keyword, whose example would be an array."""
    value = kwargs[name]
    if name == "activation_dtype":
        return isinstance(value, str | type | np.dtype | None)
    if name == "self_test":
        first = jax.tree.leaves(value)[:1]
        return isinstance(value, bool | None) or any(isinstance(x, str) for x in first)
    leaves = jax.tree.leaves((args, dict(kwargs)))
    is_symbolic = symbols.names_in([x for x in leaves if isinstance(x, values.ABSTRACT)])
    return bool(is_symbolic) and variants.is_listing(value)
