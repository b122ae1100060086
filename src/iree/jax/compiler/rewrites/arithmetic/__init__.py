"""Gives the arithmetic of kernels its meaning, on the targets where it would lose it.

These rewrites work on IREE's own IR, between two runs of the compiler. There an operation looks
the same whether it is elementwise, in a reduction or in a kernel of ours, and at any shape.
"""

import dataclasses

from iree.compiler import ir

from iree.jax.compiler import driver
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.rewrites.arithmetic import phases, spirv, vmvx, wasm


def before_compiling(module: ir.Module, machine: Machine) -> ir.Module:
    """The module that a C library and a `.vmfb` are both compiled from."""
    if not (machine.is_wasm and wasm.needs_repair(module)):
        return module
    lowered, _ = phases.compile_to("input", module, machine)
    wasm.repair(lowered)
    return lowered


def compile_module(module: ir.Module, machine: Machine) -> driver.Compiled:
    """`driver.compile_module`, which stops wherever the machine's kernels need a repair."""
    module = before_compiling(module, machine)
    repairs: dict[str, phases.Repair] = {}
    if machine.runs_shaders:
        repairs = {"executable-sources": spirv.repair, "executable-targets": spirv.forbid_fast_math}
    elif machine.platform.name == "vmvx":
        repairs = {"executable-sources": vmvx.repair}
    kernel_lines: dict[str, list[str]] = {}
    for phase, repair in repairs.items():
        module, lines = phases.compile_to(phase, module, machine)
        repair(module)
        machine = phases.with_flags(machine, f"--compile-from={phase}")
        kernel_lines = kernel_lines or lines
    compiled = driver.compile_module(module, machine)
    return dataclasses.replace(compiled, kernel_lines=kernel_lines or compiled.kernel_lines)
