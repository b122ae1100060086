"""Random programs on real and complex floats, with gradients through nested branches and loops.

    python tests/random_numerics.py FIRST_SEED COUNT

runs COUNT programs against JAX, and lists those that fail. A program follows from its seed alone.
Each of its steps turns a pair of square matrices into another pair, so any steps can be chained.
"""

import os
import random
import sys
import tempfile
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import iree.jax as ij
from iree.jax.compiler import choices

DTYPES = ["float32", "float64", "complex64", "complex128", "complex128"]
# The last is too large for a serial kernel.
SIZES = [1, 2, 2, 3, 4, 4, 4, 8, 8, 16, 17, 96]
PROGRAMS_PER_EXPORT = 5


def bounded(x):
    return x * (1 / (1 + x.real**2 + x.imag**2))


def unit(x):
    return 1j if jnp.iscomplexobj(x) else -1


def row(x, i):
    return i % len(x)


def zeros(x):
    return jnp.zeros(x.shape, x.dtype)


def eye(x):
    return jnp.eye(len(x), dtype=x.dtype)


# Each takes the pair and an index that is known only at run time, and gives one matrix.
ARITHMETIC = [
    lambda a, b, i: bounded(a * b) + a,
    lambda a, b, i: a - unit(a) * b.conj(),
    lambda a, b, i: jnp.sin(a.real) * b,
    lambda a, b, i: bounded(a @ b),
    lambda a, b, i: bounded(a.T.conj() @ b[row(a, i)]) + b,
    lambda a, b, i: a.real * b.imag + b.real + zeros(a),
    lambda a, b, i: jnp.where(jnp.arange(len(a)) > i, a, b.T),
    lambda a, b, i: a * b.mean(0) + bounded(jnp.trace(b)),
    lambda a, b, i: bounded(jnp.cumsum(a, 1)) + jnp.roll(b, 1, 0),
    lambda a, b, i: a.at[row(a, i)].set(b[0]),
    lambda a, b, i: a.at[:, jnp.stack([i, 0]) % len(a)].add(b[:, :1]),
]
FROM_ZEROS = [
    lambda a, b, i: zeros(a),
    lambda a, b, i: zeros(a).at[0].set(1) * b,
    lambda a, b, i: zeros(a).at[row(a, i)].set(a[0]) + b,
    lambda a, b, i: zeros(a).at[row(a, i), 0].set(unit(a)) @ b + a,
    lambda a, b, i: zeros(a).at[jnp.stack([i, i + 1]) % len(a)].add(b[-1]) - a,
    lambda a, b, i: lax.dynamic_update_slice(zeros(a), b[:1], (i, i)) + zeros(a).at[-1].set(a[0]),
    lambda a, b, i: jnp.pad(a[1:], ((0, 1), (0, 0))) + jnp.diag(b[0]),
    lambda a, b, i: jnp.concatenate([zeros(a)[:, :1], b[:, 1:]], 1) + jnp.tril(a),
    lambda a, b, i: eye(a).at[row(a, i)].multiply(2) @ b / 2,
]
COSTLY = [
    lambda a, b, i: jnp.exp(unit(a) * bounded(b)) * a,
    lambda a, b, i: jnp.linalg.solve(2 * eye(a) + bounded(a) / len(a), b),
    lambda a, b, i: jnp.linalg.cholesky(eye(a) + (x := bounded(a) / len(a)) @ x.T.conj()) * b,
    lambda a, b, i: jnp.fft.ifft(a).real * b,
]


class Writer:
    """Draws steps, which are functions of the pair and the index that give the next pair."""

    def __init__(self, rng):
        self.pick, self.chance = rng.choice, lambda odds: rng.random() < odds
        self.loops_and_branches = rng.choice([1, 1, 2, 2, 2, 2, 3])

    def block(self, may_be_unbounded):
        steps = [self.step(may_be_unbounded) for _ in range(1 + self.chance(0.15))]

        def run(pair, i):
            for step in steps:
                pair = step(pair, i)
            return pair

        return run

    def step(self, may_be_unbounded):
        """JAX cannot transpose a loop of unbounded length."""
        if self.loops_and_branches and self.chance(0.85):
            self.loops_and_branches -= 1
            kinds = [self.cond, self.switch, self.fori_loop, self.scan, self.transformed]
            kind = self.pick(kinds + [self.while_loop] * may_be_unbounded)
            return kind(lambda free=may_be_unbounded: self.block(free))
        families = [ARITHMETIC] * 12 + [FROM_ZEROS] * 12 + [COSTLY]
        compute, keep = self.pick(self.pick(families)), self.pick([0, 0, 0, 1, 1, None])

        def step(pair, i):
            new = compute(*pair, i)
            return new, new if keep is None else pair[keep]

        return step

    def cond(self, block):
        arms = block(), block() if self.chance(0.5) else lambda pair, _: pair
        parity = self.pick([0, 1])
        return lambda pair, i: lax.cond(i % 2 == parity, *arms, pair, i)

    def switch(self, block):
        arms = [block(), block(), lambda pair, _: (pair[1], zeros(pair[0]))]
        shift = self.pick([0, 1, 2])
        return lambda pair, i: lax.switch((i + shift) % 3, arms, pair, i)

    def fori_loop(self, block):
        body, turns, starts_empty = block(), self.pick([1, 2, 3]), self.chance(0.3)

        def step(pair, i):
            first = (pair[0], zeros(pair[0])) if starts_empty else pair
            return lax.fori_loop(0, turns, lambda k, pair: body(pair, i + jnp.int32(k)), first)

        return step

    def scan(self, block):
        body, is_reversed = block(), self.chance(0.3)

        def step(pair, i):
            def turn(a, k):
                return body((a, pair[1]), k)

            last, stacked = lax.scan(turn, pair[0], i + np.int32([0, 1, 2]), reverse=is_reversed)
            return last, stacked[1] - stacked[2] / 2

        return step

    def while_loop(self, block):
        body = block()

        def step(pair, i):
            def turn(state):
                return state[0] + 1, body(state[1], state[0])

            return lax.while_loop(lambda state: state[0] < i % 4, turn, (0 * i, pair))[1]

        return step

    def transformed(self, block):
        body = block(False)

        def mapped(pair, i):
            return tuple(x.mean(0) for x in jax.vmap(body, (None, 0))(pair, i + np.int32([0, 1])))

        def pulled_back(pair, i):
            return tuple(map(bounded, jax.vjp(lambda pair: body(pair, i), pair)[1](pair)[0]))

        return self.pick([jax.checkpoint(body), mapped, pulled_back])


