"""Compiles a plan's kernels into the object file of a C library."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from iree.jax.compiler.kernels import native
from iree.jax.compiler.machines import Machine
from iree.jax.compiler.plan.steps import KernelSource
from iree.jax.compiler.targets import Target
from iree.jax.compiler.toolchain import lld, objects, progress
from iree.jax.compiler.toolchain.objects import Source

# Windows programs should not export IREE's function, and MinGW cannot read the request.
_EXPORT_REQUEST = re.compile(rb"/EXPORT:\w+_library_query")


class Kernels(NamedTuple):
    """`symbols` has the name in C of each kernel, by its number in the plan."""

    symbols: Mapping[int, str]
    objects: Sequence[bytes]


def for_system_linker(target: Target) -> Target:
    """The target with its system's object files and calling convention, in place of IREE's own."""
    return dataclasses.replace(target, flags=(*target.flags, "--iree-llvmcpu-link-embedded=false"))


def compile_kernels(machine: Machine, name: str, kernels: Mapping[int, KernelSource]) -> Kernels:
    """Gives the library `name` symbols that no other has, though all share compiled kernels.

    A kernel is compiled with a digest of its own in its symbols. In the object file, a digest of
    the same length then replaces that one.
    """
    distinct = {_digest(x.code): x for x in kernels.values()}
    functions = {mark: _function(x, mark) for mark, x in distinct.items()}
    if functions and _is_elf(machine):
        groups = {mark: (distinct[mark].name, [mark]) for mark in functions}
    else:
        groups = {_digest(*functions): (name, [*functions])}
    sources = [
        Source(label, "\n".join(functions[x] for x in marks), library=f"iree_jax_{own}")
        for own, (label, marks) in groups.items()
    ]
    with progress.showing(f"Compiling {name} for {machine.platform.name}"):
        compiled = objects.compile_all(machine, sources)
    whole, renamed = _digest(name, *(objects.digest(machine, x) for x in sources)), []
    for data, (own, (_, marks)) in zip(compiled, groups.items(), strict=True):
        for mark in {own, *marks}:
            data = data.replace(mark.encode(), _digest(whole, mark).encode())
        renamed.append(_EXPORT_REQUEST.sub(lambda found: b" " * len(found[0]), data))
    marks_ = {number: _digest(x.code) for number, x in kernels.items()}
    symbols = {number: _symbol(distinct[x], _digest(whole, x)) for number, x in marks_.items()}
    return Kernels(symbols, renamed)


def joined(machine: Machine, levels: Sequence[Kernels]) -> bytes:
    """One file to link. Windows has no linker that joins objects, but all take an archive."""
    parts = [data for level in levels for data in level.objects]
    if _is_elf(machine):
        # IREE adds tables and routines to each object, which are dropped unless a kernel uses them.
        kept = (f"--undefined={x}" for level in levels for x in level.symbols.values())
        tool, flags = ["gnu"], ["-r", "--gc-sections", *kept, "-o", lld.OUTPUT]
    elif len(parts) == 1:
        return parts[0]
    else:
        tool, flags = ["link", "/lib"], [f"/out:{lld.OUTPUT}"]
    return lld.run(tool, flags, parts)


def _is_elf(machine: Machine) -> bool:
    """Only such files join into one object, so only there is each kernel compiled alone."""
    return machine.code_format.startswith("system-elf")


def _function(kernel: KernelSource, mark: str) -> str:
    """IREE hides every function from the linker, but not an alias."""
    hidden = f"@kernel_{mark}_code"
    return f"""{kernel.code.replace(native.NAME, hidden)}
        llvm.mlir.alias external @{_symbol(kernel, mark)} : {native.TYPE} {{
            %address = llvm.mlir.addressof {hidden} : !llvm.ptr
            llvm.return %address : !llvm.ptr
        }}"""


def _symbol(kernel: KernelSource, mark: str) -> str:
    """It leaves out the kernel's number, which differs between the plans that share it."""
    label = "_".join(re.findall(r"[A-Za-z][A-Za-z0-9]*", kernel.name))
    return f"{label or 'kernel'}_{mark}"


def _digest(*texts: str) -> str:
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:16]
