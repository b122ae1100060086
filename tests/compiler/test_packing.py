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
    "in_a_loop": (
        lambda x: lax.scan(lambda h, _: (jnp.tanh(h @ SQUARE), h), x, length=3),
        normal(20),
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


def test_float16_halves_the_weight_and_rounds_nothing_else(tmp_path):
    def model(table, i):
        return jnp.tanh(table[i]) @ table.T

    i = np.int32([3, 40])
    module, (weight,) = export(lambda i: model(TABLE, i), i, tmp_path, weight_dtype="float16")
    assert weight.dtype == np.float16
    assert_close(module(i), model(TABLE.astype(np.float16).astype(np.float32), i), 1e-5)


def test_a_weight_too_large_for_float16_is_refused():
    class Loud(ij.Program):
        params = {"w": W * 1e5}

        def run(self, x=ij.like(normal(12))):
            return x @ self.params["w"]

    with pytest.raises(ij.CompileError, match=r"params\['w'\] reaches .* float16 cannot hold"):
        ij.export(Loud, weight_dtype="float16")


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
