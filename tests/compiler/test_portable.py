"""The MLIR of `get_mlir_module` gives JAX's answers through a stock iree-compile."""

import jax
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.program import build
from iree.jax.program.tracing import trace_function

from compiler import test_regressions
from compiler.test_ownership import UPDATES, Tables, X, with_rows
from helpers import assert_close, sliced, stock_module

pytestmark = pytest.mark.conformance
REGRESSIONS = {name: case for name, case in test_regressions.CASES.items() if ": " in name}


def assert_portable_matches_jax(function, *examples, tolerance=1e-5):
    text = str(build.portable_module(trace_function(function, examples, {})))
    args = [x if isinstance(x, np.ndarray | np.generic) else draw(x) for x in examples]
    found = stock_module(text, "--iree-input-demote-f64-to-f32=false").main(*args)
    results = [x.to_host() for x in (found if isinstance(found, tuple) else [found])]
    assert_close(results, jax.jit(function)(*args), tolerance)


def draw(example):
    shape = [n if isinstance(n, int) else 2 for n in example.shape]
    return np.random.default_rng(0).standard_normal(shape).astype(example.dtype)


@pytest.mark.parametrize("function", sliced(UPDATES, 2))
def test_an_update_changes_no_other_value(function):
    assert_portable_matches_jax(function, X, np.int32(3))


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_workaround(name):
    assert_portable_matches_jax(*REGRESSIONS[name], tolerance=1e-4)


def test_two_pads_with_the_same_computed_value():
    def function(x, fill):
        a, b = (lax.pad(row, fill, [(0, 1, 0), (0, 0, 0)]) for row in (x[:1] * 2, x[1:2] * 3))
        return a * b + a

    with jax.enable_x64():
        assert_portable_matches_jax(function, np.float64(X), np.float64(5))


def test_stock_callers_keep_their_arguments_and_results():
    tables = stock_module(str(ij.Program.get_mlir_module(Tables)))
    given = tables.preview(np.int32(0))[0]
    tables.take(given)
    earlier = tables.get()
    tables.write_a(np.int32(1))
    assert_close([array.to_host() for array in (given, *earlier[:2])], [with_rows(X, 0)] * 3)
