"""`export_c`."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from iree.compiler import ir

from iree.jax.cgen import files, interface, memory, names, reading
from iree.jax.cgen.files import CLibrary, Contents
from iree.jax.cgen.weights import Weights
from iree.jax.compiler import pipeline
from iree.jax.compiler.targets import Target
from iree.jax.compiler.toolchain import library
from iree.jax.compiler.toolchain.machines import Machine
from iree.jax.compiler.unit import Unit
from iree.jax.errors import CompileError, OptionError
from iree.jax.format.files import StrPath
from iree.jax.program import build
from iree.jax.program.export import showing_options, take_activation_dtype, trace
from iree.jax.program.program import Program
from iree.jax.program.tracing import Traced

# C compilers are slow at large arrays.
_EMBEDDING_LIMIT = 2**20
# Of templates/abi.c.
_ABI_VERSION = 6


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
            1 MiB.

    The other arguments are those of `export`.
    """
    activations = take_activation_dtype(what, example_args, example_kwargs, static_argnames)
    base, options = files.base_of(path), build.options(target, weights, weight_dtype, activations)
    if not options.machine.has_vectors:
        raise OptionError(f"A C library needs a CPU target, not {options.machine.platform.name}.")
    if (version := library.abi_version()) != _ABI_VERSION:
        raise CompileError(
            f"This IREE's kernels have version {version} of its executable ABI, and iree-jax can "
            f"call only version {_ABI_VERSION} from C."
        )
    # None of IREE's workers will run it.
    platform = dataclasses.replace(options.machine.platform, driver="local-sync")
    machine = dataclasses.replace(options.machine, platform=platform)

    traced = trace(what, example_args, example_kwargs, static_argnums, static_argnames)
    contents = _translate(traced, names.library(base.name), options, machine)
    is_external = build.is_external(weights, contents.weights.size, _EMBEDDING_LIMIT)
    return files.write(base, contents, is_external)


def _translate(traced: Traced, name: str, options: build.Options, machine: Machine) -> Contents:
    functions = interface.functions(name, [p.signature for p in traced.procedures.values()])
    weights = Weights()

    def link(machine: Machine) -> Unit:
        nonlocal weights
        weights, linker = Weights(), build.link(traced, name)
        storage = weights.placeholder
        dtypes = options.weight_dtype, options.activation_dtype
        return Unit(linker.module, linker.globals, machine, lambda _: storage, *dtypes)

    def finish(unit: Unit) -> Contents:
        assert unit.machine
        compiled = library.compile_library(unit, pipeline.repairs(unit))
        in_place = {p.signature.name for p in traced.code if unit.in_place & set(p.writes)}
        schedule = reading.read(ir.Module.parse(compiled.schedule), functions, in_place, weights)
        return Contents(unit.machine, functions, compiled, schedule, memory.plan(schedule), weights)

    return pipeline.build(link, finish, machine)
