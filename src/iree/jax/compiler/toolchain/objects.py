"""Compiles functions for a CPU into object files, each once for all modules.

We run the few of IREE's passes that our kernels need. One run of iree-compile then makes the
machine code of all that the cache lacks, on all cores.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from iree.compiler import ir

from iree.jax.compiler.ir import messages, ops
from iree.jax.compiler.machines import Machine, merge_flags
from iree.jax.compiler.repairs import bfloat16, wasm
from iree.jax.compiler.toolchain import cache, diagnostics, driver, sources
from iree.jax.errors import CompileError, first_line
from iree.jax.format import files

_TO_LLVM = """hal.executable(hal.executable.variant(builtin.module(
    llvm.func(
        canonicalize, cse, iree-codegen-math-transform, convert-scf-to-cf,
        iree-convert-unsupported-float-arith),
    iree-convert-to-llvm, reconcile-unrealized-casts,
    llvm.func(iree-codegen-add-fast-math-flags))))"""
_IN_FUNCTIONS = "hal.executable(hal.executable.variant(builtin.module(llvm.func({}))))"
_AS_INTEGERS = "iree-codegen-convert-unsupported-float-to-int-buffers"
FLAGS = (
    *("--compile-from=executable-targets", "--compile-to=hal", "--emit-mlir-bytecode"),
    *("--iree-hal-link-executables=false", "--iree-hal-executable-debug-level=0"),
)
# IREE adds these to each file, for CPUs that lack instructions for them.
_IREES_ROUTINES = (
    *("iree_h2f_ieee", "iree_f2h_ieee", "__gnu_h2f_ieee", "__gnu_f2h_ieee", "fma"),
    *("__extendhfsf2", "__truncsfhf2", "__extendhfdf2", "__truncdfhf2"),
    *("memcpy", "memmove", "memset"),
)


class Source(NamedTuple):
    """The functions of one object file. `label` names them in an error.

    The file defines the function `{library}_library_query`, which lists `exports`. Without a name,
    the library is called after its contents.
    """

    label: str
    functions: str
    exports: str = ""
    library: str = ""


def digest(machine: Machine, source: Source) -> str:
    facts = machine.flags, machine.code_format, machine.code_options, source[1:]
    return hashlib.sha256(sources.digest() + repr(facts).encode()).hexdigest()


def compile_all(machine: Machine, given: Sequence[Source]) -> list[bytes]:
    keys = [digest(machine, source) for source in given]
    found = {key: data for key in keys if (data := cache.get(key))}
    if missing := {key: x for key, x in zip(keys, given, strict=True) if key not in found}:
        found |= _compile(machine, missing)
    return [found[key] for key in keys]


def _compile(machine: Machine, missing: dict[str, Source]) -> dict[str, bytes]:
    with files.temporary_folder() as folder:
        module = ir.Module.create()
        # The longest first, so that no core is left with it at the end.
        for key in sorted(missing, key=lambda key: -len(missing[key].functions)):
            lowered = _lowered(machine, missing[key], key)
            module.body.append(lowered.body.operations[0])
        try:
            flags = [*merge_flags(machine.flags, FLAGS), *_spare_routines(machine)]
            driver.run(driver.bytecode(module), flags, machine.platform.name, folder=folder)
        except CompileError as error:
            unfinished = [key for key in missing if not (folder / f"{key}.o").exists()]
            if len(missing) == 1:
                diagnostics.blame(error, *(source.label for source in missing.values()))
            elif not diagnostics.was_stopped(error):
                # Alone, the one that is to blame raises an error that names it.
                for key in unfinished:
                    _compile(machine, {key: missing[key]})
            raise
        compiled = {key: (folder / f"{key}.o").read_bytes() for key in missing}
    for key, data in compiled.items():
        cache.put(key, data)
    return compiled


def _spare_routines(machine: Machine) -> list[str]:
    """Flags that keep LLVM from optimizing what no kernel calls, which takes it 20 ms a file."""
    is_unused = {"f16c", "fma"} <= machine.features or machine.platform.architecture == "aarch64"
    attributes = ("noinline", "optnone") * is_unused
    return [f"--force-attribute={name}:{x}" for name in _IREES_ROUTINES for x in attributes]


def _lowered(machine: Machine, source: Source, key: str) -> ir.Module:
    output = f'link_static = true, static_library_output = "{key}.o"'
    options = machine.code_options.replace("link_embedded = false, ", "")
    try:
        module = executable(machine, source, key, f"{options}, link_embedded = false, {output}")
        if machine.is_wasm:
            wasm.repair(module)
        if "bf16" in source.functions:
            bfloat16.emulate(module)
            ops.run_passes(module, _IN_FUNCTIONS.format(_AS_INTEGERS))
        ops.run_passes(module, _TO_LLVM)
    except ir.MLIRError as cause:
        said = cause.error_diagnostics[0].message if cause.error_diagnostics else first_line(cause)
        error = messages.refusal(None, f" for target {machine.platform.name}", said[:300])
        diagnostics.blame(error, source.label)
        raise error from None
    return module


def executable(machine: Machine, source: Source, key: str, options: str) -> ir.Module:
    target = f'<"llvm-cpu", "{machine.code_format}", {{{options}}}>'
    return ir.Module.parse(f"""
        hal.executable public @{source.library or f"iree_jax_{key[:16]}"} {{
            hal.executable.variant public @code target({target}) {{
                {source.exports}
                builtin.module {{ {source.functions} }}
            }}
        }}""")