def program(seed):
    """A function, and its arguments. It needs 64-bit types."""
    rng = random.Random(seed)
    mode = rng.choice(["gradient"] * 4 + ["tangent", "value"])
    body = Writer(rng).block(may_be_unbounded=mode != "gradient")

    def loss(pair, i):
        a, b = body(pair, i)
        return (a * a.conj() + unit(a) * b).real.mean(), a

    def function(pair, i):
        if mode == "gradient":
            return jax.grad(loss, has_aux=True)(pair, i)
        if mode == "tangent":
            return jax.jvp(lambda pair: body(pair, i), (pair,), (pair[::-1],))
        return body(pair, i), pair

    size, dtype = rng.choice(SIZES), np.dtype(rng.choice(DTYPES))
    real, imag = np.random.default_rng(seed).normal(0, 0.7, (2, 2, size, size))
    pair = (real + 1j * imag if dtype.kind == "c" else real).astype(dtype)
    return function, (tuple(pair), np.int32(rng.randrange(6)))


def agrees(found, expected, slack=0):
    """Within a tolerance of the largest result, since a gradient may cancel to nothing."""
    pairs = list(zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True))
    scale = max(np.abs(theirs).max() for _, theirs in pairs)
    tolerance = 2000 * np.finfo(pairs[0][1].dtype).eps * scale + slack
    return all(x.dtype == y.dtype and np.abs(x - y).max() <= tolerance for x, y in pairs)


def wrong_among(seeds):
    """The seeds whose programs give other results than JAX's. They share one export."""
    with jax.enable_x64():
        functions, given = zip(*map(program, seeds), strict=True)

        def together(given):
            return [function(*args) for function, args in zip(functions, given, strict=True)]

        found = ij.export(together, given).load()(given)
        expected = jax.jit(together, compiler_options={"xla_backend_optimization_level": 0})(given)
        results = zip(seeds, functions, given, found, expected, strict=True)
        suspects = [case[:4] for case in results if not agrees(*case[3:])]
        return [seed for seed, *case in suspects if not agrees_without_jit(*case)]


def agrees_without_jit(function, args, found):
    """Where the two differ, that is right. It allows for what the inputs' last place can move."""
    pair, i = args
    with jax.disable_jit():
        expected = function(pair, i)
        moved = function(tuple(x * (1 + np.finfo(x.dtype).eps) for x in pair), i)
    changes = jax.tree.map(lambda x, y: np.abs(x - y).max(), expected, moved)
    return agrees(found, expected, slack=max(jax.tree.leaves(changes)))


def main(first, count):
    # A fallback's warning is a failure too.
    warnings.simplefilter("error", UserWarning)
    failures = 0
    for number, start in enumerate(range(first, first + count, PROGRAMS_PER_EXPORT)):
        seeds = range(start, min(start + PROGRAMS_PER_EXPORT, first + count))
        # Every fourth time, small arrays take the way of large ones.
        longest = choices.LONGEST_JOINED * bool(start // PROGRAMS_PER_EXPORT % 4)
        try:
            with mock.patch.object(choices, "LONGEST_JOINED", longest):
                verdict = f"wrong: {wrong}" if (wrong := wrong_among(seeds)) else ""
        except Exception as error:
            verdict = repr(error)
        failures += bool(verdict)
        print(f"{seeds.start} to {seeds[-1]}: {verdict or 'right'}", flush=True)
        if number % 8 == 7:
            jax.clear_caches()
    return failures


if __name__ == "__main__":
    # The cache does not know of the patch.
    with tempfile.TemporaryDirectory() as cache:
        os.environ["IREE_JAX_CACHE_DIR"] = cache
        sys.exit(main(*map(int, sys.argv[1:])) > 0)
