"""Code that was written for a mesh or for an accelerator's kernels exports as it is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import iree.jax as ij

from helpers import assert_close, assert_matches_jax, normal

X, W = normal(4, 8), normal(8, 4, seed=1)
ROWS = PartitionSpec("devices")


def mesh_of(count, **options):
    return Mesh(np.array(jax.devices("cpu")[:count]), ("devices",), **options)


def collectives(x):
    count, index = lax.axis_size("devices"), lax.axis_index("devices")
    ring = [(i, (i + 1) % count) for i in range(count)]
    moved = lax.fori_loop(0, 2, lambda _, y: lax.ppermute(jnp.cumsum(y, 1), "devices", ring), x)
    gathered = lax.all_gather(jnp.sort(x @ W), "devices", tiled=True)
    return (
        moved + index,
        x - lax.pmean(x, "devices") * lax.pmax(x, "devices"),
        lax.psum_scatter(gathered, "devices", tiled=True),
        lax.all_to_all(x, "devices", 1, 1, tiled=True),
    )


@pytest.mark.parametrize("count", [1, 2])
def test_a_shard_map_with_collectives(count):
    mesh = mesh_of(count)

    def layer(x):
        x = lax.with_sharding_constraint(x, NamedSharding(mesh, ROWS))
        return jax.shard_map(collectives, mesh=mesh, in_specs=ROWS, out_specs=ROWS)(x)

    assert_matches_jax(layer, X)


def test_a_gradient_through_a_sum_over_one_device_at_any_size():
    summed = jax.shard_map(
        lambda x: lax.psum(jnp.tanh(x @ W).sum(), "devices"),
        mesh=mesh_of(1),
        in_specs=ROWS,
        out_specs=PartitionSpec(),
    )
    module = ij.export(jax.grad(summed), ij.like(X, shape="n, _")).load()
    assert_close(module(X[:3]), jax.grad(summed)(X[:3]))


def test_explicit_sharding_and_pmap_on_one_device():
    assert_matches_jax(jax.pmap(lambda x: x / lax.psum(x, "i").sum(), "i"), X[:1])
    with jax.set_mesh(mesh_of(1, axis_types=(AxisType.Explicit,))):
        weights = jax.device_put(W, ROWS)

        def layer(x):
            return jnp.sort(jnp.dot(jax.reshard(x, ROWS), weights, out_sharding=ROWS))

        assert_matches_jax(layer, X)


def blocked_matmul(x):
    def kernel(x_ref, w_ref, out_ref):
        @pl.when(pl.program_id(1) == 0)
        def _():
            out_ref[...] = jnp.zeros_like(out_ref)

        out_ref[...] += x_ref[...] @ w_ref[...]

    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((4, 4), x.dtype),
        grid=(2, 2),
        in_specs=[
            pl.BlockSpec((2, 4), lambda i, k: (i, k)),
            pl.BlockSpec((4, 4), lambda i, k: (k, 0)),
        ],
        out_specs=pl.BlockSpec((2, 4), lambda i, k: (i, 0)),
    )(x, W)


def test_a_pallas_kernel_is_interpreted_unasked():
    def batched(xs):
        return lax.map(jax.jit(blocked_matmul), xs) + jax.vmap(blocked_matmul)(xs)

    xs = np.stack([X, -X])
    assert_close(ij.export(batched, xs).load()(xs), 2 * xs @ W)
    assert ij.verify(blocked_matmul, X)
