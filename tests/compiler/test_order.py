"""An update in place comes after every read of the old value, however slow that read is."""

import functools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij

from c_programs import results_of
from helpers import assert_close, normal, sliced

SIZE = 256
A, B, X = (np.sign(normal(SIZE, SIZE, seed=seed)) for seed in range(3))


def slowly(x):
    return jnp.sign(jnp.sign(x @ x) @ x)


def put(table, row, i):
    return lax.dynamic_update_slice(table, row, (i, 0))


# Each gives a new `a`, and a result.
STATEMENTS = [
    lambda a, b, x, i: (a, slowly(x) + a),
    lambda a, b, x, i: (a, slowly(x) @ a),
    lambda a, b, x, i: (a, a[-2:]),
    lambda a, b, x, i: (a, a.sum(0)),
    lambda a, b, x, i: (a, lax.fori_loop(0, 3, lambda _, y: slowly(y + a), x)),
    lambda a, b, x, i: (a, lax.cond(i > 0, lambda: slowly(x) - a, lambda: x)),
    lambda a, b, x, i: (a, lax.dynamic_slice(x, (jnp.int32(a[-1, 0]), 0), (1, SIZE))),
    lambda a, b, x, i: (a, lax.cond(a[-1, 0] > 0, lambda: x[0], lambda: -x[1])),
    lambda a, b, x, i: (put(a, x[:1] + 2, SIZE - 1), 0),
    lambda a, b, x, i: (put(a, b[-1:] + 1, i), 0),
    lambda a, b, x, i: (a.at[jnp.arange(2) + i - 1].add(x[:2]), 0),
    lambda a, b, x, i: (lax.fori_loop(0, 2, lambda k, y: put(y, x[:1], i - k), a), 0),
    lambda a, b, x, i: (lax.cond(i > 0, lambda: put(a, -x[:1], i), lambda: a), 0),
    lambda a, b, x, i: (a + x, 0),
    lambda a, b, x, i: (a - b, 0),
    lambda a, b, x, i: (slowly(x) * b, 0),
]


def run(steps, returns, state, x, i):
    state, results = list(state), []
    for statement, which in steps:
        state[which], result = statement(state[which], state[1 - which], x, i)
        results.append(result)
    return tuple(state), results if returns else None


def test_a_slow_read_sees_the_old_value_within_a_call_and_across_calls():
    class Table(ij.Program):
        a, seen = A, B

        def read(self, x=ij.like(X)):
            self.seen = slowly(x) + self.a

        def write(self, x=ij.like(X), i=ij.like(np.int32(0))):
            self.a = put(self.a, x[:1] + 2, i)

        def both(self, x=ij.like(X), i=ij.like(np.int32(0))):
            result, self.a = slowly(x) + self.a, put(self.a, x[:1] + 2, i)
            return result

        def get(self):
            return self.seen

    artifact, expected = ij.export(Table), slowly(X) + A
    for _ in range(10):
        assert_close(artifact.load("local-task").both(X, SIZE - 1), expected, 0)
        table = artifact.load("local-task")
        table.read(X), table.write(X, SIZE - 1)
        assert_close(table.get(), expected, 0)


def random_procedure(rng):
    steps = [(rng.choice(STATEMENTS), rng.random() < 0.3) for _ in range(rng.randint(1, 5))]
    return functools.partial(run, steps, rng.random() < 0.7)


def random_program(rng):
    """A Program, and a function that gives JAX's results for some calls and then for `get`."""
    functions = {f"step{index}": random_procedure(rng) for index in range(6)}
    jitted = {name: jax.jit(function) for name, function in functions.items()}

    def as_procedure(function):
        def procedure(self, x=ij.like(X), i=ij.like(np.int32(0))):
            self.tables, results = function(self.tables, x, i)
            return results

        return procedure

    def under_jit(names):
        state, results = (A, B), []
        for name in names:
            state, result = jitted[name](state, X, SIZE - 1)
            results.append(result)
        return results, state

    members = {name: as_procedure(function) for name, function in functions.items()}
    members |= {"tables": (A, B), "get": lambda self: self.tables}
    return type("Tables", (ij.Program,), members), under_jit


def random_calls(rng):
    return [f"step{index}" for index in rng.choices(range(6), k=4)]


@pytest.mark.parametrize("seed", [4, 11, *sliced(range(12, 100), 100)[1:]])
def test_random_reads_and_updates(seed, at_either_size):
    program, under_jit = random_program(rng := random.Random(seed))
    artifact = ij.export(program)
    for _ in range(10):
        names, module = random_calls(rng), artifact.load("local-task")
        found = [getattr(module, name)(X, SIZE - 1) for name in names], module.get()
        assert_close(found, under_jit(names), 0)


@pytest.mark.conformance
@pytest.mark.parametrize("seed", sliced(range(20), 10))
def test_random_reads_and_updates_from_c(seed, tmp_path, as_if_large):
    program, under_jit = random_program(rng := random.Random(seed))
    results, state = under_jit(names := random_calls(rng))
    calls = [(name, (), (X, SIZE - 1), like) for name, like in zip(names, results, strict=True)]
    library = ij.export_c(program, path=tmp_path / "m")
    assert_close(results_of(library, [*calls, ("get", (), (), state)]), (results, state), 0)
