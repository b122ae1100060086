import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij

from helpers import assert_close, kernels_of, normal

ANY_ROWS = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 8"), np.float32)


@pytest.mark.parametrize(
    ("x", "device"),
    [(normal(8, 8), "local-sync"), (normal(512, 512), "local-task"), (ANY_ROWS, "local-task")],
)
def test_only_work_that_is_known_to_be_small_stays_on_the_calling_thread(x, device):
    manifest = ij.export(lambda x: x.T @ x, x)._manifest
    assert manifest.target.driver == device


def test_what_iree_refuses_when_tuned_is_compiled_plainly():
    def function(x):
        squares = jnp.square(x - x.max(-1, keepdims=True))
        return squares / squares.max(-1, keepdims=True) @ normal(4000, 8)

    x = normal(2, 4000)
    target = ij.Target(flags="--iree-llvmcpu-stack-allocation-limit=4096")
    with pytest.warns(UserWarning, match="without tuning"):
        artifact = ij.export(function, x, target=target)
    assert set(kernels_of(artifact)) == {"main"}
    assert_close(artifact.load()(x), jax.jit(function)(x), 1e-4)
    with pytest.raises(ij.CompileError):
        ij.export(function, x, target=target, weight_dtype="int8")
