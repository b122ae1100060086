"""The Schur form and the eigenvectors of general matrices, in steps that work on whole rows."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import max_dim

from iree.jax.lowering.primitives.gpu import reflections
from iree.jax.lowering.primitives.gpu.steps import (
    MatrixRules,
    counting,
    line,
    outer,
    repeat,
    with_line,
)
from iree.jax.lowering.primitives.linalg import common, iteration, nonsymmetric, schur
from iree.jax.lowering.primitives.registry import is_complex
from iree.jax.lowering.primitives.sizes import as_int32

rule = MatrixRules()

# A bulge spans so many coordinates. Matrices are padded, so that it may reach past their end.
_BULGE = 3


def _decompose(a: Array) -> tuple[Array, Array, Array]:
    """What `schur.decompose` gives. Each sweep takes the last block of every matrix."""
    *batch, n, _ = a.shape
    budget, room = iteration.SWEEPS_PER_ROW * as_int32(max_dim(n, 10)), n + _BULGE - 1
    h, z = (common.padded(x, room, room) for x in reflections.to_hessenberg(a))

    def sweep(state: list[Array]) -> list[Array]:
        count, h, z, first, last, stalled = state
        start = schur.shifted_column(h, first, jnp.maximum(last, 1), stalled)
        h, z = repeat(max_dim(n - 1, 0), functools.partial(_chase, first, last, start), [h, z])
        h, following, end = _last_block(h)
        return [count + 1, h, z, following, end, jnp.where(end == last, stalled + 1, 1)]

    h, first, last = _last_block(h)
    state = [jnp.int32(0), h, z, first, last, jnp.ones(batch, np.int32)]
    _, h, z, _, last, _ = lax.while_loop(lambda x: (x[0] < budget) & (x[4] > 0).any(), sweep, state)
    h, z = (h, z) if is_complex(a) else _standardized(h, z)
    return common.padded(h, n, n), common.padded(z, n, n), last == 0


def _last_block(h: Array) -> tuple[Array, Array, Array]:
    """Zeroes what is negligible below the diagonal. Gives the ends of the last unfinished block.

    Both are 0 if there is none. A real block of two rows is finished.
    """
    places, sizes = counting(h.shape[-1]), abs(common.diagonal(h))
    left = jnp.roll(common.padded(abs(common.diagonal(h, -1)), h.shape[-1]), 1, -1)
    begins = common.is_negligible(left, sizes + jnp.roll(sizes, 1, -1), h.dtype)
    h = jnp.where(begins[..., None] & (places[:, None] == places + 1), 0, h)
    is_unfinished = ~begins if is_complex(h) else ~begins & ~jnp.roll(begins, 1, -1)
    last = jnp.where(is_unfinished, places, 0).max(-1)
    return h, jnp.where(begins & (places <= last[..., None]), places, 0).max(-1), last


def _chase(first: Array, last: Array, start: Array, k: Array, state: list[Array]) -> list[Array]:
    """Reflects the bulge from coordinate `k` to the next, in the matrices whose block has it."""
    (h, z), offsets, first, last = state, counting(_BULGE), first[..., None], last[..., None]
    rows = _window(h, k, -2)
    column = jnp.where(k == first, start, line(rows, jnp.maximum(k - 1, 0)))
    is_inside = (first <= k) & (k < last) & (k + offsets <= last)
    v, tau = reflections.onto_first(jnp.where(is_inside, column, 0))
    rows -= outer(v, tau.conj()[..., None] * (v.conj()[..., None] * rows).sum(-2))
    is_cleared = is_inside & (first < k) & (offsets > 0)
    rows = jnp.where(is_cleared[..., None] & (counting(h.shape[-1]) == k - 1), 0, rows)

    def reflect_columns(x: Array) -> Array:
        columns = _window(x, k, -1)
        columns -= outer(tau[..., None] * (columns * v[..., None, :]).sum(-1), v.conj())
        return with_line(x, k, columns, -1)

    return [reflect_columns(with_line(h, k, rows, -2)), reflect_columns(z)]


def _window(x: Array, start: Array, axis: int) -> Array:
    return lax.dynamic_slice_in_dim(x, start, _BULGE, axis % x.ndim, allow_negative_indices=False)


def _standardized(h: Array, z: Array) -> tuple[Array, Array]:
    """Brings all the real 2 x 2 blocks to their standard form at once."""
    places, two = counting(h.shape[-1]), counting(2)
    begins_pair = common.padded(common.diagonal(h, -1), h.shape[-1]) != 0
    ends_pair = jnp.roll(begins_pair, 1, -1)
    pairs = places[:, None] + two
    blocks = h.at[..., pairs[:, :, None], pairs[:, None]].get(mode="clip")
    forms, turns, _ = schur.triangularize(blocks, common.identity_like(blocks, 2, 2))

    def spread(blocks: Array, others: Array) -> Array:
        """A matrix with the blocks of the pairs on its diagonal."""
        for row, column in np.ndindex(2, 2):
            entries = jnp.roll(blocks[..., row, column], row, -1)[..., None]
            is_there = (ends_pair if row else begins_pair)[..., None]
            is_there &= places == places[:, None] + column - row
            others = jnp.where(is_there, entries, others)
        return others

    turn = spread(turns, common.identity_like(h, *h.shape[-2:]))
    return spread(forms, turn.mT @ h @ turn), z @ turn


def _balance(a: Array) -> tuple[Array, Array]:
    *batch, n, _ = a.shape
    most = np.log2(nonsymmetric.LARGEST_BALANCE)

    def scale(i: Array, state: list[Array]) -> list[Array]:
        a, exponents, has_changed = state
        row, column = (abs(line(a, i, axis)).sum(-1) for axis in (-2, -1))
        old = line(exponents, i)
        step = jnp.clip(jnp.round((jnp.log2(row) - jnp.log2(column)) / 2), -most - old, most - old)
        factor = _power_of_two(step)
        gains = (row > 0) & (column > 0) & (column * factor + row / factor < 0.95 * (column + row))
        factor = jnp.where(gains, factor, 1)[..., None]
        a = with_line(a, i, line(a, i, -2) * (1 / factor), -2)
        exponents = with_line(exponents, i, jnp.where(gains, old + step, old))
        return [with_line(a, i, line(a, i) * factor), exponents, has_changed | gains.any()]

    start = [a, jnp.zeros((*batch, n), a.real.dtype), jnp.bool_(True)]
    a, exponents, _ = lax.while_loop(
        lambda x: x[2], lambda x: repeat(n, scale, [*x[:2], jnp.bool_(False)]), start
    )
    return a, _power_of_two(exponents)


def _power_of_two(exponents: Array) -> Array:
    """Exactly, which `exp2` does not promise."""
    bits = (exponents.astype(np.int32) + 127) << 23
    return lax.bitcast_convert_type(bits, np.float32).astype(exponents.dtype)


def _eigenvectors(t: Array) -> Array:
    """Those of an upper triangular matrix, as columns. Each step finds one row of them all."""
    n, values, epsilon = t.shape[-1], common.diagonal(t), float(np.finfo(t.dtype).eps)
    least = jnp.maximum(epsilon * abs(values), epsilon**2)

    def substitute(step: Array, x: Array) -> Array:
        i = as_int32(n) - 1 - step
        is_later, gaps = counting(n) > i, values - line(values, i)[..., None]
        totals = (jnp.where(is_later, line(t, i, -2), 0)[..., None] * x).sum(-2)
        found = totals / jnp.where(abs(gaps) < least, least, gaps)
        row = jnp.where(is_later, found, line(x, i, -2))
        return with_line(x, i, row, -2) * (1 / jnp.maximum(abs(row), 1))[..., None, :]

    return repeat(n, substitute, common.identity_like(t, n, n))


nonsymmetric.add_rules(rule, nonsymmetric.Method(_balance, _decompose, _eigenvectors))
