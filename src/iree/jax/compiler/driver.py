"""Runs iree-compile, unless the cache has the answer."""

import functools
import hashlib
import io
import subprocess
from collections.abc import Sequence

from iree.compiler import ir, version
from iree.compiler.tools.binaries import find_tool

from iree.jax.compiler import cache, diagnostics, ops, progress
from iree.jax.compiler.targets import Target

IREE_VERSION: str = version.VERSION

_COMMON_FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    # Constant expressions run once at load instead: no second compile, and no larger file.
    "--iree-opt-const-eval=false",
    # Neither the exporting machine's paths, nor a zip directory whose checksums sealing breaks.
    "--iree-vm-bytecode-module-strip-source-map=true",
    "--iree-vm-emit-polyglot-zip=false",
)


def compile_module(module: ir.Module, target: Target, extra_flags: Sequence[str] = ()) -> bytes:
    flags = _merge(_COMMON_FLAGS, target.flags, extra_flags)
    key = _cache_key(module, flags)
    if (cached := cache.get(key)) is not None:
        return cached
    name = target.platform.name
    # In a process of its own, because it can crash.
    with progress.showing(f"Compiling {module.operation.attributes['sym_name'].value} for {name}"):
        run = subprocess.run(
            [find_tool("iree-compile"), *flags, "-"],
            input=_bytecode(module),
            capture_output=True,
            check=False,
        )
    if run.returncode:
        log = run.stderr.decode(errors="replace")
        raise diagnostics.failure(module, flags, name, key, run.returncode, log)
    cache.put(key, run.stdout)
    return run.stdout


def _merge(*groups: Sequence[str]) -> list[str]:
    """The flags of all groups. A later group overrides an earlier one's flag of the same name."""
    merged: list[str] = []
    for group in groups:
        names = {flag.partition("=")[0] for flag in group}
        merged = [flag for flag in merged if flag.partition("=")[0] not in names] + list(group)
    return merged


def _cache_key(module: ir.Module, flags: Sequence[str]) -> str:
    # Without source locations, so that moving a line or a file compiles nothing anew.
    stripped = ir.Module.parse(_bytecode(module))
    ops.run_passes(stripped, "strip-debuginfo")
    digest = hashlib.sha256(_bytecode(stripped))
    host = _host_cpu() if any(flag.endswith("=host") for flag in flags) else None
    digest.update(repr((IREE_VERSION, version.REVISIONS, flags, host)).encode())
    return digest.hexdigest()


@functools.cache
def _host_cpu() -> bytes:
    """What "host" means to the compiler here. Machines may share a cache."""
    command = [
        find_tool("iree-compile"),
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
        "--compile-to=preprocessing",
        "-",
    ]
    return subprocess.run(command, input=b"module {}", capture_output=True, check=True).stdout


def _bytecode(module: ir.Module) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()
