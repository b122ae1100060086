"""Symbolic sizes: how they are declared and checked. The conformance tests cover operations."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.export import symbolic_shape

import iree.jax as ij
from iree.jax.format import sizes

from helpers import assert_close, normal

X = normal(2, 4)


def symbolic(shape, **options):
    return jax.ShapeDtypeStruct(symbolic_shape(shape, **options), np.float32)


class Block(nnx.Module):
    def __init__(self, rngs):
        self.first, self.second = nnx.LayerNorm(32, rngs=rngs), nnx.LayerNorm(32, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(4, 32, decode=False, rngs=rngs)
        self.up, self.down = nnx.Linear(32, 64, rngs=rngs), nnx.Linear(64, 32, rngs=rngs)

    def __call__(self, x):
        x += self.attention(self.first(x), mask=nnx.make_causal_mask(x[..., 0]))
        return x + self.down(nnx.gelu(self.up(self.second(x))))


@pytest.mark.conformance
def test_a_flax_transformer_block_of_any_batch_and_length():
    block = Block(nnx.Rngs(0))
    module = ij.export(lambda x: block(x), symbolic("b, s, 32")).load()
    for shape in ((1, 1, 32), (3, 5, 32), (2, 67, 32)):
        assert_close(module(normal(*shape)), block(jnp.asarray(normal(*shape))), 1e-4)


class History(ij.Program):
    rows = jnp.zeros((16, 4))
    count = jnp.int32(0)

    def add(
        self,
        x=ij.like(X, shape="b, _", constraints=["b <= 8"]),
        scales=ij.like({"row": X[:, 0], "all": 1.0}, shape={"row": "b", "all": None}),
    ):
        scaled = x * scales["row"][:, None] * scales["all"]
        self.rows = jax.lax.dynamic_update_slice(self.rows, scaled, (self.count, 0))
        self.count += x.shape[0]
        return scaled

    def pairs(self, x=ij.like(X, shape="2*n, ...")):
        return x.reshape(-1, 2, 4).sum(1) + self.rows.sum(0)


def scales(count):
    return {"row": normal(count), "all": 2.0}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    ij.export(History).save(path := tmp_path_factory.mktemp("dynamic") / "history.vmfb")
    return path


def test_a_programs_state_follows_calls_of_any_size():
    calls = [("add", normal(b, 4), scales(b)) for b in (3, 1, 8)] + [("pairs", normal(6, 4))]
    assert ij.verify(History, *calls).ok
    assert ij.verify(History).compared == 18


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("add", (normal(3, 4), scales(2)), r"\['row'\] is float32\[2\], .*\[b\], where b = 3"),
        ("add", (normal(9, 4), scales(9)), r"x is float32\[9,4\], .* where 8 >= b"),
        ("add", (normal(0, 4), scales(0)), r"x is float32\[0,4\], .* where b >= 1"),
        ("add", (normal(2, 5), scales(2)), r"x is float32\[2,5\], expected float32\[b,4\]"),
        ("pairs", (normal(5, 4),), r"x is float32\[5,4\], expected float32\[2\*n,4\]"),
    ],
)
def test_sizes_that_do_not_fit_are_refused_by_us_and_by_the_module(
    saved, name, args, message, tmp_path
):
    with pytest.raises(ij.SignatureError, match=message):
        getattr(ij.load(saved), name)(*args)
    inputs = []
    for index, x in enumerate(jax.tree.leaves(args)):
        np.save(tmp_path / f"{index}.npy", np.float32(x))
        inputs.append(f"--input=@{tmp_path}/{index}.npy")
    tool = Path(sys.executable).with_name("iree-run-module")
    command = [tool, f"--module={saved}", f"--function={name}", *inputs]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 1
    assert "must be float32[" in run.stderr or "mismatch" in run.stderr


def test_long_sums_of_a_dynamic_length_stay_accurate():
    module = ij.export(lambda x: (x.sum(), x @ x), symbolic("n")).load()
    for length in (5, 2**23 + 3):
        x = np.random.default_rng(0).random(length, np.float32)
        exact = x.astype(np.float64)
        np.testing.assert_allclose(module(x), (exact.sum(), exact @ exact), rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "shape", "error", "message"),
    [
        (jnp.negative, "a*b", ij.SignatureError, "do not determine a, b"),
        (lambda x: jnp.pad(x, 3, "wrap"), "n", ij.CompileError, r"(?s)test_dynamic.*sizes="),
        (lambda x: jnp.linalg.svdvals(x), "m, n", ij.CompileError, r"`svd`.*Add a constraint"),
    ],
)
def test_what_cannot_be_symbolic(function, shape, error, message):
    with pytest.raises(error, match=message):
        ij.export(function, symbolic(shape))


def test_a_global_and_a_bad_shape_are_refused():
    class Growing(ij.Program):
        rows = ij.Program.export_global(symbolic("n"))

    with pytest.raises(ij.SignatureError, match=r"rows is float32\[n\], and a global"):
        Growing()
    for shape in ("b", "b, 5", "b +, _", "b, _, _"):
        with pytest.raises(ij.SignatureError, match=r"^like"):
            ij.like(X, shape=shape)


@pytest.mark.parametrize(
    "size",
    [
        lambda a, b: 3 * a * a * b - b + 2,
        lambda a, b: 5 - (a - 9) // 2 * (b % a),
        lambda a, b: jax.core.max_dim(a - b, 2) ** 2 + jax.core.min_dim(-a, b - 9),
    ],
)
def test_sizes_are_read_as_jax_writes_them(size):
    parsed = sizes.parse(str(size(*symbolic_shape("a, in"))))
    for a, b in ((1, 1), (7, 3), (4, 11)):
        assert sizes.evaluate(parsed, {"a": a, "in": b}) == size(a, b)


def test_a_formula_keeps_the_sizes_of_its_operand():
    def signs(a):
        return (a.real > 0).astype(a.dtype) + a

    with jax.enable_x64():
        a = np.complex128(normal(3, 100, 100))
        module = ij.export(signs, ij.like(a, shape="b, 100, 100")).load()
        assert_close(module(a), signs(a))


@pytest.mark.parametrize(
    ("function", "constraint"),
    [
        (lambda x: x + jnp.arange(16.0)[: x.shape[0]], "t <= 16"),
        (lambda x: x + np.arange(16.0)[: x.shape[0]], None),
        (lambda x: jax.lax.top_k(x, 3)[0], "t >= 3"),
        (lambda x: x[:2] + x[-2:] * jnp.ones(2), "t >= 2"),
    ],
)
def test_the_error_suggests_a_constraint_only_if_it_helps(function, constraint):
    with pytest.raises(ij.CompileError, match="sizes=") as error:
        ij.export(function, ij.like(np.ones(4, np.float32), shape="t"))
    before = str(error.value).partition("sizes=[")[0]
    assert f"constraints=[{constraint!r}]" in before if constraint else "constraints=" not in before


@pytest.mark.parametrize(
    ("function", "fitting", "other"),
    [
        (lambda x: x.reshape(1, 4), 1, 5),
        (lambda x: x.reshape(x.shape[0] // 2, 8).sum(1) * 2, 6, 7),
        (lambda x: jax.lax.map(lambda _: x.reshape(2, 4) * 2, x), 2, 1),
    ],
)
def test_a_reshape_that_fits_only_some_sizes_fails_at_the_others(function, fitting, other):
    rows = ij.like(normal(1, 4), shape="b, _")
    module = ij.export(function, rows).load()
    assert_close(module(normal(fitting, 4)), function(normal(fitting, 4)))
    with pytest.raises(ij.CheckError, match=r"cannot be reshaped to \("):
        module(normal(other, 4))


def test_an_update_of_an_array_whose_size_jax_writes_differently():
    def function(x, i):
        y = jax.lax.conv_general_dilated(x, normal(5, 4, 1), [2], [(2, 0)])
        return jax.lax.fori_loop(0, i, lambda _, z: z + y, y.at[:, i].set(y[:, 0] + 1))

    module = ij.export(function, ij.like(normal(3, 4, 2), shape="_, _, b"), 0).load()
    for size in (1, 5, 6000):
        assert_close(module(normal(3, 4, size), 2), function(normal(3, 4, size), 2))
