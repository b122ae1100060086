import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from helpers import assert_close, kernels_of, normal, slow

X, W = normal(5, 20), jnp.asarray(normal(20, 20, seed=1) / 4)


def thrice(step, start):
    return lax.fori_loop(0, 3, step, start)


def bits(i, x):
    n = lax.bitcast_convert_type(x, np.int32)
    mixed = (n >> 7 * i) ^ (n << 20 * i) ^ (n // (n % 3 - 1)) ^ lax.rem(n, i - 1)
    return (mixed.astype(np.uint8) + lax.population_count(n) + lax.clz(n)).astype(np.float32)


FUSED = {
    "recurrence": lambda x: lax.scan(lambda h, v: (jnp.tanh(h @ W + v), h), x[0], x),
    "gradient": jax.grad(
        lambda x: lax.scan(lambda h, v: (jnp.tanh(h @ W * v), h), x[0], x)[1].sum()
    ),
    "swap": lambda x: thrice(lambda _, s: (s[1], s[0] + s[1]), (x, -2 * x)),
    "moved_onto_itself": lambda x: thrice(lambda _, y: jnp.roll(y[::-1], 3, 1), x),
    "transposed_onto_itself": lambda x: thrice(lambda i, y: y.T + i * y[0], x[:, :5]),
    "update_from_itself": lambda x: thrice(lambda i, y: y.at[1:].set(y[:-1] + i), x),
    "old_value_after_an_update": lambda x: thrice(lambda i, y: y.at[i].set(0) + y[::-1], x),
    "carried_and_captured": lambda x: thrice(
        lambda i, y: y.at[i + 1].add(x[i] + x[:, 3:].sum()), x
    ),
    "nested": lambda x: thrice(lambda i, y: y + lax.fori_loop(0, i, lambda _, z: z / 2 + y, x), x),
    "reduction_in_the_test": lambda x: lax.while_loop(
        lambda y: y.sum() < 500, lambda y: lax.cond(y[0, 0] > 1, lambda: 2 * y, lambda: y + 1), x
    ),
    "switch": lambda x: thrice(
        lambda i, y: lax.switch(3 * i - 2, [jnp.exp, abs, jnp.negative], y), x
    ),
    "lookup": lambda x: thrice(lambda i, y: y + W[y.argmax(1) + 9 * i] * np.arange(20), x),
    "softmax": lambda x: thrice(lambda _, y: jax.nn.softmax(y) + jax.nn.softmax(y, 0), x),
    "integers": lambda x: thrice(bits, x),
    "noise": lambda x: thrice(
        lambda i, y: jnp.exp2(-y * y) + jax.random.normal(jax.random.key(i), y.shape), x
    ),
    "solve": lambda x: thrice(lambda _, y: jnp.linalg.solve(y @ y.T + jnp.eye(5), y), x),
}


@pytest.mark.parametrize("name", FUSED)
def test_a_short_loop_is_one_kernel(name, at_either_size):
    x = X.copy()
    artifact = ij.export(FUSED[name], x)
    assert "loop" in kernels_of(artifact)
    assert_close(artifact.load()(x), jax.jit(FUSED[name])(x), 1e-4)
    assert_close(x, X, 0)


DYNAMIC = {
    **{name: FUSED[name] for name in ("swap", "lookup", "softmax", "nested", "update_from_itself")},
    "recurrence": lambda x: lax.scan(lambda h, v: (jnp.tanh(h @ W + v @ W), h), W[0], x),
    "gradient": jax.grad(
        lambda x: lax.scan(lambda h, v: (jnp.tanh(h @ W * v), h), W[0], x)[1].sum()
    ),
    "batch": lambda x: lax.scan(lambda h, w: (jnp.tanh(h @ W + w), h.max(1)), x, W[:4]),
    "points": lambda x: thrice(lambda _, y: jnp.stack([y[:, 1], y[:, 0] / 2], 1), x[:, :2]),
    "two_sizes": lambda x: thrice(
        lambda _, s: (s[0] + 1, s[1] * 2 + jnp.pad(s[0], [(0, len(W)), (0, 0)])),
        (x, jnp.concatenate([x, W])),
    ),
    "sort": lambda x: thrice(lambda i, y: jnp.sort(y * (i - 1.5), 0) + x, x),
}
# A loop is one kernel if its steps are short at any size, or its rows need nothing of each other.
WHOLE_LOOPS = {
    **{name: ["loop"] for name in ("recurrence", "gradient")},
    **{name: ["batch"] for name in ("swap", "lookup", "nested", "points")},
}


@pytest.mark.parametrize(
    "name", ["gradient", "batch", *slow(*sorted(set(DYNAMIC) - {"gradient", "batch"}))]
)
def test_a_loop_over_dynamic_arrays_is_compiled_once_for_all_sizes(name):
    least = 2 if name in FUSED else 1
    artifact = ij.export(DYNAMIC[name], ij.like(X, shape="n, _", constraints=[f"n >= {least}"]))
    assert [x for x in kernels_of(artifact) if x in ("loop", "batch")] == WHOLE_LOOPS.get(name, [])
    module = artifact.load()
    for rows in (least, 2, 37, 500 if name in ("gradient", "recurrence") else 300_000):
        x = normal(rows, 20) / 4
        assert_close(module(x), jax.jit(DYNAMIC[name])(x), 1e-4)


@pytest.mark.parametrize("count", [14, 40])
@pytest.mark.exotic
def test_a_loop_takes_any_number_of_arrays(count, as_if_large):
    def function(x):
        parts = [jnp.resize(x, 70 + n) * n for n in range(count)]
        return thrice(
            lambda _, s: [a * b + 1 for a, b in zip(s, parts, strict=True)], [-p for p in parts]
        )

    artifact = ij.export(function, X)
    assert "loop" in kernels_of(artifact)
    assert_close(artifact.load()(X), jax.jit(function)(X), 1e-4)


def test_a_long_iteration_keeps_all_threads():
    artifact = ij.export(lambda x: thrice(lambda _, y: y @ y, x), normal(512, 512))
    assert "loop" not in kernels_of(artifact)
