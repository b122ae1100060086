"""Compiles a plan for a caller that does the host's work itself, and so needs no module for it.

One module, the launcher, loads the linked kernels of any plan and dispatches their runner.
"""

import hashlib
import importlib.resources
import string
from collections.abc import Callable, Sequence

from iree.jax.compiler.machines import Machine
from iree.jax.compiler.plan.steps import KernelSource
from iree.jax.compiler.toolchain import cache, host_code, objects, progress, sources
from iree.jax.compiler.vm import linking, runner
from iree.jax.format import stops


def module(machine: Machine) -> bytes:
    def compile_() -> bytes:
        text = (importlib.resources.files(__package__) / "launcher.mlir").read_text()
        bindings = ["(%binding : !hal.buffer)[%c0, %whole]"] * (1 + runner.BOUND_WITH_RUN)
        text = string.Template(text).substitute(
            FORMAT=machine.code_format,
            FLAGS_FUNCTION=stops.FLAGS_FUNCTION,
            BINDINGS=", ".join(bindings),
        )
        return host_code.compile_text(text, machine)

    return _cached(compile_, "launcher", sources.digest(), machine.flags)


def executable(machine: Machine, kernels: Sequence[KernelSource], name: str) -> bytes:
    """The runner and the kernels, linked. Call it in an MLIR context. `name` is the program's."""

    def link() -> bytes:
        with progress.showing(f"Compiling {name} for {machine.platform.name}"):
            return linking.link(machine, objects.compile_all(machine, given))

    given = linking.sources(machine, kernels)
    return _cached(link, "executable", *(objects.digest(machine, source) for source in given))


def _cached(make: Callable[[], bytes], *facts: object) -> bytes:
    return cache.get_or_make(hashlib.sha256(repr(facts).encode()).hexdigest(), make)
