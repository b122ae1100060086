"""Stops iree-compile after one of its phases, and reads back what it has made."""

import dataclasses
import functools
from collections.abc import Callable

from iree.compiler import ir

from iree.jax.compiler import driver, ops, origins
from iree.jax.compiler.machines import Machine, merge_flags

Repair = Callable[[ir.Module], None]


def compile_to(
    phase: str, module: ir.Module, machine: Machine
) -> tuple[ir.Module, dict[str, list[str]]]:
    """The IR after `phase`, still with JAX's locations, and each kernel's lines of Python."""
    locations = [op.location for op in ops.find(module.operation)]

    @functools.cache
    def original(numbered: ir.Location) -> ir.Location:
        numbers = origins.numbers_in(str(numbered))
        return locations[numbers[0]] if numbers else numbered

    stopping = with_flags(machine, f"--compile-to={phase}", "--emit-mlir-bytecode")
    compiled = driver.compile_module(module, stopping)
    lowered = ir.Module.parse(compiled.data)
    for op in ops.find(lowered.operation):
        op.location = original(op.location)
    # A kernel's own locations are now those of the file that its source was dumped to.
    symbols = ir.SymbolTable(lowered.operation)
    for dispatch in ops.find(lowered.operation, "stream.cmd.dispatch"):
        for op in ops.find(symbols[dispatch.attributes["entry_points"][0].value[0]].operation):
            op.location = dispatch.location
    return lowered, compiled.kernel_lines


def with_flags(machine: Machine, *flags: str) -> Machine:
    return dataclasses.replace(machine, flags=tuple(merge_flags(machine.flags, flags)))
