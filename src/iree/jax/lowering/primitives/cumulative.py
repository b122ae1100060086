"""Running sums and their kin. JAX writes them as windows, which take IREE quadratic time."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from iree.jax.compiler.kernels import statements
from iree.jax.compiler.kernels.statements import Variable, each, loop
from iree.jax.compiler.kernels.values import constant, like, where
from iree.jax.lowering.kernel_call import call
from iree.jax.lowering.primitives.indexing import COMBINERS, as_table
from iree.jax.lowering.primitives.registry import Rules, at_most, is_complex, is_float, widened
from iree.jax.lowering.primitives.sizes import doublings

rule = Rules()

COMBINER_NAMES = {"cumsum": "add", "cumprod": "multiply", "cummin": "minimum", "cummax": "maximum"}


def accumulate(name: str, x: Array, *, axis: int, reverse: bool) -> Array:
    size = x.shape[axis]
    if at_most(size, 1) or not x.size:
        return x
    if name == "add" and is_complex(x):
        return lax.complex(*(lax.cumsum(part, axis, reverse) for part in (x.real, x.imag)))
    combine = COMBINERS[name][x.dtype == bool]
    is_compensated = name == "add" and is_float(x)

    def running_total(given: statements.Array, result: statements.Array) -> None:
        size, width = given.shape
        first, rest = (size - 1, (0, size - 1)) if reverse else (0, (1, size))
        for j in each(0, where(constant(size) > 0, width, 0), (16,)):
            result[first, j] = given[first, j]
            running, lost = Variable(given[first, j]), Variable(like(given[first, j], 0))
            with loop(*rest, reverse=reverse) as i:
                term = given[i, j] - lost.value if is_compensated else given[i, j]
                before, running.value = running.value, combine(running.value, term)
                if is_compensated:
                    # Kahan's summation, so that long sums stay as accurate as XLA's tree of them.
                    error = running.value - before - term
                    lost.value = where(abs(error) < np.inf, error, 0)
                result[i, j] = running.value

    rows = widened(x).reshape(*x.shape[:axis], size, math.prod(x.shape[axis + 1 :]))
    meaning = None if is_complex(x) else {"kind": "scan", "combiner": name, "is_reversed": reverse}
    outputs = [(rows.shape[-2:], rows.dtype)]
    (result,) = call(running_total, [rows], outputs, batch=x.shape[:axis], meaning=meaning)
    return result.reshape(x.shape).astype(x.dtype)


for _primitive, _name in COMBINER_NAMES.items():
    rule(_primitive)(functools.partial(accumulate, _name))


@rule("cumlogsumexp")
def _cumlogsumexp(x: Array, *, axis: int, reverse: bool) -> Array:
    """Doubles the span that each element covers, in a logarithmic number of iterations."""
    size = x.shape[axis]
    if at_most(size, 1) or not x.size:
        return x

    def double(iteration: Array, y: Array) -> Array:
        others = lax.iota(np.int32, size) + (1 if reverse else -1) * (1 << iteration)
        return jnp.logaddexp(
            y,
            as_table(y, axis, -np.inf)
            .at[(slice(None),) * axis + (others,)]
            .get(mode="fill", fill_value=-np.inf, wrap_negative_indices=False),
        )

    result: Array = lax.fori_loop(np.int32(0), doublings(size), double, widened(x))
    return result.astype(x.dtype)
