"""The elementary functions on each route, and the code that a kernel shares as functions."""

import platform

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.compiler.kernels import builder, elementwise, native, statements, values
from iree.jax.compiler.kernels.statements import Array

from helpers import assert_matches_jax, normal, slow

FLOAT32 = np.dtype(np.float32)


def bound(dtype=FLOAT32):
    return Array((statements.next_binding(dtype, 8),), dtype, (8,))


def chain(name, count, *more):
    """A kernel that applies a function to its own result."""
    with builder.building() as traced:
        array = bound()
        x, others = array[0], [values.constant(number, FLOAT32) for number in more]
        for _ in range(count):
            x = elementwise.function(name, FLOAT32, FLOAT32)(x, *others)
        array[0] = x
    return traced.finish(name)


def test_a_formula_is_inlined_a_few_times_and_else_printed_once():
    few, many = (native.code(chain("tanh", count)) for count in (3, 100))
    assert (few.count("llvm.call"), few.count("arith.divf")) == (0, 3)
    assert (many.count("llvm.call"), many.count("arith.divf")) == (100, 1)


def test_a_sine_and_a_cosine_share_their_reduction_whose_rare_part_is_a_function():
    with builder.building() as traced:
        array = bound()
        x = array[0]
        array[0], array[1] = (
            elementwise.function(name, FLOAT32, FLOAT32)(x) for name in ("sine", "cosine")
        )
    text = native.code(traced.finish("both"))
    assert text.count("llvm.call") == text.count("cold") == 1


def test_a_square_is_a_product():
    assert native.code(chain("power", 1, 2)).count("arith.mulf") == 1


def test_a_kernel_that_is_called_from_many_places_is_printed_once():
    with builder.building() as traced:
        array = bound()
        callee = chain("tanh", 3)
        for _ in range(100):
            statements.call(callee, values.constant(0), [], [array])
    assert native.code(traced.finish("calls")).count("arith.divf") == 3


def test_shared_formulas_and_kernels_give_the_same_answers():
    w = normal(16, 16) / 4

    def step(x, _):
        for _ in range(30):
            x = jnp.sin(x @ w) + 1
        return x, x[0, 0]

    assert_matches_jax(lambda x: lax.scan(step, x, length=2), normal(16, 16), tolerance=1e-4)


@pytest.fixture(params=["own", "for_a_gpu", "without_fma"])
def options(request):
    if request.param == "for_a_gpu":
        request.getfixturevalue(request.param)
    if request.param != "without_fma":
        return {}
    if platform.machine() != "x86_64":
        pytest.skip("Only on x86 is a fused multiply-add optional.")
    return {"target": ij.Target("host", cpu="x86-64")}


@pytest.mark.parametrize("dtype", [*slow("float32"), "float64"])
def test_rare_paths_at_a_dynamic_size(dtype, options):
    """Most vectors have lanes of both kinds, on either side of each limit."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    y = rng.standard_normal(3001) * 2.0 ** rng.choice([0, 0, 0, info.minexp + 30], 3001)
    x = y * rng.standard_normal(3001) * 2.0 ** rng.choice([*range(30), 100], 3001)
    x, y = x.astype(dtype), y.astype(dtype)
    x[:500] = y[:500] * rng.integers(-1000, 1000, 500).astype(dtype)

    def function(x, y):
        return lax.rem(x, y), jnp.cos(x), jnp.sinh(y)

    with jax.enable_x64(dtype == "float64"):
        rest, *others = ij.export(function, *ij.like((x, y), shape="n"), **options).load()(x, y)
    np.testing.assert_array_equal(rest, np.fmod(x, y))
    exact = np.cos(x.astype(np.float64)), np.sinh(y.astype(np.float64))
    np.testing.assert_allclose(others, exact, 4 * info.eps)


def test_the_powers_that_are_simplified_keep_their_special_values():
    x = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, -2, 3, 1e30, -200])

    def powers(x):
        return [*(x**y for y in (-1.0, 0.5, 1.0, 2.0, 3.0)), 2.0**x]

    for ours, theirs in zip(ij.export(powers, x).load()(x), jax.jit(powers)(x), strict=True):
        np.testing.assert_allclose(ours, theirs, 2e-7)
        assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(ours)].all()


def test_quotients_and_neighbours_of_special_values(options):
    parts = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e-45, -2, 3])
    a, b, c, d = (x.ravel() for x in np.meshgrid(*[parts[parts != parts[5]]] * 4))
    x, y = (x.ravel() for x in np.meshgrid(parts, parts))

    def function(a, b, c, d, x, y):
        quotient = lax.complex(a, b) / lax.complex(c, d)
        return quotient.real, quotient.imag, lax.nextafter(x, y)

    given = a, b, c, d, x, y
    ours, theirs = ij.export(function, *given, **options).load()(*given), jax.jit(function)(*given)
    np.testing.assert_allclose(ours[:2], theirs[:2], 3e-7, 1e-7)
    np.testing.assert_array_equal(ours[2], theirs[2])


def test_random_bits_are_jaxs(options):
    def draw(seed):
        keys = jax.random.split(jax.random.key(seed), 5)
        return jax.vmap(lambda key: jax.random.bits(key, (37,)))(keys)

    seed = np.int32(-7)
    np.testing.assert_array_equal(ij.export(draw, seed, **options).load()(seed), draw(seed))
