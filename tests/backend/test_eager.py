"""Code outside `jax.jit`, which runs on the common kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from iree.jax.backend import eager
from iree.jax.backend.incoming import Incoming
from iree.jax.compiler.toolchain import driver
from iree.jax.compiler.vm import linking

from helpers import assert_close, normal, on_iree

X, CUBE = normal(7, 19), normal(3, 5, 18, seed=1)
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1.5, -2.5, 3e9, -3e9])


@pytest.fixture
def tuned(monkeypatch):
    """The names of the programs that have gone through the passes."""
    names, lowered = [], Incoming.lowered
    monkeypatch.setattr(Incoming, "lowered", lambda x: names.append(x.name) or lowered(x))
    return names


def assert_agrees_eagerly(function, *args, tolerance=1e-5):
    expected = function(*map(jnp.asarray, args))
    with jax.default_device(jax.devices("iree")[0]):
        actual = function(*on_iree(args))
    assert {x.device.platform for x in jax.tree.leaves(actual)} == {"iree"}
    assert_close(actual, expected, tolerance)


def windows(x, starts):
    numbers = lax.GatherDimensionNumbers((0, 2), (1,), (2, 1))
    return lax.gather(x, starts, numbers, (2, 1, 5), mode="clip")


CASES = {
    "broadcasts": (lambda x: (x + x[0], x[:, :1] * x[:1], 2 - x, jnp.where(x > 0, x, 1)), X),
    "functions": (lambda x: (jnp.sin(x), jnp.exp(x), x**3, abs(x) ** x, jax.nn.gelu(x)), X),
    "those of CHLO": (lambda x: (jnp.sinh(x), lax.erfc(x), jnp.nextafter(x, 0), jnp.exp2(x)), X),
    "special values": (lambda x: (x.astype(int), x.max(), jnp.sign(x), x < 0, x.argmin()), SPECIAL),
    "a product with a mask": (lambda x: (x * (x > 0), x * (x[:, None] > 0)), SPECIAL),
    "integers": (
        lambda n: (n // 0, n % 3, n // -2, n << 40, n.sum()),
        np.arange(-9, 9, dtype="i4"),
    ),
    "small types": (lambda x: (x.astype("i1").T * 99, (x > 0).T, x.astype(jnp.bfloat16).T), X),
    "bits": (lambda x: (x.view(np.uint8), x.T.view(np.int32)), X),
    "slices": (lambda x: (x[1], x[:, ::2, 3:], x[::-1, -1], x[..., None, 4], x[2:2]), CUBE),
    "transposes": (lambda x: (x.T, x.swapaxes(0, 1).reshape(-1, 6), jnp.tile(x, (2, 1))), CUBE),
    "windows out of bounds": (
        lambda x: [
            (lax.dynamic_slice(x, at, (2, 17)), lax.dynamic_update_slice(x, -x[:2, :17], at))
            for at in ((1, 1), (99, -99), (np.uint8(200), np.uint8(0)))
        ],
        X,
    ),
    "lookups": (
        lambda x, i: (x[i], x[:, i], x[i, i[0]], x[i, :, i], jnp.take(x, i, 2)),
        *(CUBE, np.int32([[0, 2], [-1, 40]])),
    ),
    "a gather of windows": (windows, CUBE, np.int32([[0, 2], [15, -1], [3, 9]])),
    "batched lookups": (lambda x: [jnp.take_along_axis(x, x.argsort(i), i) for i in (0, 2)], CUBE),
    "joins": (lambda x: (jnp.vstack([x, x[:0], -x]), jnp.dstack([x, x]), jnp.roll(x, 3, 1)), X),
    "pads": (lambda x: (jnp.pad(x, 2), lax.pad(x, 7.0, [(1, 0, 2), (0, 3, 1)])), X),
    "new arrays": (lambda: (jnp.eye(5), jnp.arange(70), jnp.ones((2, 0)), jnp.linspace(0, 1)),),
    "reductions": (
        lambda x: [(x.sum(a), x.min(a), (x > 0).any(a)) for a in (0, 1, 2, (0, 2), (0, 1), None)],
        CUBE,
    ),
    "statistics": (lambda x: (x.std(0), x.argmax(0), jnp.corrcoef(x), jnp.median(x, 1)), X),
    "a long sum": (lambda x: (x.sum(), x.reshape(-1, 2).sum(0)), np.full(2**20, 0.1, "f4")),
    "matmuls": (
        lambda x: (
            x[0] @ x[1].T,
            x[0] @ x[0, 0],
            jnp.einsum("bij,bkj->kbi", x, x),
            jnp.tensordot(x, x, ((2, 0), (2, 0))),
        ),
        CUBE,
    ),
    "kernels of rules": (lambda x: (x.cumsum(1), x.at[1, ::2].add(1), x, jnp.sort(x, 0)), X),
    "random numbers": (
        lambda: jax.random.normal(jax.random.fold_in(jax.random.key(3), 1), (9, 4)),
    ),
    "a gradient": (jax.grad(lambda x: jax.nn.log_softmax(x @ x.T)[:, 1].mean()), X),
}


@pytest.mark.parametrize("name", CASES)
def test_the_common_kernels_give_jaxs_results(name, tuned):
    assert_agrees_eagerly(*CASES[name])
    assert not tuned


def test_wide_types(tuned):
    with jax.enable_x64(True):
        assert_agrees_eagerly(lambda x: jnp.exp(x.T)[1:].mean(0), X.astype("f8"), tolerance=1e-13)
    assert not tuned


def test_what_they_lack_gets_tuned_code(tuned):
    assert_agrees_eagerly(lambda x: (jnp.searchsorted(abs(x[0]) * 0, x[1]), x[:0].sum(0)), X)
    assert tuned == ["jit_searchsorted", "jit__reduce_sum"]


@pytest.mark.exotic
def test_a_new_shape_costs_no_compile(monkeypatch):
    def analyse(x):
        y = jnp.concatenate([x - x.mean(0), jnp.tanh(x @ x.T) @ x])
        y = jnp.sort(y, 0).cumsum(0).at[y[:2].argmin(0), 0].add(1)
        return y[y.argmax(0)].std(1) + jax.random.uniform(jax.random.key(0), x.shape[1:])

    assert_agrees_eagerly(analyse, normal(37, 5))
    monkeypatch.delattr(driver, "run")
    monkeypatch.delattr(linking, "link")
    for shape in ((23, 7), (19, 43), (100, 11)):
        assert_agrees_eagerly(analyse, normal(*shape), tolerance=1e-4)


def test_a_jitted_function_is_tuned_whatever_its_name(tuned):
    def add(x):
        return x + 1

    assert_close(jax.jit(add)(on_iree(X)), X + 1)
    assert tuned == ["jit_add"]


def test_a_hot_program_is_tuned_unless_its_results_could_change(tuned, monkeypatch):
    x = normal(31, 29)
    monkeypatch.setattr(eager, "_HOT_WORK", 10 * x.size)
    ours, row = on_iree((x, x[0]))
    for call in range(20):
        assert_close(ours / row, x / x[0], 0)
        assert_close(ours.var(1), x.var(1))
        assert call or not tuned
    assert tuned == ["jit_true_divide"]


def test_a_large_program_is_tuned_at_once_if_it_cannot_be_later(tuned):
    assert_agrees_eagerly(lambda x: (x + x).std(1), normal(1500, 1000))
    assert tuned == ["jit__std"]
