"""Where programs written for iree-org/iree-jax import `jit` and `aot` from."""

from iree.jax import aot, jit

__all__ = ["aot", "is_available", "jit"]


def is_available() -> bool:
    """True: this module can only be imported where JAX and IREE's compiler are installed."""
    return True
