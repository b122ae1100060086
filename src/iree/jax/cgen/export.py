"""`export_c`."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from iree.compiler import ir

from iree.jax.cgen import files, interface, memory, names, reading, self_tests
from iree.jax.cgen.files import CLibrary
from iree.jax.cgen.interface import Function
from iree.jax.cgen.source import Contents, Level
from iree.jax.cgen.weights import Weights
from iree.jax.compiler import pipeline
from iree.jax.compiler.targets import Target
from iree.jax.compiler.toolchain import library
from iree.jax.compiler.toolchain.machines import Machine
from iree.jax.compiler.unit import Unit
from iree.jax.errors import CompileError, OptionError
from iree.jax.format.files import StrPath
from iree.jax.program import build, oracle
from iree.jax.program.export import showing_options, take_options, trace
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
            1 MiB, except on a microcontroller.

    The other arguments are those of `export`. With `self_test`, there is a `model_self_test`.
    """
    extra = take_options(what, example_args, example_kwargs, static_argnames)
    base = files.base_of(path)
    options = build.options(target, weights, weight_dtype, extra.activation_dtype)
    machine = options.levels[-1]
    if not machine.has_vectors:
        raise OptionError(f"A C library needs a CPU target, not {machine.platform.name}.")
    if (version := library.abi_version()) != _ABI_VERSION:
        raise CompileError(
            f"This IREE's kernels have version {version} of its executable ABI, and iree-jax can "
            f"call only version {_ABI_VERSION} from C."
        )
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
    functions = interface.functions(name, signatures, has_self_test=bool(calls))
    translator = _Translator(traced, name, functions, options)
    levels = [translator.level(machine) for machine in options.levels]
    test = self_tests.write(calls, functions, translator.weights) if calls else None
    limit = sys.maxsize if machine.is_bare_metal else _EMBEDDING_LIMIT
    is_external = build.is_external(weights, translator.weights.size, limit)
    return files.write(base, Contents(functions, levels, translator.weights, test), is_external)


class _Translator:
    """Compiles one program for several machines, which share its weights."""

    def __init__(
        self, traced: Traced, name: str, functions: Sequence[Function], options: build.Options
    ) -> None:
        self._traced, self._name, self._functions = traced, name, functions
        self._dtypes = options.weight_dtype, options.activation_dtype
        self._packed: dict[Any, Any] = {}
        self._globals = names.Scope("global_")
        self.weights = Weights()

    def level(self, machine: Machine) -> Level:
        platform = dataclasses.replace(machine.platform, driver=library.DRIVER)
        machine = dataclasses.replace(machine, platform=platform)
        return pipeline.build(self._link, self._finish, machine)

    def _link(self, machine: Machine) -> Unit:
        linker, storage = build.link(self._traced, self._name), self.weights.placeholder
        parts = linker.module, linker.globals, machine
        return Unit(*parts, lambda _: storage, *self._dtypes, self._packed)

    def _finish(self, unit: Unit) -> Level:
        assert unit.machine
        compiled = library.compile_library(unit, pipeline.repairs(unit))
        in_place = {p.signature.name for p in self._traced.code if unit.in_place & set(p.writes)}
        module = ir.Module.parse(compiled.schedule)
        schedule = reading.read(module, self._functions, in_place, self.weights, self._globals)
        return Level(unit.machine, compiled, schedule, memory.plan(schedule))
