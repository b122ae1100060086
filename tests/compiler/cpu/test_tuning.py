import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iree.jax as ij
from iree.jax.compiler.kernels import native
from iree.jax.compiler.toolchain import host_code

from helpers import assert_close, kernels_of, normal

ANY_ROWS = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 8"), np.float32)


@pytest.mark.parametrize(
    ("x", "device"),
    [(normal(8, 8), "local-sync"), (normal(512, 512), "local-task"), (ANY_ROWS, "local-task")],
)
def test_only_work_that_is_known_to_be_small_stays_on_the_calling_thread(x, device):
    manifest = ij.export(lambda x: x @ x.T, x)._manifest
    assert manifest.target.driver == device


@pytest.mark.parametrize("weight_dtype", ["float32", "float16"])
def test_once_iree_refuses_a_fused_kernel_only_the_templates_stay_fused(
    weight_dtype, as_if_large, patch_compiler
):
    def code(kernel, original=native.code):
        unknown = 'llvm.call_intrinsic "llvm.unknown"() : () -> ()\n'
        is_spoiled = kernel.label.startswith("rows")
        return original(kernel).replace("llvm.return", f"{unknown * is_spoiled}llvm.return")

    def function(x):
        squares = jnp.square(x - x.max(-1, keepdims=True))
        return jax.nn.softmax(squares / squares.max(-1, keepdims=True) @ weight)

    patch_compiler(native, "code", code)
    x, weight = normal(2, 4000), normal(4000, 32).astype(np.float16).astype(np.float32) / 64
    with pytest.warns(UserWarning, match="a part of the program without tuning"):
        artifact = ij.export(function, x, weight_dtype=weight_dtype)
    assert set(kernels_of(artifact)) == {"matmul", "map", "reduce"}
    assert_close(artifact.load()(x), jax.jit(function)(x), 1e-4)


def test_any_other_refusal_has_the_program_compiled_as_maps(empty_cache, monkeypatch):
    def refuse_matmuls(text, *rest, original=host_code.compile_text):
        if "matmul_" in text:
            raise ij.CompileError("IREE says: no")
        return original(text, *rest)

    monkeypatch.setattr(host_code, "compile_text", refuse_matmuls)
    x, weight = normal(8, 8), normal(8, 8, seed=1)
    with pytest.warns(UserWarning, match="Compiled the program without tuning"):
        artifact = ij.export(lambda x: x @ weight, x)
    assert kernels_of(artifact) == ["reduce"]
    assert_close(artifact.load()(x), x @ weight)
    with pytest.raises(ij.CompileError, match="IREE says: no"):
        ij.export(lambda x: x @ weight, x, weight_dtype="int8")
