"""Compares random mixes of views, updates, reductions and batched loops with JAX.

    python tests/random_fusions.py FIRST_SEED COUNT [CPU]

All values are small integers, so any order of a sum gives the same answer in every dtype.
"""

import math
import random
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import iree.jax as ij

DTYPES = ["float32"] * 4 + ["int32"] * 2 + ["float64", "int64", "bfloat16", "float16", "int8"]
DTYPES += ["uint8", "int16", "uint32"]
SIZES = 1, 2, 3, 3, 4, 5, 7, 8, 12, 16, 17, 24, 33, 48, 64, 100, 130, 257, 1000, 4099
LARGEST = 300_000
PROGRAMS_PER_EXPORT = 5


def is_static(*sizes):
    return all(isinstance(size, int) for size in sizes)


def guess(size):
    return size if is_static(size) else 100


def small(x, dtype=None):
    """Brings whole numbers back to 0 to 15."""
    return (x.astype(np.int32) & 15).astype(dtype or x.dtype)


class Writer:
    """Each method of `STEPS` makes an array from `x`, and perhaps from earlier ones."""

    def __init__(self, seed):
        self.random, self.pool, self.log, self.depth = random.Random(seed), [], [], 0

    def run(self, arrays, length):
        outer, self.pool = self.pool, list(arrays)
        try:
            for _ in range(length):
                x = self.pool[-1] if self.random.random() < 0.7 else self.random.choice(self.pool)
                name = self.random.choice(STEPS + CONTROL * (self.depth < 2))
                try:
                    y = getattr(self, name)(x if x.ndim else x[None])
                except (
                    jax.errors.InconclusiveDimensionOperation,
                    TypeError,
                    ValueError,
                    IndexError,
                ):
                    continue  # JAX refuses it at these sizes.
                if y.ndim < 5 and 0 < math.prod(map(guess, y.shape)) <= LARGEST:
                    self.pool.append(y)
                    self.log.append(f"{'  ' * self.depth}{name} {x.shape} {y.dtype}{y.shape}")
            return self.pool
        finally:
            self.pool = outer

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def other(self, shape, dtype):
        """An earlier array, made to fit."""
        y = self.random.choice([y for y in self.pool if y.shape == shape] or self.pool)
        if y.shape != shape:
            size = math.prod(shape)
            y = jnp.append(y, 1)
            y = y[jnp.arange(size) % y.size].reshape(shape)
        return y.astype(dtype)

    def places(self, shape, limit):
        """Some lie outside. None is narrow, since XLA's bound for a scatter would wrap around."""
        dtype = self.random.choice([np.int32, np.int32, np.int64, np.int32, np.int64, np.uint32])
        steps = jnp.arange(math.prod(shape)).reshape(shape) * self.random.choice([0, 1, 1, 7])
        if self.random.random() < 0.7:
            steps = (steps + self.other(shape, np.int32)) % (limit + 2)
        return (steps - self.random.randrange(2)).astype(dtype)

    def arithmetic(self, x):
        y = self.other(x.shape, x.dtype)
        name = self.random.choice(["add", "multiply", "maximum", "minimum", "where", "long"])
        if name == "long":
            for n in range(self.random.choice([5, 12])):
                x = small(x * 3 + y + n)
            return x
        if name == "where":
            return jnp.where(x > 6, y, x)
        return small(getattr(jnp, name)(x, y))

    def convert(self, x):
        return x.astype(self.random.choice(DTYPES))

    def table(self, x):
        rng = np.random.default_rng(self.random.randrange(1000))
        return small(x + rng.integers(0, 9, x.shape[-1]).astype(x.dtype))

    def iota(self, x):
        steps = lax.broadcasted_iota(np.int32, x.shape, self.axis(x)) * self.random.randint(-2, 3)
        return jnp.where(steps + 3 < self.random.randrange(20), x, small(steps, x.dtype))

    def transpose(self, x):
        return x.transpose(self.random.sample(range(x.ndim), x.ndim))

    def reshape(self, x):
        sizes = list(x.shape)
        axis, factor = self.axis(x), self.random.choice([2, 3, 4, 8, 10])
        if is_static(sizes[axis]) and sizes[axis] % factor == 0:
            sizes[axis : axis + 1] = factor, sizes[axis] // factor
        if self.random.random() < 0.5:
            self.random.shuffle(sizes)
        if self.random.random() < 0.5:
            sizes[axis : axis + 2] = [math.prod(sizes[axis : axis + 2])]
        return x.reshape(sizes)

    def slice(self, x):
        start, stop = self.random.choice([None, 1, 2]), self.random.choice([None, None, -1, -3])
        part = slice(start, stop, self.random.choice([1, 1, 1, 2, 3]))
        return x[(slice(None),) * self.axis(x) + (part,)]

    def flip(self, x):
        return jnp.flip(x, self.axis(x))

    def roll(self, x):
        return small(jnp.roll(x, self.random.choice([1, -1, 2, 19]), self.axis(x)) + x)

    def concatenate(self, x):
        parts = [x, self.other(x.shape, x.dtype), small(x + 1)][: self.random.randint(2, 3)]
        return self.random.choice([jnp.concatenate, jnp.stack])(parts, self.axis(x))

    def pad(self, x):
        amounts = [(0, 0, 0)] * x.ndim
        for _ in range(2):
            low, high = (self.random.choice([0, 1, 1, 2, 5, -1]) for _ in range(2))
            amounts[self.axis(x)] = low, high, self.random.choice([0, 0, 0, 1, 2])
        return lax.pad(x, np.array(3, x.dtype), amounts)

    def broadcast(self, x):
        axis = self.random.randint(0, x.ndim)
        shape = (*x.shape[:axis], self.random.choice(SIZES[:12]), *x.shape[axis:])
        return jnp.broadcast_to(jnp.expand_dims(x, axis), shape)

    def gather(self, x):
        axis, mode = self.axis(x), self.random.choice(["clip", "fill"])
        if self.random.random() < 0.5:
            places = self.places(x.shape, x.shape[axis]).astype(np.int32)
            return jnp.take_along_axis(x, places, axis, mode, 2)
        places = self.places((self.random.choice(SIZES),), x.shape[axis])
        return jnp.take(x, places.astype(np.int32), axis, mode=mode, fill_value=2)

    def scatter(self, x):
        """Windows of rows, which may overlap."""
        count, rows = self.random.choice(SIZES[:16]), self.random.choice([1, 1, 2, 9, 20])
        axis = self.axis(x)
        window = (*x.shape[:axis], rows, *x.shape[axis + 1 :])
        if count * math.prod(map(guess, window)) > LARGEST:
            count = 2
        numbers = lax.ScatterDimensionNumbers(tuple(range(1, x.ndim + 1)), (), (axis,))
        scatter = self.random.choice([lax.scatter_add, lax.scatter_max, lax.scatter_min])
        wide = x.dtype if x.dtype.itemsize >= 4 else np.int32
        places, updates = self.places((count, 1), x.shape[axis]), self.other((count, *window), wide)
        base = self.random.choice([x, x, jnp.zeros_like(x)]).astype(wide)
        found = scatter(base, places, updates, numbers, mode=self.random.choice(["drop", "clip"]))
        return small(found + x.astype(wide) if self.random.random() < 0.4 else found, x.dtype)

    def window(self, x):
        shape = [self.random.choice([n, n, n - 1, 1, n // 2]) for n in x.shape]
        starts = [self.random.choice([0, 1, self.other((), np.int32)]) for _ in shape]
        return [jnp.int32(start) for start in starts], shape

    def dynamic_slice(self, x):
        return lax.dynamic_slice(x, *self.window(x))

    def update(self, x):
        starts, shape = self.window(x)
        source = self.random.choice([x, self.other(x.shape, x.dtype)])
        part = lax.dynamic_slice(source, self.window(x)[0], shape)
        found = lax.dynamic_update_slice(x, self.random.choice([part, small(part + 1)]), starts)
        if self.random.random() < 0.3:
            return jnp.where(self.other(x.shape[-1:], np.int32) > 5, found, x)
        return found

    def reduce(self, x):
        axes = tuple({self.axis(x), self.axis(x)})
        name = self.random.choice(["sum", "sum", "max", "min", "argmax", "any", "all"])
        given = x > 1 if name in ("any", "all") else x.astype(np.float32) if name == "sum" else x
        keeps = self.random.random() < 0.6
        found = getattr(jnp, name)(given, axes[0] if name == "argmax" else axes, keepdims=keeps)
        return small(small(found, x.dtype) + x) if keeps else small(found, x.dtype)

    def product(self, x):
        y = self.other((x.shape[-1], self.random.choice([1, 3, 20])), np.float32)
        return small(x.astype(np.float32) @ y, x.dtype)

    def running(self, x):
        if not all(size >= 1 for size in x.shape):
            raise ValueError("JAX's own lowering needs an element")
        total = self.random.choice([lax.cumsum, lax.cumsum, lax.cummax, lax.cummin])
        given = x if x.dtype.itemsize >= 4 or total is not lax.cumsum else x.astype(np.int32)
        return small(total(given, self.axis(x), self.random.random() < 0.3), x.dtype)

    def step(self, *arrays):
        """New arrays with the types of these. JAX may trace it twice, so it has its own seed."""
        seed, around = self.random.random(), self.pool[-2:]

        def step(*given):
            inner = Writer(seed)
            inner.depth, inner.log = self.depth + 1, self.log
            inner.pool = inner.run([*around, *given], inner.random.randint(1, 4))[-3:]
            found = (x + inner.other(x.shape, x.dtype) for x in given[: len(arrays)])
            return tuple(map(small, found))

        return step

    def counted(self, x):
        start = x, self.random.choice(self.pool)
        step = self.step(*start)
        return lax.fori_loop(0, 3, lambda _, s: step(*s), start)[0]

    def scan(self, x):
        first = x.max(0, initial=0)
        step, reverse = self.step(first), self.random.random() < 0.3
        return lax.scan(lambda h, row: (*step(h, row), h), first, x[:20], reverse=reverse)[1]

    def branch(self, x):
        step = self.step(x)
        return lax.cond(x.max(initial=0) % 2 == 0, lambda: step(x)[0], lambda: x)

    def uneven(self, x):
        """Under `vmap`, each item has its own number of iterations."""
        step, end = self.step(x), x.astype(np.int32).sum() % 5
        return lax.while_loop(lambda s: s[0] < end, lambda s: (s[0] + 1, *step(s[1])), (0, x))[1]

    def mapped(self, x):
        def item(row):
            inner = Writer(seed)
            inner.depth, inner.log, inner.pool = self.depth, self.log, [row]
            return getattr(inner, name)(row if row.ndim else row[None])

        seed, name = self.random.random(), self.random.choice([*CONTROL, "uneven", "update"])
        return jax.vmap(item, self.random.choice([0, 0, self.axis(x)]))(x)


STEPS = [
    *("arithmetic", "arithmetic", "convert", "table", "iota", "transpose", "transpose", "reshape"),
    *("reshape", "slice", "flip", "roll", "concatenate", "pad", "broadcast", "gather", "scatter"),
    *("dynamic_slice", "update", "reduce", "reduce", "product", "running"),
]
CONTROL = ["counted", "scan", "branch", "uneven", "mapped", "mapped", "mapped"]


def program(seed, x, log):
    writer = Writer(seed)
    pool = writer.run([x], writer.random.randint(2, 8))
    log += [f"program {seed}", *writer.log]
    return pool[-1], writer.random.choice(pool[1:] or pool)


def shape_of(rng, free):
    """`free` is a symbolic size, or None."""
    while True:
        shape = [rng.choice(SIZES) for _ in range(rng.choice([1, 2, 2, 2, 3, 3]))]
        if free is not None:
            shape[rng.randrange(len(shape))] = free
        if math.prod(map(guess, shape)) <= LARGEST // 4:
            return tuple(shape)


def check(seed, target="host", only=None):
    """Exports some programs as one, with a dynamic size for every third seed."""
    rng, log = random.Random(seed), []
    least = rng.choice([1, 1, 4])
    (free,) = jax.export.symbolic_shape("n", constraints=[f"n >= {least}"])
    specs = {
        PROGRAMS_PER_EXPORT * seed + k: jax.ShapeDtypeStruct(
            shape_of(rng, None if seed % 3 else free), jnp.dtype(rng.choice(DTYPES))
        )
        for k in range(PROGRAMS_PER_EXPORT)
    }
    specs = {k: x for k, x in specs.items() if only in (None, k)}

    @jax.jit
    def programs(*arrays):
        return [program(k, x, log) for k, x in zip(specs, arrays, strict=True)]

    with jax.enable_x64(), warnings.catch_warnings():
        warnings.filterwarnings("error", "Compiled")
        oracle = jax.export.export(programs)(*specs.values()).call
        try:
            module = ij.export(lambda xs: programs(*xs), [*specs.values()], target=target).load()
            for n in [least] if seed % 3 else [least, rng.choice([5, 16, 37, 130])]:
                _compare(module, oracle, specs, n)
        except Exception as error:
            error.add_note("\n".join(log))
            raise


def _compare(module, oracle, specs, n):
    def filled(seed, spec):
        shape = [size if is_static(size) else n for size in spec.shape]
        return np.random.default_rng(seed).integers(0, 16, shape).astype(spec.dtype)

    arrays = list(map(filled, specs, specs.values()))
    for seed, ours, theirs in zip(specs, module(arrays), oracle(*arrays), strict=True):
        for a, b in zip(ours, theirs, strict=True):
            assert np.array_equal(a, b), f"program {seed} differs, with n = {n}"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    cpu = ij.Target("x86_64-linux", cpu=sys.argv[3]) if sys.argv[3:] else "host"
    for number in range(first, first + count):
        check(number, cpu)
