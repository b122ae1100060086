"""Where programs written for iree-org/iree-jax import IREE from."""

from iree.jax import IREE

__all__ = ["IREE"]
