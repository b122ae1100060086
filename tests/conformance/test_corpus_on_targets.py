"""On the other targets that run here, the corpus gives JAX's answers or is refused at export."""

import pickle

import jax
import numpy as np
import pytest

import iree.jax as ij

from conformance.cases import CASES
from conformance.test_corpus import assert_agree
from helpers import needs_vulkan, run_python, sliced

REFUSED = {
    "vmvx": {
        *("dtype/bit_operations", "dtype/casts", "dtype/float16", "dtype/bfloat16"),
        *("complex/arithmetic", "complex/functions", "complex/matmul", "complex/constant_scale"),
        *("fft/fft", "fft/fft_odd", "fft/ifft", "fft/rfft", "fft/fftn", "fft/rfft2"),
        *("x64/transcendental", "x64/wide_intermediate", "x64/random"),
    },
    "vulkan": {
        *("x64/float_precision", "x64/transcendental", "x64/int64", "x64/matmul"),
        *("x64/sqrt_and_sum", "x64/wide_intermediate", "x64/random", "x64/solve"),
    },
}
# In a process of its own, since an open device of Mesa's would keep two cores busy.
CALL = """
    import pathlib, pickle, iree.jax as ij
    data = pathlib.Path("data")
    data.write_bytes(pickle.dumps(ij.load("m.vmfb")(*pickle.loads(data.read_bytes()))))
"""


@pytest.mark.conformance
@pytest.mark.parametrize("name", sliced(CASES, 19))
@pytest.mark.parametrize("target", ["vmvx", pytest.param("vulkan", marks=needs_vulkan)])
def test_case(target, name, tmp_path):
    with jax.enable_x64(name.startswith("x64/")):
        function, args = CASES[name]()
        leaves, tree = jax.tree.flatten(args)
        flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*tree.unflatten(leaves))))
        if name in REFUSED[target]:
            with pytest.raises(ij.CompileError):
                ij.export(flat, *leaves, target=target)
            return
        ij.export(flat, *leaves, target=target).save(tmp_path / "m.vmfb")
        expected = flat(*leaves)
    (tmp_path / "data").write_bytes(pickle.dumps([*map(np.asarray, leaves)]))
    run = run_python(CALL, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert_agree(pickle.loads((tmp_path / "data").read_bytes()), expected)
