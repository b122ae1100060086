"""What can be shown of CUDA and Metal without their hardware."""

import os
import re
import struct
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flatbuffers.table import Table

import iree.jax as ij

from helpers import normal, run_python, slow

X = normal(128, 96)


def layer(x):
    return jax.nn.softmax(x.astype(np.float16) @ x.T.astype(np.float16)).astype(jnp.bfloat16)


@pytest.mark.needs("ptxas")
@pytest.mark.parametrize("architecture", ["sm_90", *slow("sm_75", "sm_100", "sm_120")])
def test_nvidias_assembler_accepts_the_code(architecture, tmp_path):
    target = ij.Target("cuda", architecture=architecture)
    ij.export(layer, X, target=target).save(tmp_path / "m.vmfb")
    kernels = re.findall(rb"\.version [^\0]*", (tmp_path / "m.vmfb").read_bytes())
    assert len(kernels) > 2
    for code in kernels:
        (tmp_path / "k.ptx").write_bytes(code)
        subprocess.run(["ptxas", f"-arch={architecture}", "k.ptx"], cwd=tmp_path, check=True)


@pytest.mark.needs("cc")
def test_cuda_is_called_with_its_context_from_any_thread(tmp_path):
    source = Path(__file__).with_name("cuda_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so"], check=True)

    class Memory(ij.Program):
        last = X

        def exchange(self, x=ij.like(X)):
            before, self.last = self.last, x
            return before, jnp.tanh(x)

    ij.export(Memory, target="cuda").save(tmp_path / "m.vmfb")
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, iree.jax as ij
        def on_a_new_thread(function, *args):
            with ThreadPoolExecutor() as pool:
                return pool.submit(function, *args).result()
        first, x = ij.load("m.vmfb"), np.ones((128, 96), np.float32)
        for module in (first, on_a_new_thread(ij.load, "m.vmfb")):
            on_a_new_thread(module.exchange, x)
            assert (on_a_new_thread(module.exchange, -x)[0] == x).all()
    """
    run = run_python(code, cwd=tmp_path, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)})
    assert (run.returncode, run.stdout) == (0, ""), run.stderr


def test_metals_source_turns_fast_math_off(tmp_path):
    ij.export(jnp.isnan, X, target="metal").save(tmp_path / "m.vmfb")
    data = (tmp_path / "m.vmfb").read_bytes()
    start = data.index(b"MTL1") + 64
    buffer = bytearray(data[start:][: struct.unpack_from("<Q", data, start - 56)[0]])
    executable = Table(buffer, struct.unpack_from("<I", buffer)[0])
    library = Table(buffer, executable.Indirect(executable.Vector(executable.Offset(6))))
    source = Table(buffer, library.Indirect(library.Pos + library.Offset(4)))
    text = source.String(source.Pos + source.Offset(6)).decode()
    assert text.startswith("#pragma METAL fp math_mode(safe)\n")
    assert "kernel void map_" in text and text.rstrip().endswith("}")
