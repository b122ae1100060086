"""`lax.reduce_precision`, in integer operations, which any kernel has at any size."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.lowering.primitives.registry import Rules

rule = Rules()


@rule("reduce_precision")
def _reduce_precision(x: Array, *, exponent_bits: int, mantissa_bits: int) -> Array:
    """Rounds ties to even, and has no subnormal numbers if the exponent is shorter."""
    info, unsigned = jnp.finfo(x.dtype), np.dtype(f"u{x.dtype.itemsize}").type
    bits = lax.bitcast_convert_type(x, unsigned)
    if (dropped := info.nmant - mantissa_bits) > 0:
        bits += unsigned(2 ** (dropped - 1) - 1) + (bits >> dropped & 1)
        bits = bits >> dropped << dropped
    if exponent_bits < info.nexp:
        sign, ones = bits & unsigned(2 ** (info.bits - 1)), 2**info.nexp - 1
        exponent, bias, reach = bits >> info.nmant & ones, ones // 2, 2 ** (exponent_bits - 1) - 1
        bits = jnp.where(exponent > bias + reach, sign | unsigned(ones << info.nmant), bits)
        bits = jnp.where(exponent <= bias - reach, sign, bits)
    return jnp.where(jnp.isnan(x), x, lax.bitcast_convert_type(bits, x.dtype))
