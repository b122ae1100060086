"""The machines that a module can be compiled for."""

from dataclasses import dataclass

from iree.jax.errors import OptionError
from iree.jax.format.manifest import Platform
from iree.jax.runtime import cpu

_LOCAL = "--iree-hal-target-device=local"
_LLVM = (
    _LOCAL,
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-debug-symbols=false",
    "--iree-llvmcpu-matmul-tile-bytes=1048576",
)
_X86_64_V2 = ("sse3", "ssse3", "sse4.1", "sse4.2")


@dataclass(frozen=True)
class Target:
    """`weight_tile` is how many columns of a packed weight lie together, if weights are packed."""

    platform: Platform
    flags: tuple[str, ...]
    weight_tile: int | None = None

    @property
    def has_vectors(self) -> bool:
        return self.platform.architecture is not None


def _cpu(name: str, triple: str, model: str, features: tuple[str, ...] = ()) -> Target:
    flags = (f"--iree-llvmcpu-target-triple={triple}", f"--iree-llvmcpu-target-cpu={model}")
    platform = Platform(name, "local-task", name.partition("-")[0], features)
    return Target(platform, (*_LLVM, *flags), weight_tile=8)


def _host() -> Target:
    platform = Platform("host", "local-task", cpu.architecture(), cpu.features())
    tile = 16 if "avx512f" in platform.cpu_features else 8
    return Target(platform, (*_LLVM, "--iree-llvmcpu-target-cpu=host"), tile)


_NAMED = {
    target.platform.name: target
    for target in (
        _cpu("x86_64-linux", "x86_64-linux-gnu", "x86-64-v2", _X86_64_V2),
        _cpu("aarch64-linux", "aarch64-linux-gnu", "generic"),
        Target(
            Platform("vmvx", "local-task", None, ()),
            (_LOCAL, "--iree-hal-local-target-device-backends=vmvx"),
        ),
        Target(
            Platform("vulkan", "vulkan", None, ()),
            ("--iree-hal-target-device=vulkan",),
        ),
    )
}


def find(name: str) -> Target:
    if name == "host":
        return _host()
    if name not in _NAMED:
        raise OptionError(
            f"There is no target {name!r}. The targets are: host, {', '.join(_NAMED)}."
        )
    return _NAMED[name]
