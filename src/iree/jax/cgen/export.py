"""`export_c`."""

import dataclasses
import sys
from collections.abc import Callable, Iterable
from typing import Any

from iree.jax.cgen import files, hooks, interface, levels, names, self_tests
from iree.jax.cgen.files import CLibrary
from iree.jax.cgen.source import Contents
from iree.jax.compiler import pipeline
from iree.jax.compiler.machines import C_DRIVER, Machine
from iree.jax.compiler.targets import KINDS, Target
from iree.jax.compiler.toolchain import library
from iree.jax.compiler.unit import Unit
from iree.jax.errors import CompileError, OptionError
from iree.jax.format.callbacks import Print
from iree.jax.format.files import StrPath
from iree.jax.program import build, oracle
from iree.jax.program.export import showing_options, take_options, trace
from iree.jax.program.program import Program

# C compilers are slow at large arrays.
_EMBEDDING_LIMIT = 2**20


@showing_options
def export_c(
    what: Callable[..., Any] | Program | type[Program],
    /,
    *example_args: Any,
    path: StrPath,
    target: str | Target = "host",
    weights: build.WeightStorage = "auto",
    weight_dtype: Any = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    **example_kwargs: Any,
) -> CLibrary:
    """Writes what `export` would compile as a C library, which needs only libc and libm.

    Args:
        path: "out/model" gives `model.h`, `model.c`, `model_kernels.o` and `model.cmake` in `out`,
            and functions named `model_...`.
        target: One with a CPU.
        weights: "embedded" in the C file, "external" in `model.weights`, or "auto": external above
            1 MiB, except on a microcontroller.

    The other arguments are those of `export`. With `self_test`, there is a `model_self_test`.
    """
    extra = take_options(what, example_args, example_kwargs, static_argnames)
    base = files.base_of(path)
    target = target if isinstance(target, Target) else Target(target)
    if not KINDS[target.name].cpu:
        raise OptionError(f"A C library needs a CPU target, not {target.name}.")
    target = library.for_system_linker(target)
    options = build.options(target, weights, weight_dtype, extra.activation_dtype)
    machine = options.levels[-1]
    traced = trace(what, example_args, example_kwargs, static_argnums, static_argnames, extra.sizes)
    signatures = [procedure.signature for procedure in traced.procedures.values()]
    if machine.is_bare_metal and (dynamic := [x.name for x in signatures if x.symbolic_sizes]):
        raise CompileError(
            f"{dynamic[0]}() has dynamic sizes, and {machine.platform.name} has no heap for them. "
            "Give it static shapes."
        )
    examples = example_args, example_kwargs
    calls = oracle.self_test(traced, extra.self_test, examples, options.weight_dtype)

    name = names.library(base.name)
    imports = traced.imports.declared
    scope = interface.library_scope(name, bool(calls), any(isinstance(x, Print) for x in imports))
    functions, pointers = interface.functions(signatures, scope), hooks.hooks(imports, scope)
    translator = levels.Translator(name, functions, pointers)
    packed: dict[Any, Any] = {}

    def link(machine: Machine) -> Unit:
        linker = build.link(traced, name)
        return Unit(
            linker.module,
            linker.globals,
            machine,
            weight_dtype=options.weight_dtype,
            activation_dtype=options.activation_dtype,
            packed=packed,
        )

    built = [pipeline.build(link, translator.level, _without_runtime(x)) for x in options.levels]
    test = self_tests.write(calls, functions, translator.weights) if calls else None
    limit = sys.maxsize if machine.is_bare_metal else _EMBEDDING_LIMIT
    is_external = build.is_external(weights, translator.weights.size, limit)
    members = [*translator.members.names.values()]
    docstrings = [procedure.docstring for procedure in traced.procedures.values()]
    contents = Contents(functions, docstrings, pointers, built, members, translator.weights, test)
    return files.write(base, contents, is_external)


def _without_runtime(machine: Machine) -> Machine:
    platform = dataclasses.replace(machine.platform, driver=C_DRIVER)
    return dataclasses.replace(machine, platform=platform)
