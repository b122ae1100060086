"""Arrays within a kernel, whose axes the scheduler may store in another order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.compiler.schedule import layouts

from helpers import assert_close, assert_matches_jax, normal


@pytest.fixture
def turned(plans, monkeypatch):
    """The layouts that are not row-major, as kernels are written."""
    found = []

    def choose(*args, original=layouts.choose):
        found.extend((chosen := original(*args)).values())
        return chosen

    monkeypatch.setattr(layouts, "choose", choose)
    return found


def top_step(state):
    def rates(x):
        axis, spin = x[:3], x[3:]
        return jnp.concatenate([jnp.cross(spin, axis), jnp.sqrt(axis * axis + 1) * spin[::-1]])

    return state + 0.1 * rates(state + 0.05 * rates(state))


@pytest.mark.parametrize("mapped", [jax.vmap, lambda f: lambda xs: lax.map(f, xs)])
def test_a_jacobian_has_its_vectors_along_the_tangents(turned, mapped):
    def jacobian(x):
        return jax.jacfwd(lambda x: top_step(x[:6] + x[6:12] * x[12:]))(x)

    assert_matches_jax(mapped(jacobian), normal(300, 18))
    assert turned and all(x.shape[x.last] == 18 for x in turned)


def test_a_structural_zero_times_infinity_is_nan_as_in_jax():
    x = np.array([1, 2, np.inf, 4, 5, 6], np.float32)
    function = jax.jacfwd(top_step)
    assert_close(ij.export(function, x).load()(x), jax.jit(function)(x), 1e-5)


def test_a_carry_keeps_its_elements_through_reshapes_and_branches(turned):
    def simulate(start):
        def step(i, flat):
            x = flat.reshape(-1, 3)
            moved = x + 0.1 * jnp.cross(x, jnp.roll(x, 1, 0)) / (1 + (x * x).sum(1, keepdims=True))
            return lax.cond(i % 3, lambda: moved, lambda: x.at[i, 1].mul(2)).ravel()

        return lax.fori_loop(0, 7, step, start.ravel())

    assert_matches_jax(simulate, normal(50, 3))
    assert turned


@pytest.mark.parametrize("shape", [(13, 17), (5, 33), (19, 7)])
def test_tiles_of_any_size_are_transposed(shape):
    assert_matches_jax(lambda x: (x.T * 2, x.astype(jnp.int8).T), 9 * normal(*shape))
