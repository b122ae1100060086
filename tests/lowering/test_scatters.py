"""Long scatters, which threads make into copies of their result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij

from helpers import assert_close, normal, slow

COUNT = 2**18 + 5


def places(*shape):
    """Some lie outside an axis of 40, and none names its last element."""
    found = np.random.default_rng(0).integers(-50, 50, shape, np.int32)
    return np.where(found % 40 == 39, np.iinfo(np.int32).max, found)


@pytest.mark.parametrize("dtype", ["float32", *slow("int32", "uint8")])
def test_each_combiner(dtype):
    def scatters(x, i, y):
        return x.at[i].add(y), x.at[i].min(y), x.at[i].max(y)

    x, y = (np.round(3 * normal(n)).astype(np.int32).astype(dtype) for n in (40, COUNT))
    if dtype == "float32":
        x[-1], y[:3] = -0.0, (np.nan, np.inf, -np.inf)
    found = ij.export(scatters, x, places(COUNT), y).load()(x, places(COUNT), y)
    assert_close(found, jax.jit(scatters)(x, places(COUNT), y), 0)
    assert all(result[-1].tobytes() == x[-1].tobytes() for result in found)


def test_rows_that_two_axes_list_are_the_same_on_any_number_of_threads(tmp_path):
    def scatter(i, y):
        return jnp.ones((40, 9)).at[i].add(y, mode="clip")

    arguments = places(3, 10_003), normal(3, 10_003, 9)
    ij.export(scatter, *arguments).save(path := tmp_path / "m.vmfb")
    alone, shared = (ij.load(path, threads=n)(*arguments) for n in (1, 2))
    assert alone.tobytes() == shared.tobytes()
    assert_close(shared, scatter(*arguments), 1e-3)
