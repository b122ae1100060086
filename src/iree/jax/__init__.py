"""Compile JAX programs with IREE, and run them without JAX.

The names in `__all__` are the public interface. Each is imported on first use, so that `load`
works where neither JAX nor IREE's compiler is installed.
"""

import importlib
from typing import TYPE_CHECKING

from iree.jax import errors
from iree.jax.errors import ArtifactError, CheckError, CompileError, Error, SignatureError

if TYPE_CHECKING:
    from iree.jax.batching.datasets import map_batches
    from iree.jax.cgen.export import export_c
    from iree.jax.cgen.files import CLibrary
    from iree.jax.compat.compiled_program import IREE
    from iree.jax.compat.functions import aot, jit
    from iree.jax.compiler.targets import Target, targets
    from iree.jax.format.answers import Report
    from iree.jax.format.files import cache_dir
    from iree.jax.program.artifact import Artifact
    from iree.jax.program.explain import explain
    from iree.jax.program.export import export
    from iree.jax.program.program import Program, kernel, like, store_global
    from iree.jax.program.verify import verify
    from iree.jax.runtime.device import devices
    from iree.jax.runtime.inspection import (
        ArrayInfo,
        CallbackInfo,
        ModuleInfo,
        ProcedureInfo,
        inspect,
    )
    from iree.jax.runtime.module import Module, load
    from iree.jax.runtime.profiling import KernelTime, profile
    from iree.jax.runtime.replay import self_test
    from iree.jax.runtime.state import load_state, save_state

__all__ = [
    "IREE",
    "ArrayInfo",
    "Artifact",
    "ArtifactError",
    "CLibrary",
    "CallbackInfo",
    "CheckError",
    "CompileError",
    "Error",
    "KernelTime",
    "Module",
    "ModuleInfo",
    "ProcedureInfo",
    "Program",
    "Report",
    "SignatureError",
    "Target",
    "aot",
    "cache_dir",
    "devices",
    "explain",
    "export",
    "export_c",
    "inspect",
    "jit",
    "kernel",
    "like",
    "load",
    "load_state",
    "map_batches",
    "profile",
    "save_state",
    "self_test",
    "store_global",
    "targets",
    "verify",
]

_HOMES = {
    "batching.datasets": ("map_batches",),
    "cgen.export": ("export_c",),
    "cgen.files": ("CLibrary",),
    "compat.compiled_program": ("IREE",),
    "compat.functions": ("aot", "jit"),
    "compiler.targets": ("Target", "targets"),
    "format.answers": ("Report",),
    "format.files": ("cache_dir",),
    "program.artifact": ("Artifact",),
    "program.explain": ("explain",),
    "program.export": ("export",),
    "program.program": ("Program", "kernel", "like", "store_global"),
    "program.verify": ("verify",),
    "runtime.device": ("devices",),
    "runtime.inspection": ("ArrayInfo", "CallbackInfo", "ModuleInfo", "ProcedureInfo", "inspect"),
    "runtime.module": ("Module", "load"),
    "runtime.profiling": ("KernelTime", "profile"),
    "runtime.replay": ("self_test",),
    "runtime.state": ("load_state", "save_state"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                with errors.needs_extra("export", f"iree.jax.{name}"):
                    globals()[name] = getattr(importlib.import_module(f"iree.jax.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'iree.jax' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
