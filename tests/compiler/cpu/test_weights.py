import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import iree.jax as ij
from iree.jax.format import envelope

from helpers import assert_close, normal

W, HEADS, TABLE = normal(12, 37), normal(12, 3, 8, seed=1), jnp.asarray(normal(50, 12, seed=2))
SQUARE = normal(20, 20, seed=3) / 4

CASES = {
    "vector": (lambda x: x @ W, normal(12)),
    "ragged_rows": (lambda x: x @ W, normal(19, 12)),
    "sequences": (lambda x: x @ W, normal(2, 5, 12)),
    "transposed": (lambda x: x @ TABLE.T, normal(3, 12)),
    "on_the_left": (lambda x: TABLE @ x, normal(12, 3)),
    "summed_axis_first": (lambda x: jnp.einsum("kb,kn->bn", x, W), normal(12, 3)),
    "heads": (lambda x: jnp.einsum("bd,dhe->bhe", x, HEADS), normal(2, 12)),
    "two_summed_axes": (
        lambda x: jnp.einsum("ebh,ndeh->bnd", x, TABLE.reshape(25, 2, 4, 3)),
        normal(4, 2, 3),
    ),
    "tied_embedding": (lambda i: TABLE[i] @ TABLE.T, np.int32([[0, 49, -1], [17, 99, -99]])),
    "tied_embedding_of_one_token": (lambda i: jnp.tanh(TABLE[i]) @ TABLE.T, np.int32(-2)),
    "in_a_loop": (
        lambda x: lax.scan(lambda h, _: (jnp.tanh(h @ SQUARE), h), x, length=3),
        normal(20),
    ),
    "sliced": (lambda x: x @ TABLE[10:34:2, 3:], normal(2, 12)),
    "joined": (lambda x: x @ jnp.concatenate([W, TABLE.T], 1), normal(2, 12)),
    "convolution": (
        lambda x: lax.conv(x, TABLE.reshape(50, 3, 2, 2), (1, 2), "SAME"),
        normal(1, 3, 5, 6),
    ),
    "in_a_branch": (lambda x: lax.cond(x[0] > 0, lambda: x @ W, lambda: -x @ W), normal(12)),
}


def export(function, x, folder, **options):
    """The module, and the types of its stored weights."""
    ij.export(function, x, weights="external", **options).save(folder / "m.vmfb")
    manifest, _ = envelope.unseal((folder / "m.vmfb").read_bytes(), "m.vmfb")
    return ij.load(folder / "m.vmfb"), list(manifest.weights.values())


@pytest.mark.parametrize("name", CASES)
def test_one_packed_copy_gives_jaxs_answer(name, tmp_path):
    function, x = CASES[name]
    module, (weight,) = export(function, x, tmp_path)
    assert len(weight.shape) == 4
    assert_close(module(x), jax.jit(function)(x), 1e-4)


@pytest.mark.parametrize(
    ("asked", "rounding"),
    [("float16", np.float16), ("bfloat16", jnp.bfloat16), ("int8", np.float16)],
)
def test_a_tied_embedding_takes_16_bits_and_nothing_else_is_rounded(asked, rounding, tmp_path):
    def model(table, i):
        return jnp.tanh(table[i]) @ table.T

    i = np.int32([3, 40])
    module, (weight,) = export(lambda i: model(TABLE, i), i, tmp_path, weight_dtype=asked)
    assert weight.dtype.itemsize == 2
    assert_close(module(i), model(TABLE.astype(rounding).astype(np.float32), i), 1e-5)


def test_an_embedding_that_is_only_looked_up_is_narrowed_too(tmp_path):
    i = np.int32([[3, 49], [-1, 0]])
    module, (weight,) = export(lambda i: TABLE[i], i, tmp_path, weight_dtype="bfloat16")
    assert weight.nbytes == TABLE.nbytes // 2
    assert_close(module(i), TABLE.astype(jnp.bfloat16).astype(np.float32)[i], 0)


def test_int8_scales_each_64_weights_by_their_own_largest(tmp_path):
    sizes = np.repeat(np.float32([1e-4, 1e3, 0, 1]), [64, 64, 64, 8])[:, None]
    w, rows = normal(200, 37) * sizes, np.eye(200, dtype=np.float32)
    module, (stored, _) = export(lambda x: x @ w, rows, tmp_path, weight_dtype="int8")
    assert stored.dtype == np.int8
    for start in range(0, 200, 64):
        found, group = (x[start : start + 64] for x in (module(rows), w))
        assert (abs(found - group) <= abs(group).max(0) / 253).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
def test_narrow_weights_in_every_kind_of_product(dtype):
    # Whole numbers that reach 127 in every group are exact in all three.
    def whole(*shape):
        return jnp.asarray(127 * np.sign(normal(*shape)))

    kernel, stack, heads, wide = (
        whole(3, 3, 5, 20),
        whole(3, 70, 70),
        whole(2, 70, 9),
        whole(70, 33),
    )
    numbers = "NHWC", "HWIO", "NHWC"

    def model(image, x):
        return (
            lax.conv_general_dilated(image, kernel, (2, 1), "SAME", dimension_numbers=numbers),
            lax.scan(lambda _, w: (None, x @ w), None, stack)[1],
            jnp.einsum("hk,hkn->hn", x, heads),
            wide.T @ x.T,
        )

    image, x = np.round(normal(2, 7, 6, 5)), np.round(normal(2, 70))
    artifact = ij.export(model, image, x, weight_dtype=dtype)
    assert_close(artifact.load()(image, x), model(image, x), 0)


@pytest.mark.parametrize(("dtype", "factor"), [("float16", 1e5), ("int8", np.inf)])
def test_a_weight_that_does_not_fit_is_refused(dtype, factor):
    class Loud(ij.Program):
        params = {"w": W * factor}

        def run(self, x=ij.like(normal(12))):
            return x @ self.params["w"]

    with pytest.raises(ij.CompileError, match=rf"params\['w'\] reaches .* {dtype} cannot hold"):
        ij.export(Loud, weight_dtype=dtype)


def test_any_number_of_rows(tmp_path):
    def model(x):
        return x @ W, TABLE @ x.reshape(-1, 12).T

    shape = jax.export.symbolic_shape("a, b, 12")
    module, weights = export(model, jax.ShapeDtypeStruct(shape, np.float32), tmp_path)
    assert [len(weight.shape) for weight in weights] == [4, 4]
    for x in (normal(1, 1, 12), normal(3, 3, 12), normal(7, 311, 12)):
        assert_close(module(x), model(x), 1e-4)


def test_other_uses_see_the_plain_weight(tmp_path):
    def model(x):
        y, back = jax.vjp(lambda x: x @ TABLE, x)
        return y @ jnp.asarray(W), back(y), TABLE.sum(0), TABLE[3:5]

    module, _ = export(model, normal(2, 50), tmp_path)
    assert_close(module(normal(2, 50)), model(normal(2, 50)), 1e-4)


def test_a_weight_that_changes_is_not_packed():
    class Learner(ij.Program):
        w = W

        def run(self, x=ij.like(normal(12))):
            self.w *= 2
            return x @ self.w

    module = ij.export(Learner, weight_dtype="float16").load()
    module.run(normal(12))
    assert_close(module.run(normal(12)), 4 * normal(12) @ W)
