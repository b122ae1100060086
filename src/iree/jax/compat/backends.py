"""IREE's names for compiler backends, as targets."""

from collections.abc import Sequence

from iree.jax.errors import OptionError

_TARGETS = {
    **dict.fromkeys(("llvm-cpu", "llvmaot", "dylib-llvm-aot"), "host"),
    **dict.fromkeys(("vulkan", "vulkan-spirv"), "vulkan"),
    **dict.fromkeys(("metal", "metal-spirv"), "metal"),
    "cuda": "cuda",
    "rocm": "hip",
    "vmvx": "vmvx",
}


def target_for(backends: str | Sequence[str]) -> str:
    names = [backends] if isinstance(backends, str) else list(backends)
    if len(names) != 1 or names[0] not in _TARGETS:
        raise OptionError(f"Expected one backend of {list(_TARGETS)}, but got {backends!r}.")
    return _TARGETS[names[0]]
