import jax
import jax.numpy as jnp
import optax
import pytest

import iree.jax as ij
from iree.jax.compiler.plan.steps import Role

from helpers import assert_close, kernels_of, normal

A, B, X = (normal(150, 150, seed=seed) for seed in range(3))

STEPS = {
    "each_reads_the_other": lambda a, b, x: (a + b, b - a * x, 0),
    "apart_but_reading_the_other": lambda a, b, x: (a + b.T, b * a[::-1], 0),
    "old_values_are_returned": lambda a, b, x: (a + x, b * 2, (a, b @ x, b.sum(0))),
    "one_value_for_both": lambda a, b, x: (both := a + b + x, both, 0),
    "old_value_moves_on": lambda a, b, x: (a + x, a, b),
    "read_through_a_broadcast": lambda a, b, x: (a + a[:1], b + x[0], 0),
    "argument_is_kept": lambda a, b, x: (a + b, x, 0),
}
# The new values that need new memory, since their old ones are still read or handed on.
NOT_IN_PLACE = {
    "apart_but_reading_the_other": "ab",
    "old_values_are_returned": "a",
    "old_value_moves_on": "a",
}


@pytest.mark.parametrize("name", STEPS)
def test_an_update_in_place_loses_no_old_value(name, plans):
    class Pair(ij.Program):
        a, b = A, B

        def step(self, x=ij.like(X)):
            self.a, self.b, result = STEPS[name](self.a, self.b, x)
            return result

        def read(self):
            return self.a, self.b

    artifact = ij.export(Pair)
    moved = (key[0] for key, x in plans["step"].stores.items() if x.role is not Role.STATE)
    assert "".join(sorted(moved)) == NOT_IN_PLACE.get(name, "")
    for module in (artifact.load(), artifact.load()):
        state, found, expected = (A, B), [], []
        for _ in range(3):
            *state, result = jax.jit(STEPS[name])(*state, X)
            found.append((module.step(X), module.read()))
            expected.append((result, state))
        assert_close(found, expected, 1e-4)


def test_adam_trains_as_under_jit():
    optimizer = optax.adam(1e-3, eps=1e-3)

    def train(state, x):
        loss, grads = jax.value_and_grad(lambda w: jnp.tanh(x @ w[0] / 12).dot(w[1]).var())(
            state[0]
        )
        updates, moments = optimizer.update(grads, state[1])
        return (optax.apply_updates(state[0], updates), moments), loss

    start = (A, B), optimizer.init((A, B))

    class Trainer(ij.Program):
        state = start

        def step(self, x=ij.like(X)):
            self.state, loss = train(self.state, x)
            return loss

    artifact = ij.export(Trainer)
    assert "update" in kernels_of(artifact)
    module, state = artifact.load(), start
    for _ in range(5):
        state, loss = jax.jit(train)(state, X)
        assert_close(module.step(X), loss)
