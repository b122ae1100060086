"""Sharded programs on virtual devices, beside the same on the CPU's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from helpers import assert_close, normal

M = normal(8, 8)
RING = [(0, 1), (1, 2), (2, 3), (3, 0)]


def grid(platform, types=AxisType.Auto):
    devices = np.array(jax.devices(platform))[[2, 0, 3, 1]].reshape(2, 2)
    return Mesh(devices, ("a", "b"), axis_types=(types, types))


def assert_same_shards(run, types=AxisType.Auto):
    ours, theirs = (jax.tree.leaves(run(grid(name, types))) for name in ("iree", "cpu"))
    assert_close(ours, theirs, 1e-4)
    for x, y in zip(ours, theirs, strict=True):
        assert {device.platform for device in x.devices()} == {"iree"}
        assert [(s.device.id, s.index) for s in x.addressable_shards] == [
            (s.device.id, s.index) for s in y.addressable_shards
        ]


def mapped(body, spec=P(("a", "b")), **options):
    return lambda mesh: jax.jit(
        jax.shard_map(body, mesh=mesh, in_specs=spec, out_specs=spec, **options)
    )(M)


def test_shardings_propagate():
    def run(mesh):
        x = jax.device_put(M, NamedSharding(mesh, P("b", "a")))
        placed = jax.jit(jnp.negative, out_shardings=NamedSharding(mesh, P(None, ("b", "a"))))
        return jax.jit(lambda x, y: (x * y, (x @ x).sum(0), x.sum()))(x, M), placed(x)

    assert_same_shards(run)


def test_explicit_shardings_with_our_rules():
    def run(mesh):
        with jax.set_mesh(mesh):
            x = jax.device_put(M, P("a"))
            return jax.jit(lambda x: (jnp.sort(x).cumsum(1), x @ M, jax.grad(jnp.sum)(x)))(x)

    assert_same_shards(run, AxisType.Explicit)


def test_pmap():
    def share(x):
        return x / lax.psum(abs(x), "i")

    y = jax.pmap(share, "i", devices=jax.devices("iree"))(M[:4])
    assert y.devices() == set(jax.devices("iree"))
    assert_close(y, M[:4] / abs(M[:4]).sum(0))


def test_collectives():
    def body(x):
        both = ("a", "b")
        return [
            lax.ppermute(x, both, RING) + lax.ppermute(x, "b", [(0, 1)]),
            lax.psum(x, "a") + lax.pmax(x, "b") + lax.pmin(x, both) + lax.axis_index("a"),
            lax.all_gather(x, ("b", "a"), tiled=True),
            lax.all_to_all(x, "b", 1, 0, tiled=True),
            lax.psum_scatter(x, both, scatter_dimension=1, tiled=True),
            jnp.sort(x).at[0, lax.axis_index("b")].add(1),
            jax.grad(lambda x: lax.psum((x**2).sum(), both))(x),
        ]

    assert_same_shards(mapped(body))


def test_collectives_in_loops_and_branches_that_devices_take_differently():
    def body(x):
        row = lax.axis_index("a")
        x = lax.fori_loop(0, row + 1, lambda _, x: x + lax.ppermute(x, "b", [(0, 1), (1, 0)]), x)
        return lax.cond(row == 0, lambda: x * lax.psum(x, "b"), lambda: x - 1)

    expected = M.reshape(2, 2, 2, 8).copy()
    for row in (0, 1, 1):
        expected[row] += expected[row, ::-1]
    expected = np.stack([expected[0] * expected[0].sum(0), expected[1] - 1])
    assert_close(mapped(body, check_vma=False)(grid("iree")), expected.reshape(8, 8))


def test_maps_over_some_axes_inside_each_other():
    def inner(x):
        return x + lax.psum(x, "b") * lax.pmax(x, "a")

    def outer(x):
        spec = P(None, "b")
        return jax.shard_map(inner, in_specs=spec, out_specs=spec, axis_names={"b"})(x) * 2

    blocks = M.reshape(2, 4, 2, 4)
    expected = (blocks + blocks.sum(2, keepdims=True) * blocks.max(0)) * 2
    assert_close(mapped(outer, P("a"), axis_names={"a"})(grid("iree")), expected.reshape(8, 8))


@pytest.mark.parametrize("manual", [True, False])
def test_a_callback_runs_once_or_for_each_device(manual):
    seen = []

    def body(x):
        jax.debug.callback(lambda x: seen.append(np.asarray(x)), x)
        return x

    mesh = grid("iree")
    mapped(body)(mesh) if manual else jax.jit(body)(jax.device_put(M, NamedSharding(mesh, P("a"))))
    jax.effects_barrier()
    assert_close(np.concatenate(seen), M)
