"""`jit` and `aot`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from iree.jax.compat.backends import target_for
from iree.jax.compiler.targets import Target
from iree.jax.errors import CompileError, OptionError
from iree.jax.program import artifact, build, instance, members
from iree.jax.program.tracing import trace_function


def aot(function: Callable[..., Any], *args: Any, **options: Any) -> bytes:
    """Compiles a function to an IREE module whose `main` takes the leaves of `args`.

    The options are `target_backends` and `extra_args`, as for `iree.compiler.compile_str`.
    """
    chosen = _build_options(**options)
    return artifact.module_bytes(build.build(trace_function(function, args, {}), chosen))


def jit(
    function: Callable[..., Any] | None = None, *, backend: str = "llvmaot", **options: Any
) -> Any:
    """Like `jax.jit`, but runs on IREE. `backend` is "llvmaot", "vmvx" or "vulkan"."""
    target_for(backend)
    chosen = _build_options(**{"target_backends": backend, **options})
    if function is None:
        return functools.partial(jit, backend=backend, **options)
    compiled: dict[object, Callable[..., Any]] = {}

    @functools.wraps(function)
    def jitted(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return function(*args, **kwargs)
        key = structure, tuple(members.like(leaves)), jax.enable_x64.value
        if key not in compiled:
            traced = trace_function(function, args, kwargs)
            if traced.layout.slots:
                raise CompileError(
                    f"jit() cannot share {traced.layout.slots[0].path} with Python. Use export(), "
                    "which makes it the module's state."
                )
            executable = artifact.start(build.build(traced, chosen))
            compiled[key] = functools.partial(
                instance.call, traced.procedures["main"], lambda: executable
            )
        return compiled[key](args, kwargs)

    return jitted


def _build_options(
    target_backends: Sequence[str] = ("llvm-cpu",), extra_args: Sequence[str] = (), **unknown: Any
) -> build.Options:
    if unknown:
        raise OptionError(
            f"There is no option {next(iter(unknown))!r}. Pass compiler flags in extra_args."
        )
    return build.options(Target(target_for(target_backends), flags=extra_args), "embedded")
