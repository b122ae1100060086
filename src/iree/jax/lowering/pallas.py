"""Has JAX interpret Pallas kernels, which it otherwise compiles only for a GPU or a TPU."""

import sys
from typing import Any

from iree.jax.lowering.rewriting import rewrite


def interpreted(closed: Any) -> Any:
    """A closed jaxpr whose kernels lower to ordinary loops, for us and for XLA's CPU alike."""
    return rewrite(closed, _interpret) if "jax.experimental.pallas" in sys.modules else closed


def _interpret(equation: Any) -> Any:
    if equation.primitive.name != "pallas_call" or equation.params["interpret"]:
        return equation
    return equation.replace(params=equation.params | {"interpret": True})
