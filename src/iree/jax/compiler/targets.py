"""The machines that a module can be compiled for. This file needs no compiler."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from iree.jax.errors import OptionError


@dataclass(frozen=True)
class Target:
    """A named target, with changes.

    Args:
        name: One of `targets()`.
        cpu: LLVM's name for a processor, such as "x86-64-v3" or "cortex-a76".
        features: Instruction sets to add or remove, such as `["+dotprod"]`.
        architecture: A GPU's, such as "sm_89", "gfx1100" or "valhall4".
        flags: More flags for iree-compile. They override ours of the same name.
    """

    name: str = "host"
    cpu: str | None = field(default=None, kw_only=True)
    features: Sequence[str] = field(default=(), kw_only=True)
    architecture: str | None = field(default=None, kw_only=True)
    flags: Sequence[str] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name not in KINDS:
            raise OptionError(
                f"There is no target {self.name!r}. The targets are: {', '.join(KINDS)}."
            )
        kind = KINDS[self.name]
        features = self.features.split(",") if isinstance(self.features, str) else self.features
        flags = (self.flags,) if isinstance(self.flags, str) else tuple(self.flags)
        signed = (name if name[:1] in "+-" else f"+{name}" for name in features if name)
        object.__setattr__(self, "features", tuple(signed))
        object.__setattr__(self, "flags", flags)
        if (self.cpu or self.features) and not kind.cpu:
            raise OptionError(f"The target {self.name} has no CPU code, so no cpu or features.")
        if self.architecture and not kind.architecture_flag:
            hint = " Choose a processor with cpu." if kind.cpu else ""
            raise OptionError(f"The target {self.name} has no GPU architecture to choose.{hint}")
        for flag in flags:
            if not (isinstance(flag, str) and flag.startswith("-")):
                raise OptionError(f"The flag {flag!r} must be written as --name or --name=value.")


class Level(NamedTuple):
    """Processors that a portable module has code of their own for."""

    cpu: str | None
    features: tuple[str, ...] = ()
    # Whether only matmuls in integers gain from it.
    is_for_integers: bool = False


@dataclass(frozen=True)
class Kind:
    """What a target's name stands for. `cpu` is None where no code for a CPU is generated.

    `levels` are faster than `cpu`, and the fastest comes first.
    """

    summary: str
    driver: str
    flags: tuple[str, ...]
    cpu: str | None = None
    features: tuple[str, ...] = ()
    architecture_flag: str | None = None
    levels: tuple[Level, ...] = ()


_LOCAL = "--iree-hal-target-device=local"
_LLVM = (
    _LOCAL,
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-debug-symbols=false",
    # Nothing here calls IREE's microkernels, and loading them takes a fifth of a small compile.
    "--iree-llvmcpu-enable-ukernels=none",
)
_X86_LEVELS = (
    Level("x86-64-v4", ("+avx512vnni",), is_for_integers=True),
    Level("x86-64-v4"),
    Level("x86-64-v3"),
)
_ARM_LEVELS = (
    Level(None, ("+dotprod", "+i8mm"), is_for_integers=True),
    Level(None, ("+dotprod",), is_for_integers=True),
)


def _cpu(summary: str, triple: str, cpu: str, *flags: str, features: Sequence[str] = ()) -> Kind:
    all_flags = (*_LLVM, f"--iree-llvmcpu-target-triple={triple}", *flags)
    # No linker that we have joins Apple's object files.
    is_arm = triple.startswith("aarch64-linux")
    levels = _X86_LEVELS if triple.startswith("x86_64") else _ARM_LEVELS if is_arm else ()
    return Kind(summary, "local-task", all_flags, cpu, tuple(features), levels=levels)


def _gpu(summary: str, driver: str, architecture_flag: str | None, *flags: str) -> Kind:
    all_flags = (f"--iree-hal-target-device={driver}", *flags)
    return Kind(summary, driver, all_flags, architecture_flag=architecture_flag)


KINDS = {
    "host": Kind("CPUs with all the features of this one", "local-task", _LLVM, "host"),
    "x86_64-linux": _cpu("Linux on x86-64-v2 or later", "x86_64-linux-gnu", "x86-64-v2"),
    "x86_64-windows": _cpu("Windows on x86-64-v2 or later", "x86_64-pc-windows-msvc", "x86-64-v2"),
    "aarch64-linux": _cpu("Linux on any 64-bit Arm", "aarch64-linux-gnu", "generic"),
    "aarch64-android": _cpu("Android on any 64-bit Arm", "aarch64-linux-android29", "generic"),
    "aarch64-macos": _cpu("Macs with an M1 or later", "arm64-apple-macosx", "apple-m1"),
    "aarch64-ios": _cpu("iPhones and iPads", "arm64-apple-ios", "generic"),
    "riscv64-linux": _cpu(
        "Linux on RV64GC",
        "riscv64-linux-gnu",
        "generic-rv64",
        "--iree-llvmcpu-target-abi=lp64d",
        features=("+m", "+a", "+f", "+d", "+c"),
    ),
    "wasm32": _cpu(
        "WebAssembly with SIMD", "wasm32-unknown-emscripten", "generic", features=["+simd128"]
    ),
    "cortex-m": _cpu(
        "Arm microcontrollers with no heap, by default the Cortex-M4F",
        # IREE does not normalise it, and with a part missing, calls for float64 get another ABI.
        "thumbv7em-unknown-none-eabihf",
        "cortex-m4",
    ),
    "vulkan": _gpu("any Vulkan device", "vulkan", "--iree-vulkan-target"),
    "cuda": _gpu(
        "NVIDIA GPUs from sm_75 on", "cuda", "--iree-cuda-target", "--iree-cuda-target=sm_75"
    ),
    "hip": _gpu(
        "AMD GPUs of one architecture, by default gfx942",
        "hip",
        "--iree-rocm-target",
        "--iree-rocm-target=gfx942",
    ),
    "metal": _gpu("Apple GPUs", "metal", None, "--iree-metal-compile-to-metallib=false"),
    "vmvx": Kind(
        "any machine, in IREE's slow interpreter",
        "local-task",
        (_LOCAL, "--iree-hal-local-target-device-backends=vmvx"),
    ),
}


def targets() -> dict[str, str]:
    """What each named target runs on."""
    return {name: kind.summary for name, kind in KINDS.items()}
