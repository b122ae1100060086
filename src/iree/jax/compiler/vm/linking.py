"""Links the runner and a plan's kernels into the one executable that IREE loads."""

import functools
from collections.abc import Sequence

from iree.jax.compiler.kernels import native
from iree.jax.compiler.machines import Machine, merge_flags
from iree.jax.compiler.plan.steps import KernelSource
from iree.jax.compiler.toolchain import driver, lld, objects
from iree.jax.compiler.toolchain.objects import Source
from iree.jax.compiler.vm import runner
from iree.jax.format import files

_QUERY = "iree_hal_executable_library_query"
# What IREE's loader of ELF files needs.
_ELF = (
    *("gnu", "-shared", "-static", "-nostdlib", "--no-undefined", "-znow", "-zrelro"),
    *("--hash-style=sysv", "--build-id=none", "--strip-all", "--version-script=exports"),
    *("--gc-sections", "-znostart-stop-gc"),
)
_WASM = "wasm", "--shared", "--experimental-pic", "--no-entry", "--no-gc-sections"
# LLVM calls these where a CPU has no instruction for them. Each has so many operands.
_ROUTINES = {"ceilf": 1, "floorf": 1, "rintf": 1, "roundf": 1, "fmaf": 3}
_LISTING = f"""
    llvm.mlir.global external @entry() {{section = "{runner.SECTION}"}} : !llvm.ptr {{
        %address = llvm.mlir.addressof {native.NAME} : !llvm.ptr
        llvm.return %address : !llvm.ptr
    }}"""


def sources(machine: Machine, kernels: Sequence[KernelSource]) -> list[Source]:
    return [*(Source(x.name, x.code + _LISTING) for x in kernels), runner.source(machine)]


def link(machine: Machine, compiled: Sequence[bytes]) -> bytes:
    flavor, *flags = _WASM if machine.is_wasm else _ELF
    called = [name for name in _ROUTINES if any(f"{name}\0".encode() in x for x in compiled)]
    if called and not machine.is_wasm:
        compiled = [*compiled, _routines(machine)]
        flags += (f"--defsym={name}=iree_jax_{name}" for name in called)
    # Equal kernels may differ in their labels.
    flags += "--allow-multiple-definition", "--threads=1", "-o", lld.OUTPUT
    exports = f"{{ global: {_QUERY}; local: *; }};".encode()
    return lld.run([flavor], flags, compiled, {"exports": exports})


@functools.cache
def _routines(machine: Machine) -> bytes:
    """IREE's own C library, which it adds only to an executable that it links itself."""
    source = Source("routines", "\n".join(map(_wrapper, _ROUTINES)))
    module = objects.executable(machine, source, source.label, machine.code_options)
    with files.temporary_folder() as folder:
        dump = f"--iree-hal-dump-executable-intermediates-to={folder}"
        flags = merge_flags(machine.flags, objects.FLAGS, [dump])
        driver.run(driver.bytecode(module), flags, machine.platform.name)
        return next(folder.glob("*.o")).read_bytes()


def _wrapper(name: str) -> str:
    """IREE hides every function from the linker, but not an alias."""
    operands = [f"%x{number}" for number in range(_ROUTINES[name])]
    types, parameters = ", ".join(["f32"] * len(operands)), ", ".join(f"{x}: f32" for x in operands)
    return f"""
        llvm.func @{name}({types}) -> f32
        llvm.func internal @call_{name}({parameters}) -> f32 {{
            %result = llvm.call @{name}({", ".join(operands)}) : ({types}) -> f32
            llvm.return %result : f32
        }}
        llvm.mlir.alias external @iree_jax_{name} : !llvm.func<f32 ({types})> {{
            %address = llvm.mlir.addressof @call_{name} : !llvm.ptr
            llvm.return %address : !llvm.ptr
        }}"""
