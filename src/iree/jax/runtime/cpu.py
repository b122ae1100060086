"""What this machine's processor can run."""

import functools
import importlib
import platform

from iree.jax.errors import ArtifactError
from iree.jax.format.manifest import Platform
from iree.jax.runtime import tools

_ARCHITECTURE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}
_IN_NUMPY = {"fma": "FMA3"}

# The optional instruction sets that IREE detects on every system, under LLVM's names.
DETECTABLE = {
    "x86_64": (
        *("sse3", "ssse3", "sse4.1", "sse4.2", "sse4a", "avx", "fma", "fma4", "xop", "f16c"),
        *("avx2", "avx512f", "avx512cd", "avx512vl", "avx512dq", "avx512bw", "avx512ifma"),
        *("avx512vbmi", "avx512vpopcntdq", "avx512vnni", "avx512vbmi2", "avx512bitalg"),
        *("avx512bf16", "avx512fp16", "amx-tile", "amx-int8", "amx-bf16"),
    ),
    "aarch64": ("lse", "fullfp16", "fp16fml", "dotprod", "i8mm", "bf16", "sve", "sve2"),
    "riscv64": ("v", "zvfhmin", "zvfh"),
}


def architecture(name: str | None = None) -> str:
    """The usual name of an architecture, by default this machine's."""
    machine = (name or platform.machine()).lower()
    return _ARCHITECTURE_ALIASES.get(machine, machine)


@functools.cache
def features() -> tuple[str, ...]:
    """The optional instruction sets that IREE detects here."""
    table = tools.run("iree-cpuinfo")
    found = (row.split()[0] for row in table.splitlines() if row.endswith(" 1"))
    # Under an emulator, the tool runs on the real processor. NumPy has asked in this process.
    own = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return tuple(x for x in found if own.get(_IN_NUMPY.get(x, x.upper().replace(".", "")), True))


def check_can_run(target: Platform, source: str) -> None:
    """Refuses code that would end the process with an illegal instruction."""
    if target.architecture not in (None, architecture()):
        raise ArtifactError(
            f"{source} was compiled for {target.architecture} (target {target.name}), "
            f"and this machine is {architecture()}."
        )
    if missing := [name for name in target.cpu_features if name not in features()]:
        raise ArtifactError(
            f"{source} needs CPU features that this machine lacks: {', '.join(missing)}. "
            "Export it on this machine, or for a portable target."
        )
