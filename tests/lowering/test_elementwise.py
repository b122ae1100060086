"""Elementwise functions over each dtype's whole range, special values included."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special

import iree.jax as ij

from helpers import slow

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOAT_CASES = ["bfloat16", "float32", *slow("float16", "float64")]
INTEGER_CASES = ["uint8", "int32", *slow("int8", "int16", "uint16", "uint32", "int64", "uint64")]
ELEMENTARY = "acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh"
ELEMENTARY += " exp exp2 expm1 log log1p logistic rsqrt sqrt"
SPECIAL = "bessel_i0e bessel_i1e digamma erf erf_inv erfc lgamma"


def specials(dtype):
    info = jnp.finfo(dtype)
    sizes = [0, float(info.tiny), 1e-3, 0.5, 1, 1.5, 2, 2.5, 3, 10, 100, float(info.max), np.inf]
    return np.array([np.nan, *sizes, *np.negative(sizes)]).astype(dtype)


def floats(dtype, count=1500):
    """Special values, ordinary ones, and ones of every size."""
    rng, info = np.random.default_rng(0), jnp.finfo(dtype)
    sizes = 2.0 ** rng.uniform(info.minexp, info.maxexp - 1, count) * rng.choice([-1, 1], count)
    ordinary = rng.standard_normal(count) * rng.choice([0.3, 3, 30], count)
    return np.concatenate([specials(dtype), sizes.astype(dtype), ordinary.astype(dtype)])


def pairs(special, others):
    grid = np.array(list(itertools.product(special, repeat=2)), special.dtype).T
    shuffled = np.random.default_rng(1).permutation(others)
    return np.concatenate([grid, [others, shuffled]], 1)


def integers(dtype):
    info = np.iinfo(dtype)
    edges = {0, 1, 2, 7, 8, 31, 32, 63, 64, 65, info.max // 2 + 1, info.max, -1, -2, -7, info.min}
    drawn = np.random.default_rng(0).integers(info.min, info.max, 100, dtype, endpoint=True)
    return np.array(sorted(n for n in edges if info.min <= n), dtype), drawn


def mismatches(functions, *args, places=0, floor=0.0, oracle=None):
    """Describes each function that is further from the oracle than so many last places."""

    def together(*xs):
        return {name: function(*xs) for name, function in functions.items()}

    with jax.enable_x64(args[0].dtype.name.endswith(("64", "128")) or "int64" in functions):
        actual = ij.export(together, *args).load()(*args)
        expected = jax.device_get(jax.jit(together)(*args))
    found = []
    for name, ours in actual.items():
        theirs = expected[name]
        assert ours.dtype == theirs.dtype
        with np.errstate(all="ignore"):
            if ours.dtype.kind in "biu":
                wrong = ours != theirs
            else:
                info, wide = (
                    jnp.finfo(ours.dtype),
                    np.result_type(np.float64, "c16" if ours.dtype.kind == "c" else "f8"),
                )
                rtol = places * float(info.eps)
                # Both sides flush tiny results to zero, if not at the same point.
                atol = rtol * floor + 4 * float(info.tiny) * bool(places)
                wrong = ~np.isclose(
                    ours.astype(wide), theirs.astype(wide), rtol, atol, equal_nan=True
                )
                if oracle and name in oracle:
                    exact = oracle[name](*(x.astype(wide) for x in args)).astype(ours.dtype)
                    wrong &= ~np.isclose(
                        ours.astype(wide), exact.astype(wide), rtol, atol, equal_nan=True
                    )
        found += [
            f"{name}{tuple(x[i].item() for x in args)} is {ours[i]}, not {theirs[i]}"
            for i in np.flatnonzero(wrong)[:2]
        ]
    return "\n".join(found)


def from_lax(names):
    return {name: getattr(lax, name) for name in names.split()}


# Where XLA itself is further off than the tolerance, agreeing with NumPy's wider result is right.
NUMPY = {name: getattr(np, name) for name in ELEMENTARY.split() if hasattr(np, name)} | {
    "pow": np.power
}


@pytest.mark.parametrize("dtype", FLOAT_CASES)
def test_elementary_functions(dtype):
    functions = from_lax(ELEMENTARY + " cbrt")
    functions["log2"] = jnp.log2
    assert not mismatches(functions, floats(dtype), places=8, oracle=NUMPY)


@pytest.mark.parametrize("dtype", FLOAT_CASES)
def test_special_functions(dtype):
    places = 4 if dtype.endswith("16") else 256
    assert not mismatches(from_lax(SPECIAL), floats(dtype), places=places, floor=1)


@pytest.mark.parametrize("dtype", FLOAT_CASES)
def test_exact_functions_of_floats(dtype):
    functions = from_lax("abs ceil floor is_finite neg round sign") | {"rint": jnp.rint}
    functions |= {
        name: lambda x, name=name: x.astype(name) for name in [*INTEGERS, *FLOATS, "bool"]
    }
    x = floats(dtype)
    assert not mismatches(functions, x[~(abs(x) < 1e-30) | (x == 0)])


@pytest.mark.parametrize("dtype", FLOAT_CASES)
def test_functions_of_two_floats(dtype):
    x, y = pairs(specials(dtype), floats(dtype))
    assert not mismatches(from_lax("add atan2 div max min mul pow"), x, y, places=8, oracle=NUMPY)
    assert not mismatches(from_lax("eq ge lt ne rem"), x, y, places=0.01)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_powers_are_exact(dtype):
    x, y = np.array(list(itertools.product(range(-10, 11), range(8))), dtype).T
    assert not mismatches({"pow": lax.pow}, x, y)


@pytest.mark.parametrize("dtype", INTEGER_CASES)
def test_functions_of_integers(dtype):
    functions = from_lax(
        "add div ge lt max min mul rem shift_left shift_right_arithmetic shift_right_logical"
    )
    unary = from_lax("clz neg population_count sign") | {"cube": lambda x: x**3, "abs": jnp.abs}
    unary |= {
        name: lambda x, name=name: x.astype(name)
        for name in [*INTEGERS, *FLOATS, "bool", "complex64"]
    }
    functions |= {name: lambda x, _, f=f: f(x) for name, f in unary.items()}
    assert not mismatches(functions, *pairs(*integers(dtype)))


@pytest.mark.parametrize("dtype", slow("complex64", "complex128"))
def test_functions_of_complex_numbers(dtype):
    rng = np.random.default_rng(0)
    parts = rng.standard_normal((2, 2000)) * rng.choice([1e-12, 1e-3, 1, 1, 20], (2, 2000))
    axes = np.array(list(itertools.product([0, 0.5, -0.5, 3, -3], repeat=2))).T[:, 1:]
    real, imag = np.concatenate([axes, parts], 1)
    z = (real + 1j * imag).astype(dtype)
    assert not mismatches(from_lax(ELEMENTARY + " abs sign"), z, places=64, oracle=NUMPY)
    w = (rng.standard_normal(len(z)) + 1j * rng.standard_normal(len(z))).astype(dtype)
    assert not mismatches(
        from_lax("div eq max mul ne pow"), z, w, places=256, floor=1, oracle=NUMPY
    )
    assert not mismatches(from_lax("atan2"), w, w[::-1] * 2, places=256, floor=1)
    huge = w * np.finfo(dtype).max ** 0.9
    assert not mismatches(from_lax("abs log sqrt") | {"div": lambda z: z / z[::-1]}, huge, places=8)


def test_erfc_is_precise_far_into_its_tail():
    x = np.linspace(-6, 9, 200_001, dtype=np.float32)
    exact = special.erfc(x.astype(np.float64))
    assert np.abs(ij.export(lax.erfc, x).load()(x) / exact - 1).max() < 4 * np.finfo(x.dtype).eps


@pytest.mark.parametrize("dtype", ["float32", *slow("float64")])
def test_sines_are_precise_beside_their_zeros(dtype):
    """On both sides of the size at which the reduction of the angle changes its method."""
    quarters = np.concatenate([np.arange(3000), np.arange(660_000, 680_000)])
    x = (quarters * np.longdouble("1.57079632679489661923")).astype(dtype)
    with jax.enable_x64(dtype == "float64"):
        found = ij.export(lambda x: (jnp.sin(x), jnp.cos(x)), x).load()(x)
    exact = [function(x.astype(np.float64)) for function in (np.sin, np.cos)]
    np.testing.assert_allclose(found, exact, 3 * np.finfo(dtype).eps)
