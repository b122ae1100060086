"""Where programs written for iree-org/iree-jax import Program from."""

from iree.jax import Program
from iree.jax.program.program import STATIC_ATTRIBUTES

__all__ = ["Program"]

_STATIC_PROGRAM_ATTRIBUTES = STATIC_ATTRIBUTES
