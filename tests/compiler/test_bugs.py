"""A bug of ours gives JAX's answer by another route, or a CompileError with the user's line."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij
from iree.jax.compiler.fusion import patterns, storage
from iree.jax.compiler.plan import placing
from iree.jax.compiler.schedule import strips
from iree.jax.compiler.vm import cpu_host
from iree.jax.lowering import low_precision
from iree.jax.lowering.primitives import sorting

from helpers import assert_close, assert_matches_jax, kernels_of, normal, slow

X = normal(128, 128)


def layer(x):
    return jax.nn.softmax(x @ X)


def broken(*_, **__):
    raise KeyError("of ours")


@pytest.mark.parametrize("name", ["grow", "emit"])
def test_a_matmul_is_left_to_the_loop_ir(name, patch_compiler):
    patch_compiler(patterns.Matmuls, name, broken)
    with pytest.warns(
        UserWarning, match=r"a part of the program.*A bug.*test_bugs.py:\d+ in layer"
    ):
        artifact = ij.export(layer, X)
    assert "matmul" not in kernels_of(artifact)
    assert_close(artifact.load()(X), layer(X), 1e-4)


def test_after_many_regions_the_whole_program_is(patch_compiler):
    patch_compiler(patterns.Matmuls, "emit", broken)
    with pytest.warns(UserWarning, match="Compiled the program without tuning"):
        assert_matches_jax(lambda x: [x[i:] @ X for i in range(5)], X, tolerance=1e-4)


@pytest.mark.parametrize(("owner", "name"), [(storage, "decide"), (strips, "choose")])
def test_if_fusion_fails_each_operation_gets_a_kernel(owner, name, patch_compiler, as_if_large):
    patch_compiler(owner, name, broken)
    with pytest.warns(UserWarning, match=r"a part of the program.*A bug.*test_bugs.py:\d+"):
        artifact = ij.export(layer, X)
    assert "matmul" in kernels_of(artifact) and "rows" not in kernels_of(artifact)
    assert_close(artifact.load()(X), layer(X), 1e-4)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (sorting, "_sorted_values"),
        (low_precision, "widen"),
        (placing, "place"),
        (cpu_host, "module"),
    ],
)
def test_where_no_route_is_left_the_error_names_the_line(owner, name, patch_compiler, empty_cache):
    patch_compiler(owner, name, broken)
    pattern = r"(?is)(?=.*a bug in iree-jax)(?=.*KeyError at test_bugs.py)(?=.*<lambda>: ij.export)"
    with pytest.raises(ij.CompileError, match=pattern):
        ij.export(lambda x: jnp.sort(x), np.ones(3 + len(name), np.float32))


CHAINS = {
    "elementwise": lambda y: y * 0.9 + 0.1,
    "slices": lambda y: y[1:],
    "transposes": lambda y: y.T.reshape(-1, 256).reshape(-1, 128),
    "conversions": lambda y: y.astype(np.float16).astype(np.float32),
    "pads": lambda y: jnp.pad(y, ((1, 0), (0, 0)))[:-1],
    "lookups": lambda y: y[::-1],
    "choices": lambda y: jnp.where(y > 0, -y, y + 0.1),
}


@pytest.mark.parametrize("name", [*list(CHAINS)[:3], *slow(*list(CHAINS)[3:])])
def test_a_long_chain_does_not_exhaust_the_stack(name):
    def chain(x):
        y = x
        for _ in range(400):
            y = CHAINS[name](y)
        return y.T + 1, y @ X, jax.nn.softmax(y)

    x = normal(512, 128)
    # Without jit, since some of these overflow the stack of XLA's compiler.
    assert_close(ij.export(chain, x).load()(x), chain(x), 1e-4)
