"""Updates happen in place where that is safe, and nowhere else."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.compiler.plan.steps import Copy, walk

from helpers import assert_close, assert_matches_jax, normal, plain_route

pytestmark = pytest.mark.usefixtures("on_either_route")
X, ROW = normal(300, 4), normal(1, 4, seed=1)
INDEX = ij.like(np.int32(0))


def put(x, i):
    return lax.dynamic_update_slice(x, ROW, (i, 0))


def with_rows(x, *indices):
    x = x.copy()
    x[list(indices)] = ROW
    return x


def old_and_new(x, i):
    return put(x, i), x


def test_plain_iree_still_overwrites_its_argument():
    _, old = plain_route(old_and_new, X, 2)(X, np.int32(2))
    assert_close(old.to_host(), with_rows(X, 2))


UPDATES = [
    old_and_new,
    lambda x, i: (put(x * 1, i), put(x + 0, i + 1), x),
    lambda x, i: (put(x.reshape(-1).reshape(x.shape), i), x.reshape(-1)),
    lambda x, i: (put(lax.cond(i > 0, lambda: x, lambda: -x), i), x),
    lambda x, i: (lax.cond(i > 0, lambda: (y := put(x, 0), y)[0], lambda: x), x),
    lambda x, i: (lax.fori_loop(0, i, lambda k, y: put(y, k), x), x),
    lambda x, i: (put(lax.fori_loop(i, 0, lambda _, y: -y, x), i), x),
    lambda x, i: lax.fori_loop(0, i, lambda k, total: total + put(x, k), x),
    lambda x, i: lax.fori_loop(0, i, lambda k, s: (put(s[0], k), s[0]), (x, x)),
    lambda x, i: lax.fori_loop(0, i, lambda k, s: (put(s[0], k), put(s[1], k + 5)), (0 * x,) * 2),
    lambda x, i: (y := put(x, i), put(y, i + 1), lax.optimization_barrier(y)),
    lambda x, i: lax.fori_loop(
        0, i, lambda k, s: (put(s[0], k), put(s[1], k + 5)), (jnp.zeros_like(x),) * 2
    ),
    lambda x, i: (x.at[i].add(1), x.at[:, i].set(0), x),
    lambda x, i: (lambda y: y[:2] + lax.fori_loop(0, i, lambda k, z: put(z, k), y)[1:3])(put(x, 9)),
    lambda x, i: (lambda y: y - put(lax.cond(i > 0, lambda: y, lambda: -x), i))(put(x, 9)),
    lambda x, i: (lambda y: y - lax.cond(i > 0, lambda: put(y, i), lambda: -x))(put(x, 9)),
    lambda x, i: lax.fori_loop(0, i, lambda k, s: (put(s[0], k), s[1] + s[0]), (x, x)),
    lambda x, i: lax.fori_loop(
        0, i, lambda k, y: lax.dynamic_update_slice(y, y[:9, :3], (k, 1)), x
    ),
    lambda x, i: (lambda y: lax.dynamic_update_slice(y, y[:99] + 1, (1, 0)))(put(x, i)),
    lambda x, i: (lambda y: y.at[jnp.arange(300) - i].set(y))(put(x, i)),
    lambda x, i: (lambda y: y.at[jnp.arange(9) + i].set(y[:9]))(put(x, i)),
    lambda x, i: (jnp.sort(x, 0), x),
    # IREE finds the two parts of these zeros equal only after it has folded constants.
    lambda x, _: jnp.zeros(4, np.complex64).at[0].set(1) * x,
    lambda x, i: lax.fori_loop(
        0, i, lambda k, z: z.at[k].set(x[k] + 2j), jnp.zeros(x.shape, np.complex64)
    ),
]


@pytest.mark.parametrize("function", UPDATES)
def test_an_update_changes_no_other_value(function):
    assert_matches_jax(function, X, np.int32(3))


class Tables(ij.Program):
    a = X.copy()
    b = ij.Program.export_global(ij.like(X))
    c = ij.Program.export_global(ij.like(X))
    kept = ij.Program.export_global(ij.like(X))
    fixed = 2 * X

    def write_a(self, i=INDEX):
        self.a = put(self.a, i)

    def write_b(self, i=INDEX):
        self.b = put(self.b, i)

    def write_c_in_a_loop(self, n=INDEX):
        def turn(i, _):
            self.c = lax.cond(i != 1, lambda: put(self.c, i), lambda: self.c)

        lax.fori_loop(0, n, turn, None)

    def add_to_a(self, rows=ij.like(np.zeros(2, np.int32))):
        self.a = self.a.at[rows].add(1)
        return self.a[rows]

    def share(self):
        self.b = self.kept = self.a

    def take(self, x=ij.like(X)):
        self.a = self.b = x

    def reset(self):
        self.a = self.fixed

    def preview(self, i=INDEX):
        return put(self.a, i), put(self.fixed, i)

    def get(self):
        return self.a, self.b, self.c, self.kept


@pytest.mark.parametrize("weights", ["embedded", "external"])
def test_globals_never_share_a_buffer_that_is_updated(weights, tmp_path):
    ij.export(Tables, weights=weights).save(tmp_path / "tables.vmfb")
    tables, zeros = ij.load(tmp_path / "tables.vmfb"), np.zeros_like(X)
    tables.write_a(0)
    tables.write_c_in_a_loop(3)
    first, c = with_rows(X, 0), with_rows(zeros, 0, 2)
    assert_close(tables.get(), (first, zeros, c, zeros))
    tables.share()
    tables.write_a(1)
    tables.write_b(2)
    tables.preview(3)
    assert_close(tables.get(), (with_rows(first, 1), with_rows(first, 2), c, first))
    tables.reset()
    tables.write_a(4)
    assert_close(tables.preview(5), (with_rows(2 * X, 4, 5), with_rows(2 * X, 5)))
    assert_close(ij.load(tmp_path / "tables.vmfb").get()[0], X)


def test_a_global_is_updated_without_a_copy(plans):
    ij.export(Tables)
    for name in ("write_a", "add_to_a", "write_c_in_a_loop"):
        copies = (step for step in walk(plans[name].steps) if isinstance(step, Copy))
        assert all(step.target.nbytes < X.nbytes for step in copies), name
