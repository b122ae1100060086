"""Compiles kernels for a GPU or for IREE's interpreter, each once for all modules."""

import hashlib
from collections.abc import Mapping, Sequence

from iree.compiler import ir

from iree.jax.compiler.ir import ops
from iree.jax.compiler.machines import Machine, merge_flags
from iree.jax.compiler.plan.steps import KernelSource
from iree.jax.compiler.repairs import doubles, metal, spirv, vmvx
from iree.jax.compiler.toolchain import cache, diagnostics, driver, sources
from iree.jax.errors import CompileError

_FLAGS = "--emit-mlir-bytecode", "--iree-hal-link-executables=false"
# With 64-bit indices, the interpreter can overwrite a register of a branch before it has read it.
_INTERPRETER_FLAGS = ("--iree-vm-target-index-bits=32",)


def digest(machine: Machine, kernel: KernelSource) -> str:
    facts = machine.flags, machine.code_options, machine.lacks_doubles, kernel.code
    return hashlib.sha256(sources.digest() + repr(facts).encode()).hexdigest()


def compile_all(machine: Machine, kernels: Sequence[KernelSource]) -> list[bytes]:
    keys = [digest(machine, kernel) for kernel in kernels]
    found = {key: data for key in keys if (data := cache.get(key))}
    if missing := {key: x for key, x in zip(keys, kernels, strict=True) if key not in found}:
        found |= _compile_or_blame(machine, missing)
    return [found[key] for key in keys]


def _compile_or_blame(machine: Machine, kernels: Mapping[str, KernelSource]) -> dict[str, bytes]:
    """If IREE fails on several, it gets them again in halves, so that the error names one."""
    try:
        compiled = _compile(machine, kernels)
    except CompileError as error:
        listed = list(kernels.items())
        if len(listed) == 1:
            headline, *rest = str(error).split("\n  ")
            error.args = ("\n  ".join([headline, *listed[0][1].lines, *rest]),)
            diagnostics.blame(error, listed[0][1].name)
        elif not diagnostics.was_stopped(error):
            for half in (listed[::2], listed[1::2]):
                _compile_or_blame(machine, dict(half))
        raise
    for key, binary in compiled.items():
        cache.put(key, binary)
    return compiled


def _compile(machine: Machine, kernels: Mapping[str, KernelSource]) -> dict[str, bytes]:
    executables = (
        f"""hal.executable public @iree_jax_{key} {{
            hal.executable.variant public @code target({machine.code_options}) {{ {kernel.code} }}
        }}"""
        for key, kernel in kernels.items()
    )
    module = ir.Module.parse("\n".join(executables))
    ops.run_passes(module, "canonicalize,cse")
    phase = "executable-configurations"
    if machine.is_interpreted:
        vmvx.repair(module)
    if machine.runs_shaders:
        spirv.repair(module)
        module = _run(machine, module, phase, phase := "executable-targets")
        if machine.lacks_doubles:
            doubles.emulate(module)
        spirv.forbid_fast_math(module)
    module, found = _run(machine, module, phase, "hal"), {}
    for binary in ops.find(module.operation, "hal.executable.binary"):
        key = binary.parent.attributes["sym_name"].value.removeprefix("iree_jax_")
        data = bytes(memoryview(binary.attributes["data"]))
        found[key] = metal.with_safe_math(data) if machine.platform.driver == "metal" else data
    return found


def _run(machine: Machine, module: ir.Module, first: str, last: str) -> ir.Module:
    own = *_FLAGS, *driver.MODULE_FLAGS, *_INTERPRETER_FLAGS * machine.is_interpreted
    flags = merge_flags(own, machine.flags, [f"--compile-from={first}", f"--compile-to={last}"])
    return ir.Module.parse(driver.run(driver.bytecode(module), flags, machine.platform.name))
