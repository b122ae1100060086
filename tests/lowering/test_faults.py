"""A program for each fault of IREE that is worked around.

If the second test fails, IREE has been fixed, and the workaround that the case names can go.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from iree.compiler import CompilerToolError
from jax import lax
from jax.experimental.ode import odeint

import iree.jax as ij
from iree.jax.lowering import internals, shardings
from iree.jax.program.oracle import answer

from helpers import normal, stock_module

X, MATRIX = normal(8), normal(4, 4)
BYTES = np.uint8([[200, 1, 255, 7]])
LONG = np.random.default_rng(0).random(2**23, np.float32)

FAULTS = {
    "blocks: a loop in a scan": (lambda y: odeint(lambda y, t: -y, y, jnp.linspace(0, 1, 3)), X),
    "complex_parts: a float64 fill": (lambda x: (x, jnp.zeros(99, np.complex128)), X),
    "lookups: in a slice": (lambda x, i: x[:, i[1]][i], MATRIX, np.int32([0, 2, 1])),
    "elementwise: a negative base": (lambda x: x ** jnp.round(x), np.float32([-2, -3])),
    "elementwise: atan2 of zeros": (jnp.arctan2, np.float32([0, 0]), np.float32([0, -1])),
    "elementwise: a large sine": (jnp.sin, np.float32([1e10])),
    "elementwise: overflow": (lambda x: x.astype(np.int32), np.float32([3e9, np.nan])),
    "elementwise: widening": (lambda x, w: x.astype(np.float32) @ w, BYTES, MATRIX),
    "elementwise: float64": (jnp.tanh, np.float64([0.5])),
    "indexing: reverse": (jnp.flip, BYTES),
    "indexing: inner axes": (
        lambda x, i: (2 * x).at[:, i, i + 1].set(0.0),
        normal(2, 3, 4),
        np.int32([0, 2]),
    ),
    "cumulative: unsigned": (lambda x: lax.cumsum(x, 1), BYTES),
    "fourier: length 6": (jnp.fft.rfft, X[:6]),
    "linalg: Cholesky": (lambda a: jnp.linalg.cholesky(a @ a.T + jnp.eye(4)), MATRIX),
    "products: unsigned": (lambda x: jnp.dot(x, x.T, preferred_element_type=np.int32), BYTES),
    "products: long": (lambda x: x @ x, LONG),
    "sorting: ties": (lambda x: lax.top_k(x, 4), np.int32([[1, 3, 3, 0, 3, 1, 1, 0]])),
    "windows: padding": (
        lambda x: lax.reduce_window(x, 0.0, lax.add, (4,), (1,), ((3, 1),)),
        X[:4],
    ),
    "windows: overlap": (
        jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (3,), (1,), "SAME").sum()),
        X,
    ),
}


@pytest.fixture(params=FAULTS)
def case(request):
    with jax.enable_x64("float64" in request.param):
        yield FAULTS[request.param]


def test_we_are_right(case):
    report = ij.verify(*case)
    assert report.ok, report


def test_plain_iree_is_not(case):
    function, *args = case
    module = internals.lower_with_rules(jax.jit(function).trace(*args), {})
    with module.context:
        shardings.strip(module)
    expected = jax.tree.leaves(jax.jit(function)(*args))
    try:
        main = stock_module(str(module), "--iree-input-demote-f64-to-f32=false").main
    except CompilerToolError:
        return
    actual = [array.to_host() for array in jax.tree.leaves(main(*args))]
    pairs = zip(actual, map(np.asarray, expected), strict=True)
    assert any(answer(b, None, None).difference(a) for a, b in pairs)
