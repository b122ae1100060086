"""Random programs on which IREE failed, shrunk. test_portable.py gives them to IREE alone.

A name begins with the file of its workaround, if it has one.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from helpers import assert_matches_jax, normal

pytestmark = pytest.mark.usefixtures("on_either_route")
X, W, LARGE = normal(4, 8), normal(8, 8, seed=1), normal(128, 128)


class StoresASliceOfAWeight(ij.Program):
    table, row = X, X[0]

    def step(self, i=ij.like(np.int32(0))):
        self.table = lax.fori_loop(0, i, lambda k, t: t.at[k].set(1.0), self.table)
        self.row = jnp.asarray(W)[1]

    def keep(self, x=ij.like(X[0])):
        self.table, self.row = self.table.at[0].add(x), x


class ReturnsItsStateOrAWeight(ij.Program):
    table = W.astype(np.float16)

    def read(self, n=ij.like(np.int32(0))):
        return lax.fori_loop(0, n, lambda *_: jnp.flip(W.astype(np.float16)), self.table)

    def write(self, x=ij.like(W)):
        self.table = x.astype(np.float16)


def test_a_loop_starts_with_a_global_and_goes_on_with_a_constant():
    report = ij.verify(ReturnsItsStateOrAWeight, ("write", -W), ("read", 0), ("read", 2))
    assert report.ok, report


class StoresAConstant(ij.Program):
    table, is_set = W, np.bool_(True)

    def reset(self):
        self.table = jnp.asarray(LARGE)[1:9, :8]
        return self.table

    def grow(self):
        self.table = jnp.tanh(self.table)

    def flag(self):
        self.is_set = (jnp.asarray(LARGE) > 0).ravel()[-1]
        return self.is_set


def test_a_constant_is_stored_and_returned():
    report = ij.verify(StoresAConstant, ("grow",), ("reset",), ("flag",), ("grow",))
    assert report.ok, report


def test_a_constant_or_an_argument_is_stored_beside_an_update():
    report = ij.verify(StoresASliceOfAWeight, ("step", 2), ("keep", X[1]), ("step", 0))
    assert report.ok, report


class ResetsInABranch(ij.Program):
    kept, reset = normal(128, 128, seed=2), normal(128, 128, seed=3)

    def step(self, done=ij.like(np.False_)):
        self.reset = lax.cond(done, lambda: jnp.asarray(LARGE), lambda: self.reset + 1)
        return lax.cond(done, lambda: jnp.where(True, LARGE, self.reset), lambda: self.kept)

    def keep(self, x=ij.like(LARGE)):
        self.kept = x


def test_state_meets_a_weight_in_a_branch():
    calls = ("step", False), ("step", True), ("keep", 2 * LARGE), ("step", False)
    report = ij.verify(ResetsInABranch, *calls)
    assert report.ok, report


def one_widened_element(x, y):
    wide = x.astype(np.float32)
    return jnp.maximum(y, wide.min()) + wide.ravel()[-1]


def a_choice_between_arrays(x, rows, i):
    def update(a, _):
        return lax.dynamic_update_slice(a, jnp.flip(W[:1, :2], 1)[:, 1:], (3, i)), a

    y = jnp.take_along_axis(x, rows, 0, mode="clip")
    return lax.switch(i % 3, [update, lambda a, b: (a, b)], y, y)


def a_loops_value_through_a_branch(x, i):
    def iteration(k, arrays):
        a, b, c = arrays
        mixed = lax.conv(a[None].astype("f2"), jnp.eye(4, dtype="f2")[..., None], [1], "SAME")
        return b, c, lax.cond(k % 2, lambda: a + jnp.sign(mixed[0]), lambda: c)

    return lax.fori_loop(0, i, iteration, (x, 2 * x, 3 * x))


def an_argument_twice_or_a_weight(x, y, i):
    def other():
        return y, jnp.transpose(W[:, :4])

    first, second = lax.switch(i, [lambda: (x, x), other, lambda: other()])
    return first, y - second.max(-1, keepdims=True)


def two_numbers_from_a_size(x):
    n = jnp.float32(x.shape[0])
    a, b = n * 2, n + 7
    return a.reshape(1), b.reshape(1, 1), a, b, jnp.stack([a, b])


def a_variance_in_a_loop(x):
    return lax.fori_loop(0, 3, lambda _, x: x + x.var(-1)[0], x)


def dilated(x):
    return lax.pad(x, 0.0, [(0, 0, 1), (0, 0, 0)])


def an_element_in_two_shapes(x):
    last = x.ravel()[-1:].reshape(1, 1)
    return last.min() + last.ravel()[-1] + x, last


CASES = {
    "masks: NaN times false": (
        lambda x, mask: (x * mask, x[:, None] * mask, lax.map(lambda row: row * mask, x[None])),
        np.float32([np.nan, np.inf, 1, np.nan]),
        np.array([False, False, True, True]),
    ),
    "table: a product of 16-bit floats, as an integer": (
        lambda *xs: [(x * 330).astype(np.int32) for x in xs],
        W.astype(jnp.bfloat16),
        W.astype(np.float16),
    ),
    "views: a weight joined with an empty one": (
        lambda x: x @ jnp.concatenate([W, jnp.asarray(LARGE[:0]).reshape(8, 0)], 1),
        X,
    ),
    "fused_reads: an element in two shapes": (an_element_in_two_shapes, LARGE),
    "fused_reads: the gradient of a strided slice of a slice": (
        jax.grad(lambda x: (x[1:][::2] ** 2).sum()),
        LARGE,
    ),
    "fused_reads: a dilated array, padded and placed": (
        lambda x: (
            jnp.pad(dilated(x), 1),
            lax.dynamic_update_slice(jnp.zeros((300, 130)), dilated(-x), (2, 1)),
        ),
        LARGE,
    ),
    "values: a scattered maximum of float16 rows": (
        lambda x, rows: (x.at[rows].max(x[:2]), x.at[rows].min(x[:2])),
        W.astype(np.float16),
        np.int32([3, 5]),
    ),
    "fused_reads: a widened array, stacked": (
        lambda x: jnp.stack([x.astype(np.float32)] * 2),
        ij.like(normal(2, 31, 3).astype(jnp.bfloat16), "n, 31, 3"),
    ),
    "simplify: a complex bitcast": (lambda z: lax.bitcast_convert_type(z, z.dtype), X + 1j),
    "sliding: a single window of a pool": (
        lambda x: lax.reduce_window(jnp.roll(x, 1, 1), 0.0, lax.add, [1, 3], [2, 2], "VALID"),
        normal(33, 4),
    ),
    "sliding: a single window": (
        lambda x, kernel: lax.conv(x, kernel, [2], "VALID"),
        ij.like(normal(4, 2, 3), "4, n, 3"),
        ij.like(normal(5, 2, 2), "5, n, 2"),
    ),
    "numbers from a size": (two_numbers_from_a_size, ij.like(X, "n, 8")),
    "a kernel's constants": (a_variance_in_a_loop, X),
    "hoisting: a slice of a weight": (lambda x: (x @ jnp.ravel(W)[:8], jnp.ravel(W)[:8]), X),
    "copying: an argument or a weight": (an_argument_twice_or_a_weight, X, -X, np.int32(1)),
    "fused_reads: a small table": (one_widened_element, X.astype(jnp.bfloat16), normal(5, 3)),
    "fused_reads: a large table": (one_widened_element, normal(33, 64).astype(jnp.bfloat16), W),
    "blocks: empty arms": (a_choice_between_arrays, X[:, :1], np.int32([[2]]), np.int32(0)),
    "folding: a roll by nothing": (
        lambda x: jnp.roll(x[:, 1:], -2, 2),
        ij.like(normal(4, 1, 2), "4, n, 2"),
    ),
    "variadic_reductions: a transposed argmax": (
        lambda x: (x.argmax(-1).T, (-x).argmin(0).astype(np.float32).T),
        ij.like(normal(5, 2, 12), "5, n, 12"),
    ),
    "masks: a batch of products": (
        lambda mask, y: jnp.einsum("ab,bam->bm", mask.astype(y.dtype), y),
        normal(12, 32) > 0,
        normal(32, 12, 3),
    ),
    "blocks: a size found in one arm": (a_loops_value_through_a_branch, X, np.int32(3)),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name, monkeypatch):
    monkeypatch.setenv("IREE_JAX_COMPILE_MB", "2000")
    report = ij.verify(*CASES[name])
    assert report.ok, report


def test_two_pads_have_the_same_computed_value():
    def function(x, fill):
        a, b = (lax.pad(row, fill, [(0, 1, 0), (0, 0, 0)]) for row in (x[:1] * 2, x[1:2] * 3))
        return a * b + a

    with jax.enable_x64():
        assert ij.verify(function, np.float64(X), np.float64(5)).ok


def test_nan_times_a_constant_false_is_what_xla_folds_it_to():
    special, signs = np.float32([np.nan, np.inf, 1]), np.float32([-1, -1, 1])

    def products(x):
        mask = jnp.asarray(signs) > 0
        return jnp.asarray(special) * mask, x * mask, x * (jnp.arange(3) > 1)

    assert_matches_jax(products, special)
