"""Programs whose operations are fused, with the kernels that they should become."""

import platform

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.compiler.fusion import writing
from iree.jax.compiler.loops import indices, statements
from iree.jax.compiler.plan import steps
from iree.jax.compiler.schedule import kernel

import random_fusions
from helpers import assert_close, assert_matches_jax, kernels_of, normal, slow

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs code for x86")
# Without AVX-512's masks, the tails of loops are written in another way.
CPUS = [
    "host",
    pytest.param("x86-64-v3", marks=[needs_x86, pytest.mark.conformance]),
    pytest.param("x86-64-v2", marks=[needs_x86, pytest.mark.conformance]),
]


def target_of(cpu):
    return cpu if cpu == "host" else ij.Target("x86_64-linux", cpu=cpu)


def checked(function, *args, shape=None, sizes=(), cpu="host"):
    """Gives the kinds of the kernels. With `shape`, the arguments are also cut to those `sizes`."""
    artifact = ij.export(function, *ij.like(args, shape=shape), target=target_of(cpu))
    module = artifact.load()
    for size in (None, *sizes):
        given = [x[:size] for x in args]
        assert_close(module(*given), jax.jit(function)(*given), 1e-4)
    return kernels_of(artifact)


@pytest.fixture
def largest_step(plans, monkeypatch):
    """Gives the most elements that a nest or a copy goes through inside any loop."""
    counts = []

    def copies_in_loops(block):
        loops = (x for x in steps.walk(block) if isinstance(x, steps.Loop))
        return (x for loop in loops for x in steps.walk([loop]) if isinstance(x, steps.Copy))

    def write(self, block, original=writing.Writer.write):
        loops = [x for x in statements.walk(block.statements) if isinstance(x, statements.Loop)]
        counts.extend(indices.typical_count(x.axes) for x in statements.nests_in(loops))
        original(self, block)

    def program(*args, original=kernel.Program):
        found = original(*args)
        homes = found.placement.homes
        made = (x for x in copies_in_loops(found.steps) if homes[x.source] is not homes[x.target])
        counts.extend(found.arrays[x.target].size for x in made)
        return found

    monkeypatch.setattr(writing.Writer, "write", write)
    monkeypatch.setattr(kernel, "Program", program)
    return lambda: max(
        counts + [x.target.nbytes // 4 for x in copies_in_loops(plans["main"].steps)]
    )


def filled_until_done(table):
    def step(state):
        i, table = state
        return i + 1, table.at[i + 1].set(table[i] / 2 + 1)

    return lax.while_loop(lambda s: s[0] < 9 + 5 * table[0, 0], step, (0, table))[1]


def filled_where_positive(table):
    def step(i, table):
        return lax.cond(table[i, 0] > 0, lambda: table.at[2 * i].add(table[i]), lambda: table)

    return lax.fori_loop(0, 20, step, table)


def sum_of_a_filled_table(table):
    def step(i, table):
        return table.at[i + 1].set(jnp.sin(table[i]) + table[i // 2])

    return lax.fori_loop(0, 20, step, table).sum()


def shifted_within(table):
    def step(i, table):
        return lax.dynamic_update_slice(table, lax.dynamic_slice(table, (i, 0), (2, 8)), (i + 1, 0))

    return lax.fori_loop(0, 20, step, table)


CARRIES = {
    "vmap_of_while": jax.vmap(filled_until_done),
    "vmap_of_cond": jax.vmap(filled_where_positive),
    "gradient": lambda x: jax.grad(sum_of_a_filled_table)(x[0]),
    "overlapping_window": lambda x: shifted_within(x[0]),
}


@pytest.mark.parametrize("name", CARRIES)
def test_an_update_of_a_large_carry_costs_what_it_touches(name, largest_step):
    checked(CARRIES[name], normal(16, 2000, 8))
    assert largest_step() <= 20 * 8


def test_a_stencil_takes_one_pass_for_each_step(plans):
    def step(_, u):
        return u.at[1:-1, 1:-1].set((u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4)

    x = normal(515, 509)
    checked(lambda u: lax.fori_loop(0, 5, step, u), x)
    (loop,) = (x for x in plans["main"].steps if isinstance(x, steps.Loop))
    large = [type(step) for step in loop.body if any(y.nbytes > 99 for y in steps.written(step))]
    assert large == [steps.Launch, steps.Swap]


def collatz(x, limit=200):
    def step(state):
        return jnp.where(state[0] % 2, 3 * state[0] + 1, state[0] // 2), state[1] + 1

    start = (abs(x) * 300).astype(np.int32) + 1
    return lax.while_loop(lambda s: (s[0] > 1) & (s[1] < limit), step, (start, 0))[1]


def nested(x):
    return lax.while_loop(lambda y: y < 150, lambda y: y + 1 + collatz(y / 99), jnp.floor(9 * x))


def masked_by_hand(x):
    """The counter is shared, and is not needed afterwards."""

    def step(state):
        i, y = state
        return i + 1, jnp.where(y < 9, y + jnp.exp(jnp.sin(y)) + i, y)

    return lax.while_loop(lambda s: (s[1] < 9).any() & (s[0] < 4), step, (0, x))[1]


def halved_rows(x):
    return lax.while_loop(lambda y: y.max() > 0.1, lambda y: y / 2, x * np.arange(40) + 1)


BATCHED = {
    "scalars": jax.vmap(collatz),
    "nested": jax.vmap(nested),
    "shared_counter": masked_by_hand,
    "rows": jax.vmap(halved_rows),
    "two_axes": lambda x: jax.vmap(jax.vmap(collatz))(x[:, None] * np.arange(5)),
}


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("shape", ["n", *slow(None)])
@pytest.mark.parametrize("name", BATCHED)
def test_a_batched_loop_runs_each_strip_to_its_own_end(name, shape, cpu):
    sizes = (1, 33) if shape else ()
    assert "batch" in checked(BATCHED[name], normal(10_007), shape=shape, sizes=sizes, cpu=cpu)


def until_all_are_large(step, x):
    """Gives the number of iterations too."""
    return lax.while_loop(lambda s: (s[1] < 9).any(), lambda s: (s[0] + 1, step(s[1])), (0, x))


JOINED = {
    "unmasked": lambda x: until_all_are_large(lambda y: y + 1, x)[1],
    "another_mask": lambda x: until_all_are_large(lambda y: jnp.where(y < 11, y + 1, y), x)[1],
    "count_is_used": lambda x: until_all_are_large(lambda y: jnp.where(y < 9, y + 1, y), x),
    "reads_a_neighbour": lambda x: until_all_are_large(
        lambda y: jnp.where(y < 9, y + 1 + (y[::-1] > 5), y), x
    )[1],
}


@pytest.mark.parametrize("name", JOINED)
def test_a_loop_whose_items_need_each_other_is_not_cut(name):
    assert "batch" not in checked(JOINED[name], normal(50_000))


def stiff(x):
    for n in range(40):
        x = jnp.where(x > n / 40, x * 0.9, x + 0.01)
    return x


ONE_PASS = {
    "cross_product": (lambda x: jnp.cross(x, x[:, ::-1] + 1), 3),
    "concatenate": (lambda x: jnp.concatenate([x[:, 40:] * 2, -x[:, :40]], 1) + x, 101),
    "pad": (lambda x: jnp.pad(x, 1)[2:, :-2] - x, 101),
    "roll": (lambda x: jnp.roll(x, 1, 0) + jnp.roll(x, -1, 1) - 2 * x, 101),
    "transpose": (lambda x: x.T + 1, 101),
    "long_formula": (stiff, 101),
}


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("name", ONE_PASS)
def test_views_and_formulas_take_one_pass(name, cpu, plans):
    function, columns = ONE_PASS[name]
    kinds = checked(function, x := normal(300_000 // columns + 1, columns), cpu=cpu)
    # An edge may be set aside first.
    assert [kind for kind in kinds if kind != "serial"] in (["map"], ["rows"])
    assert sum(plans["main"].regions) < x.nbytes / 50


@pytest.mark.parametrize("cpu", CPUS)
def test_points_are_normalized_in_one_kernel_at_any_count(cpu):
    def function(x):
        return x / jnp.linalg.norm(x, axis=1, keepdims=True)

    kinds = checked(function, normal(5003, 3), shape="n, 3", sizes=(1, 16, 17), cpu=cpu)
    assert kinds in (["map"], ["rows"])


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("dtype", ["float32", *slow("float64", "bfloat16", "uint8", "bool")])
def test_a_transpose_has_tiles_with_dynamic_edges(dtype, cpu):
    with jax.enable_x64(dtype == "float64"):
        x = (9 * normal(70, 37)).clip(0).astype(jnp.dtype(dtype))
        assert checked(jnp.transpose, x, shape="n, m", sizes=(1, 15, 16, 17), cpu=cpu) == ["map"]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("shape", ["n, _, m", *slow(None)])
def test_running_totals_along_each_axis(shape, cpu, as_if_large):
    def function(x):
        return [lax.cumsum(2 * x, axis, reverse) for axis in range(3) for reverse in (False, True)]

    x, sizes = np.round(9 * normal(19, 21, 37)), (1,) if shape else ()
    assert set(checked(function, x, shape=shape, sizes=sizes, cpu=cpu)) == {"scan"}


def test_a_running_total_of_a_few_constants():
    assert_matches_jax(lambda x: x + jnp.cumsum(jnp.arange(10)), normal(10))


def test_kernels_that_differ_only_in_a_table_are_not_confused(as_if_large):
    def function(x):
        for n in (2, 3):
            table = jnp.concatenate([jnp.arange(8) + n, jnp.arange(8)])
            x = lax.optimization_barrier(jnp.roll(x, 1) * table)
        return x

    assert_matches_jax(function, np.arange(16, dtype=np.int32))


def test_strips_share_no_counter_when_their_small_arrays_outgrow_the_registers():
    def step(state):
        arrays, count = state
        return [
            (a + b) / 2 for a, b in zip(arrays, arrays[1:] + arrays[:1], strict=True)
        ], count + 1

    def function(x):
        return lax.while_loop(lambda s: s[1] < 200, step, ([x + n for n in range(100)], 0))

    artifact = ij.export(function, x := normal(4096))
    assert "batch" in kernels_of(artifact)
    assert_close(artifact.load()(x), jax.jit(function)(x), 1e-4)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_narrow_floats_are_summed_before_they_are_added_to_a_large_number(dtype):
    def function(x, places):
        return x + jnp.zeros_like(x).at[places].add(1)

    x, places = np.full(1000, 2048, dtype), np.zeros(128, np.int32)
    assert_close(ij.export(function, x, places).load()(x, places), function(x, places), 0)


def test_an_array_that_is_compared_with_its_maximum_is_computed_once(tmp_path, monkeypatch):
    def is_largest(a, b, c):
        x = a * b + c
        return x == x.max(-1, keepdims=True)

    monkeypatch.setenv("IREE_JAX_DUMP_DIR", str(tmp_path))
    args = [normal(64, 100, seed=seed) for seed in range(3)]
    assert (ij.export(is_largest, *args).load()(*args).sum(-1) == 1).all()
    assert "could round differently" in next(tmp_path.glob("*choose-storage*")).read_text()


@pytest.mark.parametrize("shape", [None, "rows, columns"])
def test_argmax_of_long_rows_takes_the_first_extreme_or_the_first_nan(shape):
    x = np.round(normal(7, 100))
    x[0, [70, 41]], x[1], x[2], x[3, 99], x[4] = np.nan, -np.inf, np.inf, 9, 0
    x[4, :50] = -0.0

    def places(x):
        whole = jnp.nan_to_num(x).astype(jnp.int32)
        return x.argmax(1), x.argmin(1), x.argmax(), whole.argmax(1), whole.argmin(1)

    assert_close(ij.export(places, ij.like(x, shape=shape)).load()(x), jax.jit(places)(x), 0)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("seed", [0, 1, *slow(2, 3, 4, 5)])
def test_random_programs(seed, cpu, at_either_size):
    random_fusions.check(seed, target_of(cpu))
