"""Random chains of indexing, updates, casts, reshapes and loops agree with JAX.

The run is seeded. For a longer one: HYPOTHESIS_EXAMPLES=500 HYPOTHESIS_SEED=1 pytest ...
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, note, seed, settings
from hypothesis import strategies as st
from jax import lax

import iree.jax as ij

from helpers import assert_close, slow

DTYPES = ["float32", "int32", "uint8", "int8", "uint32", "bool", "float16", "bfloat16", "complex64"]
INDEX_DTYPES = ["int32", "int8", "uint8", "uint32"]
# Few, small and whole, so that all dtypes compute exactly.
INDICES = np.int32([0, 1, 2, -1, 1, 3, -7, 5, 100, -100, 4, 0])


class Choices:
    """Draws at the first trace, and repeats itself at later ones."""

    def __init__(self, rng):
        self.rng, self.made, self.position = rng, [], 0

    def __call__(self, options):
        if self.position == len(self.made):
            self.made.append(self.rng.choice(list(options)))
        self.position += 1
        return self.made[self.position - 1]


def some_indices(pick, indices):
    start, shape = pick(range(8)), pick([(), (1,), (3,), (2, 2)])
    return indices[start : start + int(np.prod(shape))].reshape(shape).astype(pick(INDEX_DTYPES))


def some_key(pick, x, indices):
    slices = [slice(None), slice(1, None), slice(None, None, -2), slice(1, 3), slice(0, None, 2)]
    parts = [
        pick([*slices, "array", "array", "array", 0]) for _ in range(pick(range(1, x.ndim + 1)))
    ]
    array = some_indices(pick, indices)
    return tuple((array + i) if part == "array" else part for i, part in enumerate(parts))


def filler(shape, dtype):
    return (jnp.arange(np.prod(shape, dtype=int)).reshape(shape) % 3).astype(dtype)


def read(pick, x, indices):
    mode = pick([{}, {"mode": "clip"}, {"mode": "fill", "fill_value": 1}])
    return x.at[some_key(pick, x, indices)].get(**mode)


def update(pick, x, indices):
    at, mode = x.at[some_key(pick, x, indices)], pick(["drop", "clip"])
    verb = pick(["set", "min", "max", *["add", "multiply"] * (x.dtype != bool)])
    shape = jax.eval_shape(at.get).shape
    new = jnp.resize(x, shape) if verb == "set" and pick([True, False]) else filler(shape, x.dtype)
    return getattr(at, verb)(new, mode=mode)


def window(pick, x, indices):
    sizes = [pick(range(1, n + 1)) for n in x.shape]
    starts = indices.astype(pick(INDEX_DTYPES))
    part = lax.dynamic_slice(x, [starts[pick(range(12))] for _ in sizes], sizes)
    return lax.dynamic_update_slice(x, part, [starts[pick(range(12))] for _ in sizes])


def cast(pick, x, _):
    return x.real.astype(pick(DTYPES))


def rearrange(pick, x, _):
    axis = pick(range(x.ndim))
    return pick(
        [
            lambda x, _: x.T,
            lambda x, _: x.reshape(-1, x.shape[0]),
            lambda x, a: jnp.flip(x, a),
            lambda x, a: jnp.roll(x, 2, a),
            lambda x, a: jnp.concatenate([x, jnp.zeros_like(x)], a),
            lambda x, _: jnp.pad(x, 1),
            lambda x, a: jnp.sort(x, a),
            lambda x, a: jnp.argsort(x, a),
            lambda x, a: x.argmax(a) if x.dtype.kind != "c" else x,
            lambda x, a: x.max(a, keepdims=True),
            lambda x, a: lax.cummax(x, a) if x.dtype != bool else x.cumsum(a),
            lambda x, _: x.real.astype(np.float32) @ filler((x.shape[-1], 2), np.float32),
        ]
    )(x, axis)


def in_place(pick, x, indices):
    """A step that keeps the type, traced once whatever calls it."""
    closed = jax.make_jaxpr(lambda x, i: pick([update, window, update, loop, branch])(pick, x, i))(
        x, indices
    )
    return lambda x, i: jax.core.eval_jaxpr(closed.jaxpr, closed.consts, x, i)[0]


def loop(pick, x, indices):
    step, turns = in_place(pick, x, indices), pick([2, "none", "some"])
    turns = {"none": indices[0], "some": indices[2]}.get(turns, turns)
    pair = lax.fori_loop(0, turns, lambda i, s: (step(s[1], indices + i), s[0]), (x, x))
    return pair[pick([0, 1])]


def branch(pick, x, indices):
    return lax.cond(
        indices[pick([0, 1])] > 0, in_place(pick, x, indices), lambda x, _: x, x, indices
    )


def mapped(pick, x, indices):
    rows = jnp.stack([indices, indices[::-1]])
    step = in_place(pick, x, indices)
    if pick([True, False]):
        return jax.vmap(step, (None, 0))(x, rows)
    return lax.scan(lambda y, i: (step(y, i), y), x, rows)[1]


STEPS = [read, read, update, update, window, cast, rearrange, rearrange, loop, branch, mapped]


@pytest.mark.parametrize("stream", [0, *slow(1)])
def test_a_random_program(stream):
    @seed(2 * int(os.environ.get("HYPOTHESIS_SEED", "0")) + stream)
    @settings(
        max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", "6")),
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.randoms(use_true_random=True),
        st.lists(st.integers(1, 5), min_size=1, max_size=3),
        st.sampled_from(DTYPES),
    )
    def agrees(rng, shape, dtype):
        pick = Choices(rng)

        def program(x, indices):
            pick.position, values = 0, [x]
            for _ in range(6):
                usable = [i for i, v in enumerate(values) if 0 < v.size < 500 and 0 < v.ndim < 5]
                values.append(pick(STEPS)(pick, values[pick(usable[-2:])], indices))
            # Some old values, which an update in place would have changed.
            return [value for value in values[:-1] if pick([True, False])], values[-1]

        x = np.random.default_rng(rng.getrandbits(32)).integers(-2, 6, shape).astype(dtype)
        note(jax.make_jaxpr(program)(x, INDICES))
        actual = ij.export(lambda *args: program(*args), x, INDICES).load()(x, INDICES)
        assert_close(actual, jax.jit(program)(x, INDICES), 0)

    agrees()
